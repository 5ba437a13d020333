//! Whose word counts: that of people with write access, and of those in `allow`.

use std::collections::HashMap;

use super::link::PollError;
use crate::forge::{Access, Client, Login, Remark};

/// Caps the requests that a crowd on one issue can cause.
const MAX_PEOPLE: usize = 200;

/// It lasts for one look at one issue, so access that is taken away counts at once.
pub(super) struct Trust<'a> {
    client: &'a Client,
    allow: &'a [String],
    known: HashMap<Login, Access>,
}

/// A remark that is ignored.
pub(super) struct Ignored {
    pub key: String,
    pub why: String,
}

impl<'a> Trust<'a> {
    pub fn new(client: &'a Client, allow: &'a [String]) -> Self {
        Self { client, allow, known: HashMap::new() }
    }

    /// Why `login` is not trusted, in words that follow the name. `None` if they are.
    pub async fn objection_to(&mut self, login: &Login) -> Result<Option<String>, PollError> {
        if self.allow.iter().any(|allowed| login.is(allowed)) {
            return Ok(None);
        }
        let access = match self.known.get(login) {
            Some(access) => access.clone(),
            None => {
                let access = self.client.access_of(login).await?;
                self.known.entry(login.clone()).or_insert(access).clone()
            }
        };
        Ok(match access {
            Access::Write => None,
            Access::Less => Some("who has no write access and is not in `work_source.allow`".into()),
            Access::Unknown(advice) => Some(format!("whose access cannot be established; {advice}")),
        })
    }

    /// Parts the remarks of trusted people from the others. Those of a crowd's earliest people are in neither part.
    pub async fn sort(&mut self, remarks: Vec<Remark>) -> Result<(Vec<Remark>, Vec<Ignored>), PollError> {
        let (mut trusted, mut ignored) = (Vec::new(), Vec::new());
        for mut remark in remarks.into_iter().rev() {
            if self.known.len() >= MAX_PEOPLE && !self.known.contains_key(&remark.author) {
                continue;
            }
            match self.objection_to(&remark.author).await? {
                None => {
                    if let Some(earlier) = &remark.answers
                        && self.objection_to(&earlier.author).await?.is_some()
                    {
                        remark.answers = None;
                    }
                    trusted.push(remark);
                }
                Some(why) => {
                    let why = format!("ignored a comment or a review by {}, {why}", remark.author);
                    ignored.push(Ignored { key: remark.key, why });
                }
            }
        }
        trusted.reverse();
        ignored.reverse();
        Ok((trusted, ignored))
    }
}
