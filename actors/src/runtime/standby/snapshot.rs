//! A digest of everything on disk that `claude` reads before its first prompt. A standby is good for
//! as long as that stays the same.
//!
//! An agent may control these files, so git is never run on them, and no read can block.

use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use drover_config::{Agent, Environment};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde_json::Value;

use crate::launcher::find_claude;
use crate::support::files::text_of;
use crate::workspace::Workspace;

/// The most files that are watched. Looking at more would take longer than a cold start.
const MAX_FILES: u32 = 50_000;
const MAX_DEPTH: u32 = 40;
/// The limit on the files' names and text together.
const MAX_BYTES: usize = 32 << 20;

/// The longest `.gitignore` that is applied, since compiled rules take far more memory. With a longer one, more is
/// watched.
const MAX_RULE_BYTES: usize = 16 << 10;
const MAX_RULE_FILES: usize = 8;

const MANAGED: [&str; 2] = ["/etc/claude-code", "/Library/Application Support/ClaudeCode"];
const IN_EACH_FOLDER: [&str; 4] = ["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".mcp.json"];
const IN_CLAUDE_FOLDER: [&str; 14] = [
    "CLAUDE.md",
    "AGENTS.md",
    "settings.json",
    "settings.local.json",
    "agents",
    "agent-memory",
    "commands",
    "output-styles",
    "rules",
    "skills",
    "workflows",
    "plugins/cache",
    "plugins/installed_plugins.json",
    "plugins/known_marketplaces.json",
];
const IN_GIT_FOLDER: [&str; 7] = ["HEAD", "index", "config", "packed-refs", "refs", "reftable", "info"];

/// Why no standby can be trusted here.
pub(super) type NoStandbyReason = &'static str;

struct Snapshot<'a> {
    hasher: DefaultHasher,
    files: u32,
    bytes: usize,
    /// `None` in a container, where a path outside the workspace means something else.
    home: Option<&'a Path>,
}

/// Computes the digest. `more` are files and folders beside the usual ones. Blocks.
pub(super) fn digest(
    agent: &Agent,
    workspace: &Workspace,
    environment: &Environment,
    sees_host_files: bool,
    more: &[PathBuf],
) -> Result<u64, NoStandbyReason> {
    let home = environment.home().filter(|_| sees_host_files);
    let mut snapshot = Snapshot { hasher: DefaultHasher::new(), files: 0, bytes: 0, home };
    let workspace = workspace.real_path().map_err(|_| "its working directory does not exist")?;
    let folders: Vec<_> = workspace.ancestors().take(if sees_host_files { usize::MAX } else { 1 }).collect();

    let mut claude_folders: Vec<_> = folders.iter().map(|folder| folder.join(".claude")).collect();
    let mut paths: Vec<_> =
        folders.iter().flat_map(|folder| IN_EACH_FOLDER.map(|name| folder.join(name))).collect();
    if let Some(home) = home {
        claude_folders.extend(environment.claude_folder());
        paths.extend(
            MANAGED.map(PathBuf::from).into_iter().chain([home.join(".gitconfig"), home.join(".config/git")]),
        );
        let folder = environment.get("CLAUDE_CONFIG_DIR").map_or(home, Path::new);
        // `claude` rewrites this file all the time, so only what bears on a request counts.
        let own: Value =
            text_of(&folder.join(".claude.json")).and_then(|text| text.parse().ok()).unwrap_or_default();
        let servers = own["projects"][&*workspace.to_string_lossy()]["mcpServers"]
            .as_object()
            .filter(|all| !all.is_empty());
        format!("{} {} {servers:?}", own["mcpServers"], own["oauthAccount"]).hash(&mut snapshot.hasher);
    }
    paths.extend(claude_folders.iter().flat_map(|folder| IN_CLAUDE_FOLDER.map(|name| folder.join(name))));
    paths.extend(
        agent.claude.plugins.iter().map(|plugin| plugin.path.clone()).chain(find_claude(environment)),
    );
    paths.iter().chain(more).try_for_each(|path| snapshot.tree(path, 0))?;

    // The request holds the output of `git status` and `git log`.
    if let Some(root) = folders.iter().find(|folder| folder.join(".git").exists()) {
        let pointer = |file: PathBuf, prefix: &str| {
            Some(file.with_file_name("").join(text_of(&file)?.strip_prefix(prefix)?.trim()))
        };
        let git = pointer(root.join(".git"), "gitdir:").unwrap_or(root.join(".git"));
        for folder in pointer(git.join("commondir"), "").into_iter().chain([git]) {
            IN_GIT_FOLDER.iter().try_for_each(|name| snapshot.tree(&folder.join(name), 0))?;
        }
        snapshot.work_tree(root, &mut Vec::new())?;
    }
    Ok(snapshot.hasher.finish())
}

