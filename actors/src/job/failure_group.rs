//! Failures that have one cause.

use std::collections::BTreeSet;

use drover_config::AgentName;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::JobId;
use super::status::ExitReason;

/// How much of an error's first line tells its cause.
const CAUSE_CHARS: usize = 200;
const GIST_CHARS: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FailureGroup {
    pub exit_reason: ExitReason,
    /// The latest of its jobs, with the first and last line of that one's error and the time of its end.
    pub job_id: JobId,
    pub error: String,
    pub failed_at: Timestamp,
    pub job_count: usize,
    pub agents: BTreeSet<AgentName>,
}

/// An error's first line, without the numbers, ids and paths that differ between two failures of one kind. An HTTP
/// status stays.
pub(crate) fn cause(error: &str) -> String {
    let line: String = error.lines().next().unwrap_or_default().chars().take(CAUSE_CHARS).collect();
    let is_status = |word: &&str| {
        let digits = word.trim_matches(|c: char| c.is_ascii_punctuation());
        digits.parse().is_ok_and(|code: u16| (400..600).contains(&code))
    };
    let varies = |word: &&str| word.contains(|c: char| c.is_ascii_digit() || c == '/') && !is_status(word);
    line.split_whitespace().filter(|word| !varies(word)).collect::<Vec<_>>().join(" ")
}

/// An error in one line: its first, and its last, with which a command's output says what went wrong.
pub(crate) fn gist(error: &str) -> String {
    let mut lines = error.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    match lines.next_back() {
        Some(last) => format!("{first:.GIST_CHARS$} … {last:.GIST_CHARS$}"),
        None => format!("{first:.GIST_CHARS$}"),
    }
}

#[cfg(test)]
mod tests {
    use super::cause;

    #[test]
    fn only_what_differs_between_jobs_is_left_out() {
        for (one, other, is_same) in [
            ("it ran for 2h, its limit", "it ran for 1h 30m, its limit", true),
            ("/srv/a does not exist", "/srv/b does not exist", true),
            ("`npm test` failed\nsum.js", "`npm test` failed\nproduct.js", true),
            ("the API answered 529 (req_01a)", "the API answered 529 (req_77b)", true),
            ("the API answered 400: no", "the API answered 529: no", false),
            ("`npm test` failed", "`cargo test` failed", false),
        ] {
            assert_eq!(cause(one) == cause(other), is_same, "{one} | {other}");
        }
    }
}
