//! Reload: all or nothing, and a running job keeps the config that it started with.

mod changes;
mod loader;
mod loosened;

pub use changes::{AgentChange, Changes};
pub(crate) use loader::{LoadResult, Reloader};
