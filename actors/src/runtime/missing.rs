//! What the config or the prompt names, and `claude` has not loaded. It carries on without, and calls
//! that a success.

use std::path::Path;

use drover_config::{Agent, ClaudeOptions};

use super::message::Init;
use super::order::Prompt;
use crate::job::Place;

/// Names that `claude` accepts for a tool, and the name under which it lists that tool.
const ALIASES: [(&str, &str); 4] =
    [("Agent", "Task"), ("Task", "Agent"), ("KillShell", "TaskStop"), ("BashOutput", "TaskStop")];

/// With one of these, a bare `@name` is a file, and not a person or a host.
const TEXT_EXTENSIONS: [&str; 18] = [
    "md", "txt", "json", "yaml", "yml", "toml", "csv", "xml", "html", "log", "pdf", "png", "js", "ts", "py",
    "rs", "go", "sh",
];

const MAX_FILES_CHECKED: usize = 100;

/// A warning for each thing. A list that this `claude` does not give is not checked.
pub(super) fn warnings(init: &Init, agent: &Agent, prompt: &Prompt, place: Place) -> Vec<String> {
    let servers = unavailable_servers(init, &agent.claude);
    let mut warnings: Vec<_> = servers
        .iter()
        .map(|(name, why)| format!("the MCP server {name:?} {why}, so its tools are missing"))
        .collect();
    let plugins = init.plugin_errors.iter().flatten();
    warnings.extend(plugins.map(|error| format!("a plugin failed to load: {}", error["message"])));
    if let Some(loaded) = &init.tools {
        let is_explained =
            |tool: &str| servers.iter().any(|(name, _)| tool.starts_with(&format!("mcp__{name}")));
        let missing = missing_tools(loaded, &agent.claude).filter(|tool| !is_explained(tool));
        warnings.extend(
            missing.map(|tool| format!("the config names the tool `{tool}`, which claude does not offer")),
        );
    }
    if !prompt.verbatim {
        let command = init.slash_commands.as_ref().and_then(|known| unknown_command(&prompt.text, known));
        warnings.extend(
            command.map(|name| format!("the prompt begins with /{name}, and claude has no such command")),
        );
        let files = files_in(&prompt.text).take(MAX_FILES_CHECKED);
        // In a container, a path outside the workspace means something else.
        let missing = files
            .filter(|path| place == Place::Host || Path::new(path).is_relative() && !path.starts_with(".."))
            .filter(|path| agent.working_directory.join(path).symlink_metadata().is_err());
        warnings.extend(missing.map(|path| format!("the prompt names @{path}, and there is no such file")));
    }
    warnings
}

/// Of the servers that the user's Claude settings add, only those that failed.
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

/// `allowed_tools` often lists built-in tools that an agent has no use for, so only its MCP tools count.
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

/// A rule names a tool, all the tools of an MCP server, or with `*` all that begin alike.
fn covers(rule: &str, tool: &str) -> bool {
    match rule.strip_suffix('*') {
        Some(start) => tool.starts_with(start),
        None => tool.strip_prefix(rule).is_some_and(|rest| rest.is_empty() || rest.starts_with("__")),
    }
}

fn unknown_command<'a>(prompt: &'a str, known: &[String]) -> Option<&'a str> {
    let name = prompt.strip_prefix('/')?.split(char::is_whitespace).next()?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c));
    // A plugin's command is listed with the plugin's name before it.
    let is_known = known.iter().any(|known| known == name || known.ends_with(&format!(":{name}")));
    (is_name && !is_known && !Path::new("/").join(name).exists()).then_some(name)
}

/// The words after `@` that look like paths.
fn files_in(prompt: &str) -> impl Iterator<Item = &str> {
    let mentions = prompt.split_whitespace().filter_map(|word| word.strip_prefix('@')?.split('#').next());
    mentions.map(|word| word.trim_end_matches(|c: char| !c.is_alphanumeric())).filter(|word| {
        let extension =
            Path::new(word).extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        let is_file = TEXT_EXTENSIONS.contains(&extension)
            || word.contains('/') && extension.starts_with(|c: char| c.is_ascii_alphabetic());
        (is_file || word.starts_with("./")) && !word.contains([':', '@', '~', '"'])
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
