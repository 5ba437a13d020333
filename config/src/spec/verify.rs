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
            if let Some(line) = command.as_deref().and_then(line_that_hides_failure) {
                let message =
                    format!("the check goes on, and may pass, if the first command of `{line}` fails");
                verify.warn("command", diagnostic(message, "put each command on a line of its own"));
            }
            Some(Self {
                attempts: verify.get("attempts").map_or(3, NonZeroU32::get),
                timeout: verify.get("timeout").unwrap_or(Timeout(Some(Period::seconds(30 * 60)))),
                command: command?,
            })
        })
    }
}

/// A line with an `&&`, on whose left `bash -e` lets a command fail. The last line gives the result, and so counts.
fn line_that_hides_failure(command: &str) -> Option<&str> {
    let is_condition = |line: &str| {
        line.contains("||")
            || ["if ", "elif ", "while ", "until ", "[", "test ", "#"]
                .iter()
                .any(|word| line.starts_with(word))
    };
    let goes_on = |line: &str| line.ends_with(['&', '|', '\\']);
    let lines = command.trim().lines().map(str::trim).rev().skip(1).skip_while(|line| goes_on(line));
    lines.filter(|line| line.contains("&&") && !is_condition(line)).last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_before_the_last_line_hides_a_failure() {
        assert_eq!(line_that_hides_failure("build && check\nlint\n"), Some("build && check"));
        for sound in ["a && b", "a\nb && c\n", "a &&\nb &&\nc", "a && b || exit\nc", "[ -e a ] && b\nc"] {
            assert_eq!(line_that_hides_failure(sound), None, "{sound}");
        }
    }
}
