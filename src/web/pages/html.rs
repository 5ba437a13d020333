//! Turns a template into a reply, and an error into a page.

use std::fmt;

use askama::Template;
use axum::response::{Html, IntoResponse, Response};

use crate::output;
use crate::web::error::HttpError;

/// What every value in a template passes through (`askama.toml`). It also writes out the characters that could hide
/// something, so that no page can forget to.
#[derive(Clone, Copy)]
pub struct Escaper;

impl askama::filters::Escaper for Escaper {
    fn write_escaped_str<W: fmt::Write>(&self, page: W, text: &str) -> fmt::Result {
        askama::filters::Html.write_escaped_str(page, &output::plain(text))
    }
}

/// An error that is shown as a page.
pub(super) struct PageError(pub HttpError);

pub(super) type Reply = Result<Html<String>, PageError>;

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage {
    message: String,
}

pub(super) fn render(page: impl Template) -> Result<Html<String>, HttpError> {
    page.render().map(Html).map_err(HttpError::internal)
}

impl<E: Into<HttpError>> From<E> for PageError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let HttpError { status, message, .. } = self.0;
        (status, render(ProblemPage { message })).into_response()
    }
}
