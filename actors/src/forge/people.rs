//! The people on a forge, and their rights.

use drover_config::Forge;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::client::Client;
use super::error::{ForgeError, found};

/// A user's name. It is empty for an account that has been deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Option<User>")]
pub(crate) struct Login(String);

#[derive(Deserialize)]
struct User {
    login: String,
}

/// What a user may do in the repository.
#[derive(Clone)]
pub(crate) enum Access {
    Write,
    Less,
    /// The forge does not say, for this reason.
    Unknown(String),
}

impl Client {
    pub async fn access_of(&self, Login(login): &Login) -> Result<Access, ForgeError> {
        #[derive(Deserialize)]
        struct Answer {
            permission: String,
        }
        if login.is_empty() {
            return Ok(Access::Less);
        }
        let is_owner = self.project.split('/').next().is_some_and(|owner| owner.eq_ignore_ascii_case(login));
        Ok(match found(self.get(&format!("collaborators/{}/permission", segment(login))).await) {
            Ok(Some(Answer { permission })) if ["write", "admin", "owner"].contains(&&*permission) => {
                Access::Write
            }
            Ok(_) => Access::Less,
            Err(error) if error.has_status(&[403]) && is_owner => Access::Write,
            Err(error) if error.has_status(&[403]) => Access::Unknown(self.how_to_learn_access()),
            Err(error) => return Err(error),
        })
    }

    /// What lets drover learn who has write access.
    pub fn how_to_learn_access(&self) -> String {
        let right = if self.forge == Forge::Github { "write" } else { "admin" };
        format!(
            "give the user of the token in {} {right} access to {}, or list people in `work_source.allow`",
            self.token_env, self.project
        )
    }
}

impl Login {
    pub fn is(&self, name: &str) -> bool {
        !self.0.is_empty() && self.0.eq_ignore_ascii_case(name)
    }
}

impl From<Option<User>> for Login {
    fn from(user: Option<User>) -> Self {
        Self(user.map(|user| user.login).unwrap_or_default())
    }
}

impl std::fmt::Display for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0.is_empty() { f.write_str("a deleted user") } else { write!(f, "{:.100}", self.0) }
    }
}

/// The text as one segment of a path.
pub(super) fn segment(text: &str) -> impl std::fmt::Display {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED)
}
