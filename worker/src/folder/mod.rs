//! Copies a folder over the channel, in either direction.
//!
//! One end lists its [`Folder`] and sends the [`Change`]s since it last did. The other applies them to its own.

mod copy;
mod root;
#[cfg(test)]
mod tests;

pub use copy::{Change, Folder};
pub use root::{Entry, Kind};
