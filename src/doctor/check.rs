//! The result of one check.

use serde::Serialize;

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub status: CheckStatus,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Ok,
    Warn,
    Fail,
}

/// Takes each check's result as soon as it is known.
pub type Reporter<'a> = &'a mut dyn FnMut(Check);

impl Check {
    pub(super) fn ok(name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { name: name.into(), status: CheckStatus::Ok, detail: detail.into(), fix: None }
    }

    pub(super) fn warn(name: impl Into<String>, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: CheckStatus::Warn, fix: Some(fix.into()), ..Self::ok(name, detail) }
    }

    pub(super) fn fail(name: impl Into<String>, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: CheckStatus::Fail, ..Self::warn(name, detail, fix) }
    }

    /// A failed check from one of drover's messages, which give their advice after a semicolon.
    pub(super) fn from_error_message(name: impl Into<String>, message: &str) -> Self {
        let (detail, fix) = message.split_once("; ").unwrap_or((message, "see docs/troubleshooting.md"));
        Self::fail(name, detail, fix)
    }
}
