//! The worker, which is the main process of a sandbox, and the one channel that leads to it.
//!
//! ```text
//! supervisor: Client ══ HTTP/2 on the worker's stdin and stdout ══ worker ─┬─ the job's processes
//!                                                                          ├─ the job's files
//!                                                                          ╰─ a loopback port, for the gateway
//! ```
//!
//! Each request has a stream of its own, and only the supervisor opens streams. The worker knows nothing of the
//! engine that has started it. It exits when the channel closes, which ends all that runs in the sandbox.
//!
//! A worker on another machine dials the supervisor instead, and the channel goes over that [link](link).
//!
//! A worker shares its sandbox with an agent, so the [`Client`] trusts nothing that it says.
//!
//! This crate is a part of drover. Both ends are always of one build, and none of its items is a stable interface.

mod channel;
mod client;
#[cfg(feature = "embedded")]
mod embedded;
mod folder;
pub mod link;
mod protocol;
#[cfg(target_os = "linux")]
mod server;

pub use channel::{Reader, Stream, Writer};
pub use client::{Changes, Client};
#[cfg(feature = "embedded")]
pub use embedded::Binary;
pub use folder::{Change, Entry, Folder, Kind};
pub use protocol::{
    Chore, Cleanup, Counters, DIAL, Destination, File, Identity, LOCK_CAPABILITY, Limits, MAX_FOLLOWED_FILES,
    NetworkLock, Output, Ready, SETUP_CAPABILITIES, Setup, Signal, Spawn, WORKER_UID,
};
#[cfg(target_os = "linux")]
pub use server::main;

/// The worker's side of the protocol, for the simulated workers of the benchmarks.
pub mod wire {
    pub use crate::channel::listen;
    pub use crate::link::dial::dial;
    pub use crate::protocol::{Reply, Request, receive, send};
}
