//! Slack and Discord: messages become jobs, and what the jobs do is shown where they were asked for.
//!
//! A ChatActor serves one bot token, for all the agents that share it. It supervises three tasks:
//!
//! - The *listener* (`slack/socket.rs` or `discord/gateway.rs`) keeps the socket open, and queues what it hears.
//! - The *intake* takes that queue in order. It records each message in the inbox, together with its job, before the
//!   listener acknowledges it.
//! - The *courier* compares the jobs of open messages with what is shown of them, puts the difference into the outbox,
//!   and sends that.
//!
//! All three read the store themselves, ask the FleetSupervisor for each write, and can be cut off anywhere.

mod actor;
mod api;
mod check;
mod connection;
mod courier;
pub(crate) mod discord;
mod intake;
mod link;
pub(crate) mod markup;
mod rest;
mod services;
pub(crate) mod slack;
mod status;

pub(crate) use actor::{ChatActor, ChatMsg};
pub(crate) use api::{Api, ApiError, Incoming, Span};
pub use check::{ChatCheck, check_chat};
pub(crate) use connection::{Connection, Credentials};
pub(crate) use intake::is_command;
pub(crate) use link::{ChatEvent, ChatJob};
pub(crate) use services::api_of;
pub(crate) use status::StatusChange;
pub use status::{ChatStatus, ConnectionState};
