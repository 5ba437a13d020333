//! YAML as a tree whose nodes remember where they were written, through any number of merges.

mod build;
mod node;

pub(crate) use build::{Builder, locate};
pub(crate) use node::{Entries, Entry, Node, Nulls, Origin, Source, Value};
