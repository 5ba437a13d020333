//! An agent's own folder.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use drover_actors::StateDir;
use drover_config::{Agent, Fleet};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::commands::fleet_files::{AGENT_FILE, AGENTS, WORKSPACE};
use crate::digest::hex;

/// Says where the agent came from, and which files it brought. herdctl puts its record in `metadata.json`, which is also what jobs write for hooks.
pub(super) const SOURCE_FILE: &str = ".drover-source.json";

const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 100 << 20;
const MAX_JSON_BYTES: u64 = 4 << 20;

/// The files of a source, by their paths within it.
#[derive(Default)]
pub(super) struct Listing {
    pub files: Vec<PathBuf>,
    /// Links and the like, which could lead anywhere, and `.env` files, which hold someone's secrets.
    pub skipped: Vec<PathBuf>,
}

impl Listing {
    pub fn of(root: &Path) -> Result<Self> {
        let (mut listing, mut folders, mut count, mut bytes) = (Self::default(), vec![PathBuf::new()], 0, 0);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(root.join(&folder))
                .with_context(|| format!("cannot read {}", root.join(&folder).display()))?
            {
                let entry = entry?;
                let (path, facts) = (folder.join(entry.file_name()), entry.metadata()?);
                let name = entry.file_name().to_ascii_lowercase();
                (count, bytes) = (count + 1, bytes + if facts.is_file() { facts.len() } else { 0 });
                ensure!(
                    count <= MAX_FILES && bytes <= MAX_BYTES,
                    "an agent can have at most 10,000 files and 100 MiB"
                );
                match () {
                    () if [".git", "node_modules", StateDir::USUAL_NAME, SOURCE_FILE]
                        .iter()
                        .any(|left| name == *left) => {}
                    () if facts.is_dir() => folders.push(path),
                    () if facts.is_file() && name != ".env" => listing.files.push(path),
                    () => listing.skipped.push(path),
                }
            }
        }
        listing.files.sort();
        listing.skipped.sort();
        Ok(listing)
    }

    pub fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        for file in &self.files {
            let (from, to) = (from.join(file), to.join(file));
            let copy = || {
                fs::create_dir_all(to.with_file_name(""))?;
                fs::copy(&from, &to)?;
                fs::set_permissions(
                    &to,
                    Permissions::from_mode(from.metadata()?.permissions().mode() & 0o755 | 0o600),
                )
            };
            copy().with_context(|| format!("cannot copy {}", from.display()))?;
        }
        Ok(())
    }

    /// Those through which Claude Code gets instructions, hooks, servers or rights that the agent's file does not show.
    pub fn claude_settings(&self) -> impl Iterator<Item = &PathBuf> {
        let is_claudes = |part: &std::ffi::OsStr| {
            [".claude", ".claude-plugin", ".mcp.json", "CLAUDE.md", "hooks.json"]
                .iter()
                .any(|name| part.eq_ignore_ascii_case(name))
        };
        self.files.iter().filter(move |file| file.iter().any(is_claudes))
    }
}

/// Where an agent's folder is by default.
pub(super) fn usual(fleet: &Fleet, name: &str) -> PathBuf {
    fleet.file.with_file_name(AGENTS).join(name)
}

/// What the agent's jobs work in, by its paths within the agent's own folder: as written, and with links resolved. An
/// empty path is that folder itself.
pub(super) fn workspaces(agent: &Agent) -> Vec<PathBuf> {
    let folder = agent.file.with_file_name("");
    let resolved = |path: &Path| {
        Some(path.canonicalize().ok()?.strip_prefix(folder.canonicalize().ok()?).ok()?.to_owned())
    };
    let mut found = BTreeSet::new();
    for path in [&folder.join(WORKSPACE), &agent.working_directory] {
        found.extend(path.strip_prefix(&folder).ok().map(Into::into).into_iter().chain(resolved(path)));
    }
    // With a checkout, only gates and hooks run in the folder itself.
    let is_whole = found.remove(Path::new("")) && agent.checkout.is_none();
    found.into_iter().chain(is_whole.then(PathBuf::new)).collect()
}

