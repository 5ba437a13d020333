//! The `JobTable` and its rounds, with no store and no process.

mod fixtures;
mod phases;
mod properties;
mod simulation;
