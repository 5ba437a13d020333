//! What Discord's errors mean, and what to do about them.

use hyper::StatusCode;

use crate::chat::api::{ApiError, text};
use crate::chat::rest::Answer;

pub(super) const UNKNOWN_CHANNEL: &str = "10003";
pub(super) const UNKNOWN_MESSAGE: &str = "10008";
pub(super) const HAS_THREAD: &str = "160004";

pub(super) const NO_INTENT: &str = "the bot lacks the Message Content intent; switch it on under Bot in Discord's \
                                    developer portal, and run `drover reload`";

/// `variable` holds the token that the call was made with.
pub(super) fn of(Answer { status, body, .. }: &Answer, variable: &str) -> ApiError {
    let code = body["code"].to_string();
    let advice = match (*status, code.as_str()) {
        (StatusCode::UNAUTHORIZED, _) => return wrong_token(variable),
        (_, UNKNOWN_CHANNEL) => "; check the channel's id",
        (StatusCode::FORBIDDEN, _) => "; give the bot the permissions in docs/chat.md, also in that channel",
        _ => "",
    };
    let why = format!("Discord answered {} ({:.200}){advice}", status.as_u16(), text(&body["message"]));
    ApiError::Refused { code, why }
}

/// `None` unless the gateway has closed with a code after which it must not be tried again.
pub(super) fn of_close(code: u16, variable: &str) -> Option<ApiError> {
    match code {
        4004 => Some(wrong_token(variable)),
        4014 => Some(ApiError::Unauthorized(NO_INTENT.into())),
        4011 => Some(ApiError::Unauthorized(
            "the bot is in too many guilds for one socket; use another bot".into(),
        )),
        4010 | 4012 | 4013 => {
            Some(ApiError::Unauthorized(format!("Discord has closed the socket with {code}; upgrade drover")))
        }
        _ => None,
    }
}

fn wrong_token(variable: &str) -> ApiError {
    ApiError::Unauthorized(format!(
        "Discord refuses {variable}; set it to the token under Bot in Discord's developer portal"
    ))
}
