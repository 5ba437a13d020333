//! The identity of a credential.

use std::hash::Hash;

use drover_config::Credential;

use crate::support::text::digest;

/// Tells credentials apart, and does not give them away.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Account(pub String);

impl Account {
    /// The account of `credential`. A login goes by its name, since its token changes every few hours while its
    /// limit stays.
    pub fn of(credential: &Credential) -> Self {
        Self(match credential {
            Credential::Secret(_, value) => format!("{:.16}", digest(value)),
            other => other.to_string(),
        })
    }
}
