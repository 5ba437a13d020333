//! The versions of Claude Code that drover works with.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::job::{ExitReason, Failure};

/// A version of Claude Code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClaudeVersion([u32; 3]);

impl ClaudeVersion {
    /// Jobs are refused with an older one.
    pub const OLDEST: Self = Self([2, 1, 280]);

    /// The one that all tests run with, and that is fetched for containers.
    pub(crate) const TESTED: Self = Self([2, 1, 358]);

    /// Reads what `claude --version` prints. A wrapper may print lines of its own beside that.
    pub fn parse(output: &str) -> Option<Self> {
        let line = output.lines().find(|line| line.contains("(Claude Code)")).or(output.lines().next())?;
        let mut numbers = line.trim().split(['.', ' ', '-', '+']).map(|number| number.parse().ok());
        Some(Self([numbers.next()??, numbers.next()??, numbers.next()??]))
    }

    /// Refuses a version that is too old. `whose` names the program, and `fix` says how to get a newer one.
    pub(crate) fn check(self, whose: &str, fix: &str) -> Result<(), Failure> {
        if self >= Self::OLDEST {
            return Ok(());
        }
        let oldest = Self::OLDEST;
        Err(ExitReason::Error
            .because(format!("{whose} is version {self}, and drover needs {oldest} or later; {fix}")))
    }
}

impl fmt::Display for ClaudeVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_found_among_a_wrappers_own_lines() {
        for output in ["2.1.300 (Claude Code)\n", "2.1.300", "1.2.3 is out\n2.1.300-rc.1 (Claude Code)\r\n"] {
            assert_eq!(ClaudeVersion::parse(output), Some(ClaudeVersion([2, 1, 300])), "{output}");
        }
        for output in ["", "v22.1.0", "2.1", "claude: not found"] {
            assert_eq!(ClaudeVersion::parse(output), None, "{output}");
        }
    }

    #[test]
    fn versions_compare_by_number() {
        let check = |text| ClaudeVersion::parse(text).unwrap().check("it", "update");
        assert!(["2.1.280", "2.1.1000", "2.2.0", "10.0.0"].into_iter().all(|text| check(text).is_ok()));
        assert!(["2.1.279", "2.1.29", "1.9.999"].into_iter().all(|text| check(text).is_err()));
    }
}
