//! Names, which end up in paths, labels and command lines.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read};

const MAX_LENGTH: usize = 100;

/// The name of one agent or sub-fleet.
pub(crate) struct Name(pub String);

/// An agent's name after those of its sub-fleets, joined by dots.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AgentName(Arc<str>);

impl Name {
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(allowed)
            && text.len() <= MAX_LENGTH
        {
            return Ok(Self(text.to_owned()));
        }
        let help =
            format!("use up to {MAX_LENGTH} letters, digits, `-` and `_`, starting with a letter or digit");
        Err(diagnostic(format!("`{text}` cannot be used as a name"), help))
    }
}

impl Read for Name {
    fn read(field: Field) -> Option<Self> {
        field.parse(Self::parse)
    }
}

impl AgentName {
    /// Says what is wrong with `text` as an agent's own name.
    pub fn check(text: &str) -> Result<(), String> {
        Name::parse(text).map(drop).map_err(|diagnostic| diagnostic.to_string())
    }
}

impl From<&str> for AgentName {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl Deref for AgentName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for AgentName {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}
