//! The folder that `agent add` fills, and the draft beside it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use drover_actors::StateDir;
use drover_config::Fleet;
use jiff::Timestamp;

use super::folder::{reason_to_keep, usual};
use crate::commands::fleet_files::{AGENT_FILE, WORKSPACE};
use crate::location::check_utf8;
use crate::user;

/// Where an agent is to go.
pub(super) struct Target {
    pub folder: PathBuf,
    /// Its file, as the fleet file names it.
    pub entry: String,
    pub has_earlier_version: bool,
}

/// The copy beside the target. Dropping it removes it, and any folders that were made only for it.
pub(super) struct Draft {
    pub folder: PathBuf,
    new_parents: Vec<PathBuf>,
}

impl Target {
    pub fn choose(path: Option<&Path>, name: &str, fleet: &Fleet, state: &StateDir) -> Result<Self> {
        let folder = match path {
            Some(path) => resolve(path).context("--path must end in the name of a folder")?,
            None => usual(fleet, name),
        };
        check_utf8(&folder)?;
        user::refuse_root_in(&fleet.file)?;
        ensure!(!folder.starts_with(state.path()), "--path is in the state directory; choose another");
        let (file, shown) = (folder.join(AGENT_FILE), folder.display());
        if let Some(other) = fleet.agents.get(name).filter(|other| other.file != file) {
            let advice = match other.file.parent().filter(|_| other.file.ends_with(AGENT_FILE)) {
                Some(folder) => format!("`--force --path {}` replaces it", folder.display()),
                None => "rename one of the two".into(),
            };
            bail!("the fleet has an agent `{name}` already, in {}; {advice}", other.file.display());
        }
        // `agent remove --keep-workspace` leaves only that.
        let has_earlier_version = folder.symlink_metadata().is_ok()
            && (folder.is_symlink()
                || !fs::read_dir(&folder)
                    .is_ok_and(|found| found.flatten().all(|entry| entry.file_name() == WORKSPACE)));
        if has_earlier_version && let Some(why) = reason_to_keep(&folder, name, fleet, state) {
            bail!("{shown} exists, and cannot be replaced as {why}; choose another --path");
        }
        Ok(Self { entry: entry(&file, fleet), folder, has_earlier_version })
    }

    /// Puts the draft in its place, with what was there of these `workspaces`. Returns where the earlier version has gone.
    pub fn take(&self, draft: &Draft, workspaces: &[PathBuf]) -> Result<Option<PathBuf>> {
        let cannot = || format!("cannot write {}", self.folder.display());
        if !self.folder.exists() {
            return fs::rename(&draft.folder, &self.folder).map(|()| None).with_context(cannot);
        }
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        let aside = self.folder.with_added_extension(format!("replaced-{time}"));
        fs::rename(&self.folder, &aside).with_context(cannot)?;
        fs::rename(&draft.folder, &self.folder)
            .inspect_err(|_| drop(fs::rename(&aside, &self.folder)))
            .with_context(cannot)?;
        for workspace in workspaces {
            let (old, new) = (aside.join(workspace), self.folder.join(workspace));
            let moved = if workspace.as_os_str().is_empty() {
                move_missing(&old, &new)
            } else {
                move_workspace(&old, &new)
            };
            moved.with_context(|| {
                format!(
                    "the new version is in place, but its workspace is not: move {} to {}",
                    old.display(),
                    new.display()
                )
            })?;
        }
        Ok(if self.has_earlier_version { Some(aside) } else { fs::remove_dir(aside).map(|()| None)? })
    }
}

/// Moves the `old` workspace to the place of the `new` one, from which it gets only the files that it lacks.
fn move_workspace(old: &Path, new: &Path) -> io::Result<()> {
    let Ok(found) = old.symlink_metadata() else { return Ok(()) };
    fs::create_dir_all(new)?;
    if found.is_dir() {
        move_missing(new, old)?;
    }
    fs::remove_dir_all(new)?;
    fs::rename(old, new)
}

/// Moves what `to` lacks. No link is followed.
fn move_missing(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        match target.symlink_metadata() {
            Err(_) => fs::rename(entry.path(), target)?,
            Ok(found) if found.is_dir() && entry.file_type()?.is_dir() => {
                move_missing(&entry.path(), &target)?
            }
            Ok(_) => {}
        }
    }
    Ok(())
}

impl Draft {
    pub fn beside(target: &Path) -> Result<Self> {
        let folder = target.with_file_name(format!(".drover-adding-{}", std::process::id()));
        let new_parents =
            target.ancestors().skip(1).take_while(|parent| !parent.exists()).map(Into::into).collect();
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).with_context(|| format!("cannot write {}", target.display()))?;
        Ok(Self { folder, new_parents })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
        let _ = self.new_parents.iter().try_for_each(fs::remove_dir);
    }
}

/// The absolute form of a path that need not exist, as the fleet's files would have it.
fn resolve(path: &Path) -> Option<PathBuf> {
    let (path, name) = (std::path::absolute(path).ok()?, path.file_name()?);
    let parent = path.parent()?;
    Some(parent.canonicalize().ok().or_else(|| resolve(parent))?.join(name))
}

pub(super) fn entry(file: &Path, fleet: &Fleet) -> String {
    file.strip_prefix(fleet.file.with_file_name("")).unwrap_or(file).to_string_lossy().into_owned()
}