/// The files in `folder` that came with the agent and lie outside its `workspaces`. All others are someone's work. A job may
/// have edited the record, so no path counts that leads through a link or out of the folder.
pub(super) fn installed_files(folder: &Path, workspaces: &[PathBuf]) -> Vec<PathBuf> {
    let record = read_json(&folder.join(SOURCE_FILE));
    let recorded = record["files"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let Ok(real) = folder.canonicalize() else { return Vec::new() };
    let is_plain = |file: &Path| {
        file.is_relative()
            && real.join(file).canonicalize().is_ok_and(|found| found == real.join(file) && found.is_file())
    };
    let files: BTreeSet<PathBuf> = recorded.chain([AGENT_FILE]).map(Into::into).collect();
    files.into_iter().filter(|file| is_plain(file) && !touches_workspace(file, workspaces)).collect()
}

/// Those of the [`installed_files`] that nobody has edited.
pub(super) fn unedited_files(folder: &Path, workspaces: &[PathBuf]) -> Vec<PathBuf> {
    let record = read_json(&folder.join(SOURCE_FILE));
    let is_unedited = |file: &PathBuf| {
        digest(&folder.join(file)).is_some_and(|now| record["digests"][&*file.to_string_lossy()] == now)
    };
    installed_files(folder, workspaces).into_iter().filter(is_unedited).collect()
}

pub(super) fn digest(file: &Path) -> Option<String> {
    Some(hex(&Sha256::digest(read_bounded(file, MAX_BYTES)?)))
}

/// Whether `path` lies in one of the workspaces below the agent's folder, or leads to one.
pub(super) fn touches_workspace(path: &Path, workspaces: &[PathBuf]) -> bool {
    workspaces
        .iter()
        .filter(|one| !one.as_os_str().is_empty())
        .any(|one| path.starts_with(one) || one.starts_with(path))
}

/// Whether there is a git repository, bare or not, anywhere in `folder`.
pub(super) fn holds_repository(folder: &Path) -> bool {
    WalkDir::new(folder).into_iter().flatten().any(|entry| {
        entry.file_name() == ".git"
            || entry.file_name() == "HEAD" && entry.path().with_file_name("objects").is_dir()
    })
}

/// Why `folder` must not be replaced or deleted along with the agent `name`. `None` if it is that agent's alone.
pub(super) fn reason_to_keep(folder: &Path, name: &str, fleet: &Fleet, state: &StateDir) -> Option<String> {
    let Ok(real) = folder.canonicalize() else { return Some("it cannot be read".into()) };
    // A path that is yet to be made counts too.
    let is_inside = |path: &Path| {
        path.ancestors().find_map(|path| path.canonicalize().ok()).is_some_and(|path| path.starts_with(&real))
    };
    let mut others = fleet.agents.values().filter(|other| &*other.name != name);
    if folder.is_symlink() {
        Some("it is a link".into())
    } else if real.join(".git").exists() {
        Some("it is a git repository".into())
    } else if !was_installed(folder) && *folder != usual(fleet, name) {
        Some("neither `agent add` nor `init` has made it".into())
    } else if is_inside(state.path())
        || fleet.files.iter().any(|file| is_inside(file) && *file != folder.join(AGENT_FILE))
    {
        Some("it holds other files of the fleet".into())
    } else {
        let uses_it = |other: &&Arc<Agent>| {
            names_a_path(&json!(other), &|path| is_inside(&other.working_directory.join(path)))
        };
        others.find(uses_it).map(|other| format!("the agent `{}` uses it", other.name))
    }
}

fn was_installed(folder: &Path) -> bool {
    folder.join(SOURCE_FILE).is_file()
        || read_json(&folder.join("metadata.json")).get("installed_at").is_some()
}

/// Null if it cannot be read.
pub(super) fn read_json(file: &Path) -> Value {
    let bytes = read_bounded(file, MAX_JSON_BYTES).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').parse().unwrap_or_default()
}

/// Reads only a regular file. A job or the agent's author may have put a pipe or a link there.
fn read_bounded(file: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    file.symlink_metadata().ok().filter(|found| found.is_file() && found.len() <= max_bytes)?;
    fs::read(file).ok()
}

/// Whether any value in `config` is a path that `is_wanted`, or a volume with such a source.
fn names_a_path(config: &Value, is_wanted: &dyn Fn(&Path) -> bool) -> bool {
    match config {
        Value::String(text) if text.contains('/') => {
            text.split(':').take(1).chain([&**text]).any(|path| is_wanted(path.as_ref()))
        }
        Value::Array(items) => items.iter().any(|item| names_a_path(item, is_wanted)),
        Value::Object(keys) => keys.values().any(|value| names_a_path(value, is_wanted)),
        _ => false,
    }
}
