//! What Slack's errors mean, and what to do about them.

use serde_json::Value;

use crate::chat::api::{ApiError, text};
use crate::chat::connection::Token;

pub(crate) const TRANSIENT_ERRORS: [&str; 7] = [
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
    "team_added_to_org",
];

/// `is_app_token` tells which of the two the call was made with.
pub(super) fn of(answer: &Value, token: &Token, is_app_token: bool) -> ApiError {
    let (code, variable) = (text(&answer["error"]), &token.variable);
    let which = match is_app_token {
        true => {
            "an app-level token (xapp-…) with the scope `connections:write`, from the app's Basic Information"
        }
        false => "the bot token (xoxb-…) from the app's OAuth & Permissions",
    };
    let refused = |why: String| ApiError::Refused { code: code.to_owned(), why };
    match code {
        "" => ApiError::Transient("the answer is not Slack's; check DROVER_SLACK_API and any proxy".into()),
        _ if TRANSIENT_ERRORS.contains(&code) => {
            ApiError::Transient(format!("Slack answered {code}; that should pass"))
        }
        "missing_scope" if !is_app_token => refused(missing_scope(text(&answer["needed"]))),
        "not_authed"
        | "invalid_auth"
        | "account_inactive"
        | "token_revoked"
        | "token_expired"
        | "team_disabled"
        | "user_removed_from_team"
        | "not_allowed_token_type"
        | "missing_scope" => {
            ApiError::Unauthorized(format!("Slack refuses {variable} ({code}); set it to {which}"))
        }
        "not_in_channel" | "channel_not_found" => refused(format!(
            "Slack answered {code}; check the channel's id, and invite the bot there with /invite"
        )),
        _ => refused(format!("Slack answered {code:.100}")),
    }
}

pub(super) fn missing_scope(scope: &str) -> String {
    format!("the bot lacks the scope `{scope:.100}`; add it under OAuth & Permissions, and reinstall the app")
}
