//! Why a call to a forge has failed, and whether it is worth another.

use std::time::Duration;

use hyper::StatusCode;
use hyper::header::HeaderMap;

use crate::support::clock::now;
use crate::support::http;

/// The wait that GitHub asks for after a rate limit that names none.
pub(super) const RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ForgeError {
    /// It may work later: after `wait`, if the forge has said when.
    #[error("{why}")]
    Transient { why: String, wait: Option<Duration> },
    #[error("{why}")]
    Refused { why: String, status: Option<StatusCode> },
}

impl ForgeError {
    /// The longest wait that drover takes from a forge. GitHub's primary rate limit starts anew each hour.
    pub const LONGEST_WAIT: Duration = Duration::from_secs(65 * 60);

    pub(super) fn refused(why: String) -> Self {
        Self::Refused { why, status: None }
    }

    /// Whether the forge has refused the call with one of these statuses.
    pub fn has_status(&self, statuses: &[u16]) -> bool {
        matches!(self, Self::Refused { status: Some(status), .. } if statuses.contains(&status.as_u16()))
    }
}

/// `None` for what the forge does not have, or no longer has.
pub(super) fn found<T>(result: Result<T, ForgeError>) -> Result<Option<T>, ForgeError> {
    match result {
        Err(error) if error.has_status(&[404, 410]) => Ok(None),
        other => other.map(Some),
    }
}

/// How long to wait, if this answer is a rate limit. GitHub may give one the status of any refusal and no header, so
/// that only its words tell.
pub(super) fn rate_limit(status: StatusCode, headers: &HeaderMap, message: &str) -> Option<Duration> {
    let until_reset = || {
        let reset = header(headers, "x-ratelimit-reset").parse::<i64>().ok();
        let seconds = reset
            .filter(|_| header(headers, "x-ratelimit-remaining") == "0")?
            .saturating_sub(now().as_second());
        Some(Duration::from_secs(seconds.max(0).unsigned_abs() + 1))
    };
    let stated = http::retry_after(headers).or_else(until_reset);
    match status.as_u16() {
        403 if !message.contains("rate limit") => stated,
        403 | 429 => stated.or(Some(RATE_LIMIT_WAIT)),
        _ => None,
    }
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_is_told_from_a_refusal_and_says_how_long_to_wait() {
        let wait = |status, headers: &[(&'static str, &str)], message| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            rate_limit(StatusCode::from_u16(status).unwrap(), &headers.collect(), message)
                .map(|wait| wait.as_secs())
        };
        let reset = (now().as_second() + 600).to_string();
        let (spent, left) = (("x-ratelimit-remaining", "0"), ("x-ratelimit-remaining", "7"));
        assert_eq!(wait(403, &[("retry-after", "5"), spent, ("x-ratelimit-reset", &reset)], ""), Some(5));
        assert!(wait(403, &[spent, ("x-ratelimit-reset", &reset)], "").is_some_and(|wait| wait > 500));
        assert_eq!(wait(403, &[spent, ("x-ratelimit-reset", "1")], ""), Some(1));
        assert_eq!(wait(403, &[left], "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(wait(429, &[], ""), Some(60));
        assert_eq!(wait(403, &[left, ("x-ratelimit-reset", &reset)], "Resource not accessible"), None);
        assert_eq!(wait(404, &[("retry-after", "5")], ""), None);
    }
}
