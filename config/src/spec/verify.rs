//! `verify`: the user's check of a job's work.

use std::num::NonZeroU32;

use serde::Serialize;

use crate::problem::diagnostic;
use crate::read::Field;
use crate::units::{Period, Timeout};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verify {
    pub command: String,
    /// How often the command runs at most.
    pub attempts: u32,
    /// The limit on one run.
    pub timeout: Timeout,
}

impl Verify {
    pub(super) fn read(field: Field) -> Option<Self> {
        field.section(|verify| {
            let command: Option<String> = verify.require("command", "npm test");
            if command.as_ref().is_some_and(|command| command.trim().is_empty()) {
                let help = "write one like `npm test`, or remove `verify`";
                verify.conflict("command", diagnostic("an empty command would always pass", help));
            }
            Some(Self {
                attempts: verify.get("attempts").map_or(3, NonZeroU32::get),
                timeout: verify.get("timeout").unwrap_or(Timeout(Some(Period::seconds(30 * 60)))),
                command: command?,
            })
        })
    }
}
