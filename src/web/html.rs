//! Turns a template into a reply.

use askama::Template;
use axum::response::Html;

use super::error::HttpError;

pub(super) fn render(page: impl Template) -> Result<Html<String>, HttpError> {
    page.render().map(Html).map_err(HttpError::internal)
}
