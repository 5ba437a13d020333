//! Runs a fleet as a service of the system's: a systemd unit, or on macOS a launchd agent.

mod definition;
mod launchd;
mod manager;
mod systemd;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use definition::Definition;
pub use definition::Options;
use drover_actors::StateDir;
use manager::Manager;
use serde::Serialize;

use crate::location::Location;

/// A fleet's service, whether or not it is installed.
pub struct Service {
    manager: Box<dyn Manager>,
    pub path: PathBuf,
    is_installed: bool,
}

/// What installing would write.
#[derive(Serialize)]
pub struct Preview {
    pub path: PathBuf,
    pub content: String,
    pub problems: Vec<String>,
}

impl Service {
    /// The service that is installed for this state directory.
    pub fn find(state: &StateDir) -> Result<Option<Self>> {
        let (manager, mark) = (manager_here()?, definition::mark(state));
        let files = fs::read_dir(manager.folder()).into_iter().flatten().flatten();
        let path = files
            .filter(|file| file.file_name().as_encoded_bytes().starts_with(b"drover"))
            .map(|file| file.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == manager.extension()))
            .find(|path| fs::read_to_string(path).is_ok_and(|content| content.contains(&mark)));
        Ok(path.map(|path| Self { manager, path, is_installed: true }))
    }

    /// The service as it would be installed now, with what its file would hold.
    pub fn plan(location: &Location, options: Options) -> Result<(Self, Preview)> {
        let (definition, problems) = Definition::of(location, options)?;
        let service = match Self::find(&location.state()?)? {
            Some(installed) => installed,
            None => Self::with_free_name(&definition.name)?,
        };
        let content = service.manager.render(service.name(), &definition);
        let preview = Preview { path: service.path.clone(), content, problems };
        Ok((service, preview))
    }

    /// Another fleet may have the same name.
    fn with_free_name(fleet: &str) -> Result<Self> {
        let manager = manager_here()?;
        let names =
            [format!("drover-{fleet}")].into_iter().chain((2..).map(|n| format!("drover-{fleet}-{n}")));
        let mut paths = names.map(|name| manager.folder().join(name).with_extension(manager.extension()));
        let path = paths.find(|path| path.symlink_metadata().is_err()).context("no name is free")?;
        Ok(Self { manager, path, is_installed: false })
    }

    pub fn name(&self) -> &str {
        self.path.file_stem().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn is_running(&self) -> bool {
        self.is_installed && self.manager.is_running(self.name())
    }

    /// Writes its file and starts it. If a new one does not start, it is removed again.
    pub fn install(&self, content: &str) -> Result<()> {
        fs::create_dir_all(self.manager.folder())
            .and_then(|()| fs::write(&self.path, content))
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        let started = self.manager.start(self.name(), &self.path);
        if started.is_err() && !self.is_installed {
            let _ = self.manager.stop(self.name());
            self.remove_file()?;
        }
        started
    }

    /// Returns when it has stopped, which its running jobs may hold up.
    pub fn uninstall(&self) -> Result<()> {
        self.manager.stop(self.name())?;
        self.remove_file()
    }

    fn remove_file(&self) -> Result<()> {
        fs::remove_file(&self.path).with_context(|| format!("cannot remove {}", self.path.display()))?;
        self.manager.forget();
        Ok(())
    }

    /// What can be done with it, and the command for each.
    pub fn commands(&self) -> [(&'static str, String); 2] {
        [
            ("its log", self.manager.log_command(self.name())),
            ("restart it", self.manager.restart_command(self.name())),
        ]
    }
}

fn manager_here() -> Result<Box<dyn Manager>> {
    if cfg!(target_os = "macos") {
        Ok(Box::new(launchd::Launchd::of_user()?))
    } else {
        Ok(Box::new(systemd::Systemd::of_user()?))
    }
}
