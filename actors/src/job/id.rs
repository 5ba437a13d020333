//! A job's id.

use std::hash::Hash;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::support::display_as_serialized;
use crate::support::text::digest;

/// A job's id: `job-YYYY-MM-DD-xxxxxx`. It names files, so it holds only letters, digits and dashes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobId(String);

impl JobId {
    pub(crate) fn mint() -> Self {
        let mut random = Uuid::new_v4().as_u64_pair().1;
        let suffix = (0..6).filter_map(|_| {
            random /= 36;
            char::from_digit((random % 36) as u32, 36)
        });
        Self(format!("job-{}-{}", jiff::ZonedDateTime::now().date(), suffix.collect::<String>()))
    }

    /// Another id of the same date, derived from this one and `seed`.
    pub(super) fn next(&self, seed: Timestamp) -> Self {
        let suffix = digest(format!("{self} {seed}"));
        Self(format!("{:.14}-{suffix:.6}", self.0))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for JobId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_valid =
            text.starts_with("job-") && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if is_valid && text.len() <= 64 { Ok(Self(text)) } else { Err(format!("{text:?} is not a job id")) }
    }
}

display_as_serialized!(JobId);
