//! Slack's Web API, and its Socket Mode.

mod api;
mod error;
mod message;
mod scopes;
mod socket;

pub(super) use api::Slack;
pub(crate) use error::TRANSIENT_ERRORS;
pub(super) use scopes::check;
pub(super) use socket::listen;
