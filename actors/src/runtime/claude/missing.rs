//! What the config or the prompt names, and `claude` has not loaded. It carries on without, and calls
//! that a success.

use std::path::Path;

use drover_config::{ClaudeOptions, SettingSource};
use serde::de::IgnoredAny;

use super::calls;
use super::message::Init;
use crate::launcher::{Backend, LaunchContext, settings_files};
use crate::support::files::text_of;

/// Names that `claude` accepts for a tool, and the name under which it lists that tool.
const ALIASES: [(&str, &str); 4] =
    [("Agent", "Task"), ("Task", "Agent"), ("KillShell", "TaskStop"), ("BashOutput", "TaskStop")];

/// The extensions with which a bare `@name` is a file, and not a person or a host.
const EXTENSIONS: &str = "md rst txt json yaml yml toml csv xml html css sql log pdf png jpg js jsx ts tsx py rb rs go java kt swift php c h cpp cs sh";

/// The largest text file that `claude` attaches.
const MAX_ATTACHED_BYTES: u64 = 256 << 10;

const MAX_FILES_CHECKED: usize = 100;

/// A warning for each thing. A list that this `claude` does not give is not checked. `prompt` is empty if
/// `claude` takes it as plain text.
pub(super) fn warnings(
    init: &Init,
    context: &LaunchContext,
    workspace: Option<&Path>,
    prompt: &str,
    backend: &dyn Backend,
) -> Vec<String> {
    let agent = &context.agent;
    let servers = unavailable_servers(init, &agent.claude);
    let mut warnings: Vec<_> = servers
        .iter()
        .map(|(name, why)| format!("the MCP server {name:?} {why}, so its tools are missing"))
        .collect();
    let plugins = init.plugin_errors.iter().flatten();
    warnings.extend(plugins.map(|error| format!("a plugin failed to load: {}", error["message"])));
    if let Some(loaded) = &init.tools {
        let is_explained =
            |tool: &str| servers.iter().any(|(name, _)| covers(&calls::mcp_prefix(name), tool));
        let missing = missing_tools(loaded, &agent.claude).filter(|tool| !is_explained(tool));
        warnings.extend(
            missing.map(|tool| format!("the config names the tool `{tool}`, which claude does not offer")),
        );
    }
    warnings.extend(unreadable_settings(context, workspace, backend));

    let is_known =
        |path: &&str| backend.sees_host_files() || !path.starts_with(['/', '~']) && !path.starts_with("..");
    let files = files_in(prompt).take(MAX_FILES_CHECKED).filter(is_known);
    warnings.extend(files.filter_map(|name| {
        Some(format!("the prompt names @{name}, {}", why_not_attached(name, context, workspace?)?))
    }));
    warnings
}

fn why_not_attached(name: &str, context: &LaunchContext, workspace: &Path) -> Option<&'static str> {
    let path = match name.strip_prefix("~/") {
        Some(rest) => context.fleet.environment.home()?.join(rest),
        None => workspace.join(name),
    };
    let Ok(file) = path.metadata() else { return Some("and there is no such file") };
    let is_text = ![".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp"].iter().any(|kind| name.ends_with(kind));
    (file.is_file() && is_text && file.len() > MAX_ATTACHED_BYTES)
        .then_some("which is too large to be attached")
}

/// A warning for each settings file that is not JSON. `claude` passes over it, with any rule in it that denies a
/// tool.
fn unreadable_settings(
    context: &LaunchContext,
    workspace: Option<&Path>,
    backend: &dyn Backend,
) -> impl Iterator<Item = String> {
    let loaded = settings_files(&context.fleet, &context.agent, workspace);
    let files = loaded.filter(move |(source, _)| backend.sees_host_files() || *source != SettingSource::User);
    let with_servers = files.flat_map(move |(source, file)| {
        [
            Some(file),
            workspace.filter(|_| source == SettingSource::Project).map(|folder| folder.join(".mcp.json")),
        ]
    });
    with_servers.flatten().filter(|file| !file.is_symlink()).filter_map(|file| {
        let text = text_of(&file).filter(|text| !text.trim().is_empty())?;
        let error = serde_json::from_str::<IgnoredAny>(text.trim_start_matches('\u{feff}')).err()?;
        Some(format!("{} is not valid JSON, so claude ignores it: {error}", file.display()))
    })
}

