//! An agent's own folder.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drover_actors::StateDir;
use drover_config::{Agent, Fleet};
use serde_json::{Value, json};

use crate::commands::fleet_files::{AGENT_FILE, AGENTS, WORKSPACE};

/// Says where the agent came from, and which files it brought. herdctl puts its record in `metadata.json`, which is also what jobs write for hooks.
pub(super) const SOURCE_FILE: &str = ".drover-source.json";

const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 100 << 20;
const MAX_JSON_BYTES: u64 = 4 << 20;

/// The files of a source, by their paths within it.
#[derive(Default)]
pub(super) struct Listing {
    pub files: Vec<PathBuf>,
    /// Links and the like, which could lead anywhere.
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
                    () if facts.is_file() => listing.files.push(path),
                    () => listing.skipped.push(path),
                }
            }
        }
        listing.files.sort();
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

/// Whether `path` lies in one of the workspaces below the agent's folder, or leads to one.
pub(super) fn touches_workspace(path: &Path, workspaces: &[PathBuf]) -> bool {
    workspaces
        .iter()
        .filter(|one| !one.as_os_str().is_empty())
        .any(|one| path.starts_with(one) || one.starts_with(path))
}

/// Whether a git repository is at `path`, or in a folder right below it.
pub(super) fn holds_repository(path: &Path) -> bool {
    let below = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    below.chain([path.to_owned()]).any(|folder| folder.join(".git").exists())
}

/// Why `folder` must not be replaced or deleted along with the agent `name`. `None` if it is that agent's alone.
pub(super) fn reason_to_keep(
    folder: &Path,
    name: &str,
    fleet: &Fleet,
    state: &StateDir,
) -> Option<&'static str> {
    let Ok(real) = folder.canonicalize() else { return Some("it cannot be read") };
    let is_inside = |path: &Path| path.canonicalize().is_ok_and(|path| path.starts_with(&real));
    let mut others = fleet.agents.values().filter(|other| &*other.name != name);
    if folder.is_symlink() {
        Some("it is a link")
    } else if real.join(".git").exists() {
        Some("it is a git repository")
    } else if !was_installed(folder) && *folder != usual(fleet, name) {
        Some("neither `agent add` nor `init` has made it")
    } else if is_inside(state.path())
        || fleet.files.iter().any(|file| is_inside(file) && *file != folder.join(AGENT_FILE))
    {
        Some("it holds other files of the fleet")
    } else if others.any(|other| names_a_path(&json!(other), &is_inside)) {
        Some("another agent uses it")
    } else {
        None
    }
}

fn was_installed(folder: &Path) -> bool {
    folder.join(SOURCE_FILE).is_file()
        || read_json(&folder.join("metadata.json")).get("installed_at").is_some()
}

/// Null unless `file` is a regular file of modest size. A job or the agent's author may have put a pipe or a link there.
pub(super) fn read_json(file: &Path) -> Value {
    let read = || {
        file.symlink_metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_JSON_BYTES)?;
        fs::read_to_string(file).ok()?.trim_start_matches('\u{feff}').parse().ok()
    };
    read().unwrap_or_default()
}

/// Whether any value in `config` is a path that `is_wanted`, or a volume with such a source.
fn names_a_path(config: &Value, is_wanted: &dyn Fn(&Path) -> bool) -> bool {
    match config {
        Value::String(text) if text.starts_with('/') => {
            text.split(':').take(1).chain([&**text]).any(|path| is_wanted(path.as_ref()))
        }
        Value::Array(items) => items.iter().any(|item| names_a_path(item, is_wanted)),
        Value::Object(keys) => keys.values().any(|value| names_a_path(value, is_wanted)),
        _ => false,
    }
}
