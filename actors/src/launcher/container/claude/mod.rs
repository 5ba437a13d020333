//! Gives every container a `claude`: the image's own, one of the host's, or Anthropic's build.

mod choice;
mod download;
mod host_file;
mod search;
mod wrapper;

pub(in crate::launcher) use download::Release;
pub(in crate::launcher) use host_file::HostFile;
pub(in crate::launcher) use search::{Lender, search};
