//! Turns a template into a reply.

use askama::Template;
use axum::response::Html;

use super::error::Failure;

pub(super) fn render(page: impl Template) -> Result<Html<String>, Failure> {
    page.render().map(Html).map_err(Failure::internal)
}
