//! How commands reach a running fleet.
//!
//! One process at a time owns a state directory: a supervisor, or a one-off `trigger`. The owner
//! holds the directory's lock, runs the actor tree and serves a private socket. Every other command
//! is its client.

mod client;
mod import;
mod lock;
mod owner;
mod protocol;
mod restore;
mod server;

pub use client::{Client, ConnectionLost};
pub use import::import_herdctl;
pub use lock::Lock;
pub use owner::{Owner, Ownership, request_change};
pub use protocol::Request;
pub use restore::Restore;
