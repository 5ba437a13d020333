//! Discord's REST API, and its gateway.

mod api;
mod application;
mod error;
mod gateway;
mod interaction;
mod message;

pub(crate) use api::AGENT;
pub(super) use api::Discord;
pub(super) use application::check;
pub(super) use gateway::listen;
