//! Carries the channel to a worker on another machine.
//!
//! ```text
//! Listener ── Invitation ── Link ══ TLS, dialled by the worker, and again after a break ══ Link ── worker
//! ```
//!
//! The worker is started with a *ticket*: where to dial, the one certificate to trust, and a token. The token is good
//! for the first process that shows it, and for no other.

pub(crate) mod dial;
mod lease;
#[cfg(feature = "listener")]
mod listener;
mod stream;
#[cfg(all(test, feature = "listener"))]
mod tests;
mod ticket;

pub use lease::Contact;
#[cfg(feature = "listener")]
pub use listener::{Invitation, LinkEnd, Listener};
