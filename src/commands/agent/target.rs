//! The folder that `agent add` fills, and the draft beside it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use drover_actors::StateDir;
use drover_config::Fleet;
use jiff::Timestamp;

use super::folder::{SOURCE_FILE, digest, installed_files, reason_to_keep, touches_workspace, usual};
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
        let is_left_by_removal = folder.join(SOURCE_FILE).is_file() && !file.exists();
        let has_only_workspace = fs::read_dir(&folder)
            .is_ok_and(|found| found.flatten().all(|entry| entry.file_name() == WORKSPACE));
        let has_earlier_version =
            folder.is_symlink() || folder.exists() && !is_left_by_removal && !has_only_workspace;
        if has_earlier_version && let Some(why) = reason_to_keep(&folder, name, fleet, state) {
            bail!("{shown} exists, and cannot be replaced as {why}; choose another --path");
        }
        Ok(Self { entry: entry(&file, fleet), folder, has_earlier_version })
    }

    /// Whether a workspace has another version of the draft's `file`, which then stays.
    pub fn keeps_other(&self, file: &Path, draft: &Draft, workspaces: &[PathBuf]) -> bool {
        let place = self.folder.join(file);
        touches_workspace(file, workspaces)
            && place.exists()
            && digest(&place) != digest(&draft.folder.join(file))
    }

    /// Moves the draft's files in. Only the earlier version's own files, and any that are in the way, are moved out, and
    /// nothing in the `workspaces` is. Returns where they have gone.
    pub fn take(&self, draft: &Draft, workspaces: &[PathBuf]) -> Result<Option<PathBuf>> {
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        let aside = self.folder.with_added_extension(format!("replaced-{time}"));
        let update = Update { from: &draft.folder, to: &self.folder, aside: &aside, workspaces };
        let earlier =
            if self.has_earlier_version { installed_files(&self.folder, workspaces) } else { Vec::new() };
        // The others are swapped one by one, so that a kill does not leave the agent without its files.
        let mut obsolete = earlier.iter().filter(|file| !draft.folder.join(file).is_file());
        let updated = obsolete
            .try_for_each(|file| update.move_aside(file))
            .and_then(|()| update.move_in(Path::new("")));
        let aside = aside.exists().then_some(aside);
        updated.with_context(|| match &aside {
            Some(aside) => format!(
                "{} is only partly updated, and its earlier files are in {}",
                self.folder.display(),
                aside.display()
            ),
            None => format!("cannot write {}", self.folder.display()),
        })?;
        Ok(aside)
    }
}

/// The three folders of an update. Its methods take paths within them, and follow no link.
struct Update<'a> {
    from: &'a Path,
    to: &'a Path,
    aside: &'a Path,
    workspaces: &'a [PathBuf],
}

impl Update<'_> {
    fn move_in(&self, path: &Path) -> io::Result<()> {
        let [new, place] =
            [self.from, self.to].map(|folder| folder.join(path).components().collect::<PathBuf>());
        match place.symlink_metadata() {
            Ok(found) if found.is_dir() && new.is_dir() => {
                let entries: Vec<_> = fs::read_dir(&new)?.collect::<io::Result<_>>()?;
                entries.iter().try_for_each(|entry| self.move_in(&path.join(entry.file_name())))
            }
            Ok(_) if touches_workspace(path, self.workspaces) => Ok(()),
            Ok(_) if path != SOURCE_FILE => self.move_aside(path).and_then(|()| fs::rename(new, place)),
            _ => fs::rename(new, place),
        }
    }

    fn move_aside(&self, path: &Path) -> io::Result<()> {
        let target = self.aside.join(path);
        fs::create_dir_all(target.with_file_name(""))?;
        fs::rename(self.to.join(path), target)
    }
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
