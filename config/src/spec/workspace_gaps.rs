//! What a workspace needs from outside itself, and a container does not see.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::docker_syntax::WORKSPACE;
use super::{Agent, ContainerPath, SettingSource, VolumeSource};
use crate::Environment;
use crate::paths::without_dots;
use crate::problem::{Diagnostic, diagnostic, list};

/// Claude Code reads these in its working directory, and in each folder above.
const INHERITED: [&str; 4] = ["CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules", ".mcp.json"];

/// It reads these up to the root of the repository.
const INHERITED_IN_REPOSITORY: [&str; 3] = [".claude/agents", ".claude/commands", ".claude/skills"];

/// Limits on what is looked at, since a job can write its workspace.
const MAX_ENTRIES: usize = 1000;
const MAX_POINTER_BYTES: u64 = 4096;

pub(super) fn of(agent: &Agent, environment: &Environment) -> Vec<Diagnostic> {
    let Ok(workspace) = agent.working_directory.canonicalize() else { return Vec::new() };
    let mut gaps = vec![missing_repository(agent, &workspace), missing_objects(agent, &workspace)];
    if agent.loads(SettingSource::Project) {
        gaps.extend([missing_above(agent, &workspace, environment), broken_links(agent, &workspace)]);
    }
    gaps.into_iter().flatten().collect()
}

/// Git looks for the repository above the workspace, or where a `.git` file points.
fn missing_repository(agent: &Agent, workspace: &Path) -> Option<Diagnostic> {
    let root = workspace.ancestors().find(|folder| folder.join(".git").exists())?;
    if root != workspace {
        return Some(diagnostic(
            format!(
                "git in the container does not see the repository {} above the workspace",
                root.display()
            ),
            "make that the `working_directory`, or run `git init` in the workspace",
        ));
    }
    let pointer = read_pointer(&root.join(".git"))?;
    let written = Path::new(pointer.strip_prefix("gitdir:")?.trim());
    let needed = match written.parent().filter(|parent| parent.ends_with("worktrees")) {
        // A worktree's own folder lies in the main one, which it needs too.
        Some(worktrees) => worktrees.parent()?,
        // A submodule's repository names the workspace by its place on the host, so no volume helps.
        None if written.ancestors().any(|folder| folder.ends_with("modules")) => {
            return Some(diagnostic(
                "git does not work in the container: the workspace is a submodule",
                "use a clone, or make the repository that holds it the `working_directory`",
            ));
        }
        None => written,
    };
    let volume = missing_volume(agent, workspace, Path::new(""), needed)?;
    Some(diagnostic(
        "git does not work in the container: the workspace is a worktree, whose repository lies outside it",
        format!(
            "use a clone, or let the job change that repository with `docker.volumes: ['{volume}']`; \
             `git worktree lock` its worktrees first, since git in the container takes them for gone"
        ),
    ))
}

/// `git clone --shared` and `--reference` leave objects in another repository.
fn missing_objects(agent: &Agent, workspace: &Path) -> Option<Diagnostic> {
    let objects = Path::new(".git/objects");
    let others = read_pointer(&workspace.join(objects).join("info/alternates"))?;
    let mut others = others.lines().filter(|line| !line.starts_with('#'));
    others.find_map(|other| missing_volume(agent, workspace, objects, Path::new(other)))?;
    Some(diagnostic(
        "git does not work in the container: the workspace borrows objects from another repository",
        "use a clone that was made without `--shared` or `--reference`",
    ))
}

fn missing_above(agent: &Agent, workspace: &Path, environment: &Environment) -> Option<Diagnostic> {
    let own = environment.home().and_then(|home| home.join(".claude").canonicalize().ok());
    // Claude Code reads no instructions in `/`, the one folder above a container's workspace.
    let is_read = |target: &ContainerPath| {
        [WORKSPACE, "/home/claude/.claude"]
            .iter()
            .any(|read| target.below(&ContainerPath::from_root(read)).is_some())
    };
    let mounted = agent.docker.volumes.iter().filter_map(|volume| match &volume.source {
        VolumeSource::Host(source) if is_read(&volume.target) && !workspace.starts_with(source) => {
            Some(source.clone())
        }
        _ => None,
    });
    // The user's own files have a warning of their own.
    let settled: Vec<_> = mounted.chain(own).collect();
    let is_missing = |path: &PathBuf| path.exists() && !settled.iter().any(|other| path.starts_with(other));
    let is_root = workspace.join(".git").exists();
    let names = || INHERITED.into_iter().chain(INHERITED_IN_REPOSITORY.into_iter().filter(move |_| !is_root));
    let above = workspace.ancestors().skip(1).flat_map(|folder| names().map(|name| folder.join(name)));
    let paths = list(above.filter(is_missing).map(|path| path.display().to_string()))?;
    Some(diagnostic(
        format!("a job in a container does not read {paths}, above its workspace"),
        "copy what it needs into the workspace, or mount it there with `docker.volumes`, \
         as at /workspace/.claude/CLAUDE.md",
    ))
}

/// Looks at Claude Code's files in the workspace, and at what lies directly in its folders.
fn broken_links(agent: &Agent, workspace: &Path) -> Option<Diagnostic> {
    let names = [".claude"].into_iter().chain(INHERITED).chain(INHERITED_IN_REPOSITORY);
    let with_entries = |name: &str| {
        let entries = workspace.join(name).read_dir().into_iter().flatten().flatten().take(MAX_ENTRIES);
        let entries = entries.map(|entry| Path::new(name).join(entry.file_name()));
        entries.chain([name.into()]).collect::<Vec<_>>()
    };
    let is_broken = |link: &PathBuf| {
        let target = workspace.join(link).read_link().ok().filter(|_| workspace.join(link).exists());
        let volume = |(folder, target): (_, PathBuf)| missing_volume(agent, workspace, folder, &target);
        link.parent().zip(target).and_then(volume).is_some()
    };
    let links: BTreeSet<_> = names.flat_map(with_entries).filter(is_broken).collect();
    let links = list(links.iter().map(|link| link.display().to_string()))?;
    // A job can make such a link, so the advice names nothing to mount.
    Some(diagnostic(
        format!("a job in a container cannot follow these links of its workspace: {links:.1000}"),
        "put copies in their place, or mount what they lead to with `docker.volumes`",
    ))
}

/// The volume that a container lacks to follow a path, which is `written` in the workspace's `folder`.
fn missing_volume(agent: &Agent, workspace: &Path, folder: &Path, written: &Path) -> Option<String> {
    let from = |root: &Path| without_dots(&root.join(folder).join(written));
    let is_in_workspace = written.is_relative() && from(workspace).starts_with(workspace);
    let inside = ContainerPath::from_root(from(Path::new(WORKSPACE)));
    (!is_in_workspace && !agent.docker.has_volume_at(&inside))
        .then(|| format!("{}:{inside}", from(workspace).display()))
}

/// The start of a file in which git names another place.
fn read_pointer(file: &Path) -> Option<String> {
    let (file, mut text) = (file.is_file().then(|| File::open(file))?.ok()?, String::new());
    file.take(MAX_POINTER_BYTES).read_to_string(&mut text).ok()?;
    Some(text)
}
