//! The APIs of GitHub and Gitea.

mod body;
mod checks;
mod client;
mod comments;
mod error;
mod issues;
mod labels;
mod pages;
mod people;
mod pull_state;
mod pulls;
mod readable;
mod reply;
mod reviews;
mod text;

pub(crate) use body::MARKER;
pub(crate) use checks::FailedCheck;
pub(crate) use client::Client;
pub(crate) use comments::{Remark, RemarkKind};
pub(crate) use error::ForgeError;
pub(crate) use issues::{EventKind, Issue, IssueEvent, LastEdit, Listed, Listing};
pub(crate) use labels::is_same_label;
pub(crate) use people::{Access, Login};
pub(crate) use pull_state::{Mergeability, PullState};
pub(crate) use pulls::Proposal;
pub(crate) use readable::{Author, readable};
pub(crate) use text::{job_link, quote, title, without_breaks};