impl Snapshot<'_> {
    fn note(&mut self, path: &Path, facts: &Metadata) -> Result<(), NoStandbyReason> {
        if !facts.is_dir() {
            (path, facts.ino(), facts.len(), facts.ctime(), facts.ctime_nsec()).hash(&mut self.hasher);
        }
        self.files += 1;
        if self.files > MAX_FILES { Err("its workspace has over 50,000 files to watch") } else { Ok(()) }
    }

    fn count_bytes(&mut self, more: usize) -> Result<(), NoStandbyReason> {
        self.bytes += more;
        if self.bytes > MAX_BYTES {
            Err("its workspace has over 32 MiB of names and instructions")
        } else {
            Ok(())
        }
    }

    fn text(&mut self, file: &Path) -> Result<String, NoStandbyReason> {
        let text = text_of(file).unwrap_or_default();
        self.count_bytes(text.len()).map(|()| text)
    }

    fn entries(&mut self, folder: &Path) -> Result<Vec<PathBuf>, NoStandbyReason> {
        let listed = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let counted = listed.map(|path| self.count_bytes(path.as_os_str().len()).map(|()| path));
        let mut paths = counted.collect::<Result<Vec<_>, _>>()?;
        paths.retain(|path| !path.ends_with(".git"));
        paths.sort_unstable();
        Ok(paths)
    }

    /// Adds a file or a tree. It follows links, as `claude` does, and the imports of its instructions.
    fn tree(&mut self, path: &Path, depth: u32) -> Result<(), NoStandbyReason> {
        let Some(facts) = path.metadata().ok().filter(|_| depth < MAX_DEPTH) else { return Ok(()) };
        self.note(path, &facts)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if facts.is_dir() {
            self.entries(path)?.iter().try_for_each(|entry| self.tree(entry, depth + 1))
        } else if name.ends_with(".json") && self.text(path)?.contains("\"SessionStart\"") {
            Err("a SessionStart hook would run ahead of the job")
        } else if name.ends_with(".md") && !path.iter().any(|part| part == "skills" || part == "plugins") {
            self.imports(path, depth)
        } else {
            Ok(())
        }
    }

    fn imports(&mut self, file: &Path, depth: u32) -> Result<(), NoStandbyReason> {
        let text = self.text(file)?;
        for name in text.split_whitespace().filter_map(|word| word.strip_prefix('@')?.split('#').next()) {
            let path = match (name.strip_prefix("~/"), self.home) {
                (Some(rest), Some(home)) => home.join(rest),
                (_, None) if name.starts_with(['/', '~']) => {
                    return Err("its instructions import a file by an absolute path");
                }
                _ => file.with_file_name(name),
            };
            // `claude` follows imports five deep.
            if path.is_file() {
                self.tree(&path, depth + MAX_DEPTH / 6)?;
            }
        }
        Ok(())
    }

    /// Adds the files that git does not ignore. `rules` are those of the folders above.
    fn work_tree(&mut self, folder: &Path, rules: &mut Vec<Gitignore>) -> Result<(), NoStandbyReason> {
        let mut own = GitignoreBuilder::new(folder);
        let text = self.text(&folder.join(".gitignore"))?;
        if text.len() <= MAX_RULE_BYTES
            && rules.iter().filter(|rules| !rules.is_empty()).count() < MAX_RULE_FILES
        {
            text.lines().for_each(|line| drop(own.add_line(None, line)));
        }
        rules.push(own.build().unwrap_or_else(|_| Gitignore::empty()));
        for path in &self.entries(folder)? {
            let Ok(facts) = path.symlink_metadata() else { continue };
            let found = rules
                .iter()
                .rev()
                .map(|rules| rules.matched(path, facts.is_dir()))
                .find(|found| !found.is_none());
            if !found.is_some_and(|found| found.is_ignore()) {
                self.note(path, &facts)?;
                if facts.is_dir() && rules.len() < MAX_DEPTH as usize {
                    self.work_tree(path, rules)?;
                }
            }
        }
        rules.pop();
        Ok(())
    }
}
