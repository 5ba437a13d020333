//! Errors as HTTP replies, in the shape that `--json` prints them.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use drover_actors::{Refusal, RefusalCode, StoreError};
use drover_config::Problem;
use serde::Serialize;
use serde_json::json;

/// A failed request: its status, and the fields of the reply's `error` object.
pub(super) struct HttpError {
    pub status: StatusCode,
    pub message: String,
    code: Code,
    problems: Option<Vec<Problem>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Code {
    Refusal(RefusalCode),
    /// The name of an HTTP status, such as `NOT_FOUND`.
    Status(String),
}

impl HttpError {
    /// An error whose code is the name of its status.
    pub fn new(status: StatusCode, message: &str) -> Self {
        let code = status.canonical_reason().unwrap_or_default().to_uppercase().replace(' ', "_");
        Self { status, message: message.to_owned(), code: Code::Status(code), problems: None }
    }

    pub fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string())
    }
}

impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        use RefusalCode::*;
        let status = match refusal.code {
            AgentNotFound | ScheduleNotFound | SessionNotFound | JobNotFound | LogNotFound | NoDiff
            | ApprovalNotFound => StatusCode::NOT_FOUND,
            InvalidPrompt
            | InvalidSubject
            | InvalidIdempotencyKey
            | InvalidConfig
            | InvalidFilter
            | AmbiguousJob => StatusCode::BAD_REQUEST,
            SessionUnusable | JobNotRunning | SchedulePaused | CannotRerun | UnsupportedRuntime
            | AlreadyRunning => StatusCode::CONFLICT,
            QueueFull | BudgetSpent => StatusCode::TOO_MANY_REQUESTS,
            Quarantined | Stopping | HandingOver | StoreError => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let problems = refusal.problems.map(|problems| problems.listed);
        Self { status, message: refusal.message, code: Code::Refusal(refusal.code), problems }
    }
}

impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        error.downcast::<Refusal>().map_or_else(|error| Self::internal(format!("{error:#}")), Self::from)
    }
}

impl From<StoreError> for HttpError {
    fn from(error: StoreError) -> Self {
        Refusal::from(error).into()
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let mut error = json!({"code": self.code, "message": self.message});
        if let Some(problems) = self.problems {
            error["problems"] = json!(problems);
        }
        let is_transient =
            matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let retry_after = is_transient.then_some([(RETRY_AFTER, "10")]);
        (self.status, retry_after, Json(json!({"error": error}))).into_response()
    }
}