/// The MCP servers that are missing, with why. Of those that the user's Claude settings add, only the failed ones
/// count.
fn unavailable_servers<'a>(init: &'a Init, options: &'a ClaudeOptions) -> Vec<(&'a str, &'static str)> {
    let Some(listed) = &init.mcp_servers else { return Vec::new() };
    let unavailable = listed.iter().filter_map(|server| {
        let why = match server.status.as_str() {
            "failed" => "failed to start",
            _ if !options.mcp_servers.contains_key(&server.name) => return None,
            "connected" => return None,
            "needs-auth" => "asks for a login",
            "pending" => "had not answered when the job began",
            _ => "is not connected",
        };
        Some((server.name.as_str(), why))
    });
    let absent = options.mcp_servers.keys().filter(|name| listed.iter().all(|server| server.name != **name));
    unavailable.chain(absent.map(|name| (name.as_str(), "was not loaded"))).collect()
}

/// The configured tools that were not loaded. `allowed_tools` often lists built-in tools that an agent has no use
/// for, so only its MCP tools count.
fn missing_tools<'a>(loaded: &'a [String], options: &'a ClaudeOptions) -> impl Iterator<Item = &'a str> {
    let name = |rule: &'a String| rule.split('(').next().unwrap_or_default().trim();
    let allowed = options.allowed_tools.iter().filter(|rule| rule.starts_with("mcp__"));
    let is_loaded = move |wanted: &str| {
        loaded.iter().any(|tool| covers(wanted, tool) || ALIASES.contains(&(wanted, tool.as_str())))
    };
    let is_denied = |wanted: &str| options.denied_tools.iter().any(|rule| covers(rule, wanted));
    options
        .tools
        .iter()
        .chain(allowed)
        .map(name)
        .filter(move |tool| !["", "default"].contains(tool) && !is_loaded(tool) && !is_denied(tool))
}

/// Whether `rule` names `tool`: by itself, by its MCP server, or by its start and `*`.
fn covers(rule: &str, tool: &str) -> bool {
    match rule.strip_suffix('*') {
        Some(start) => tool.starts_with(start),
        None => tool.strip_prefix(rule).is_some_and(|rest| rest.is_empty() || rest.starts_with("__")),
    }
}

/// The slash command that the prompt begins with, unless `claude` lists it.
pub(super) fn unlisted_command(init: &Init, prompt: &str) -> Option<String> {
    let known = init.slash_commands.as_ref()?;
    let name = prompt.strip_prefix('/')?.split(char::is_whitespace).next()?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c));
    // A plugin's command is listed with the plugin's name before it.
    let is_known = known.iter().any(|known| known == name || known.ends_with(&format!(":{name}")));
    (is_name && !is_known && !Path::new("/").join(name).exists()).then(|| name.into())
}

/// The words after `@` that look like paths.
fn files_in(prompt: &str) -> impl Iterator<Item = &str> {
    let mentions = prompt.split_whitespace().filter_map(|word| word.strip_prefix('@')?.split('#').next());
    mentions.map(|word| word.trim_end_matches(|c: char| !c.is_alphanumeric() && c != '/')).filter(|word| {
        let extension =
            Path::new(word).extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        let is_file = EXTENSIONS.split(' ').any(|known| known == extension)
            || word.contains('/') && extension.starts_with(|c: char| c.is_ascii_alphabetic());
        (is_file || word.starts_with("./") || word.ends_with('/')) && !word.contains([':', '@', '"', '\\'])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_look_like_paths_are_files() {
        let prompt =
            "@a.md, @src/b.kt#L1-5 (see @./c) @alice.smith @types/node @scope/pkg@1.x me@d.md @example.com";
        assert_eq!(files_in(prompt).collect::<Vec<_>>(), ["a.md", "src/b.kt", "./c"]);
    }

    #[test]
    fn a_rule_covers_a_tool_a_server_or_a_prefix() {
        let rules = ["mcp__git", "mcp__git__*", "mcp__git__log", "mcp__gi", "mcp__git__lo"];
        assert_eq!(rules.map(|rule| covers(rule, "mcp__git__log")), [true, true, true, false, false]);
    }
}
