//! `retry`: which failed jobs get another attempt.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Serialize;

use crate::macros::keyword_enum;
use crate::problem::diagnostic;
use crate::read::Field;
use crate::units::Period;

const MAX_ATTEMPTS: u32 = 100;
const MAX_DELAY: Duration = Duration::from_secs(24 * 3600);

keyword_enum!(Cause, "`transient` or the exit reason of a job that did not complete" {
    Transient = "transient",
    Error = "error",
    Timeout = "timeout",
    Cancelled = "cancelled",
    MaxTurns = "max_turns",
    Stalled = "stalled",
    Interrupted = "interrupted",
    OutOfMemory = "out_of_memory",
    Sandbox = "sandbox",
    Auth = "auth",
    UsageLimit = "usage_limit",
    Budget = "budget",
    Setup = "setup",
    Verify = "verify",
    Publish = "publish",
});

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Retry {
    /// The most attempts, with the first counted.
    pub attempts: u32,
    /// The least wait before the second attempt.
    pub delay: Period,
    on: Vec<Cause>,
}

impl Retry {
    /// Whether `on` covers a failure with this exit reason.
    pub fn covers(&self, reason: &str, is_transient: bool) -> bool {
        self.on.iter().any(|cause| cause.to_string() == reason || is_transient && *cause == Cause::Transient)
    }

    pub(super) fn read(field: Field) -> Option<Self> {
        if !field.is_map() {
            let help = "write `retry: {attempts: 3}`, or `retry: {attempts: 1}` for no retry";
            return field.check(Err(diagnostic("expected a map", help)));
        }
        field.section(|retry| {
            let attempts = retry.get("attempts").map_or(3, NonZeroU32::get);
            if attempts > MAX_ATTEMPTS {
                let message = format!("`attempts` is over the limit of {MAX_ATTEMPTS}");
                retry.conflict("attempts", diagnostic(message, "lower it, and raise `delay`"));
            }
            let delay = retry.get("delay").unwrap_or(Period::seconds(60));
            if delay.0 > MAX_DELAY {
                retry.conflict("delay", diagnostic("`delay` is over the limit of a day", "lower it"));
            }
            Some(Self { attempts, delay, on: retry.get("on").unwrap_or(vec![Cause::Transient]) })
        })
    }
}
