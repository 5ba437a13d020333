//! Runs jobs on the host.

mod backend;
mod clone_folder;
mod launcher;
mod settings;
pub(super) mod version;

pub(crate) use backend::HostBackend;
pub(crate) use launcher::HostLauncher;
