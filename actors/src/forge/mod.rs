//! The APIs of GitHub and Gitea.

mod body;
mod client;
mod pulls;
mod text;

pub(crate) use body::MARKER;
pub(crate) use client::{Client, ForgeError};
pub(crate) use pulls::Proposal;
pub(crate) use text::{quote, title};
