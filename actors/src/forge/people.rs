//! The people on a forge, and their rights.

use std::collections::HashMap;

use drover_config::Forge;
use hyper::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::client::{Client, segment};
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
        if login.is_empty() {
            return Ok(Access::Less);
        }
        let is_owner = self.project.split('/').next().is_some_and(|owner| owner.eq_ignore_ascii_case(login));
        match self.has_write_access(login).await {
            Ok(true) => Ok(Access::Write),
            Ok(false) => Ok(Access::Less),
            Err(error) if error.has_status(&[403]) && is_owner => Ok(Access::Write),
            Err(error) if error.has_status(&[403]) => Ok(Access::Unknown(self.how_to_learn_access())),
            Err(error) => Err(error),
        }
    }

    async fn has_write_access(&self, login: &str) -> Result<bool, ForgeError> {
        #[derive(Deserialize)]
        struct Answer {
            permission: String,
        }
        let path = format!("collaborators/{}/permission", segment(login));
        let Some(Answer { permission }) = found(self.get(&path).await)? else { return Ok(false) };
        Ok(can_write(&permission) || self.is_in_team_that_writes(login).await?)
    }

    /// Gitea leaves a team's access out of its members' `permission`.
    async fn is_in_team_that_writes(&self, login: &str) -> Result<bool, ForgeError> {
        #[derive(Deserialize)]
        struct Team {
            id: u64,
            units_map: Option<HashMap<String, String>>,
        }
        if self.forge != Forge::Gitea {
            return Ok(false);
        }
        let teams: Vec<Team> = match self.list("teams").await {
            // The repository is a user's.
            Err(error) if error.has_status(&[405]) => return Ok(false),
            other => other?,
        };
        for Team { id, units_map } in teams {
            let path = format!("/teams/{id}/members/{}", segment(login));
            if units_map.is_some_and(|units| units.get("repo.code").is_some_and(|access| can_write(access)))
                && found(self.call::<IgnoredAny>(Method::GET, &path, &[], None).await)?.is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What lets drover learn who has write access.
    pub fn how_to_learn_access(&self) -> String {
        let (right, scope) = match self.forge {
            Forge::Github => ("write", ""),
            _ => ("admin", " and the token the scope read:organization"),
        };
        let Self { token_env, project, .. } = self;
        format!(
            "give the user of the token in {token_env} {right} access to {project}{scope}, or list people in `work_source.allow`"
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

fn can_write(access: &str) -> bool {
    ["write", "admin", "owner"].contains(&access)
}
