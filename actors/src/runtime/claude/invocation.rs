//! Turns an agent's keys into a `claude` command line, the same for every runtime.
//!
//! Long or secret values go into files: arguments have a size limit, and anyone can list them.

use std::path::Path;

use drover_config::{Agent, Billing, ClaudeOptions, Credential, McpServer, PermissionMode, SecretKind};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::job::{ExitReason, Failure, SessionPlan};
use crate::launcher::{ApiRoute, Argument, BASE_URL, Command, JobFile, LaunchContext, Launcher, Program};
use crate::runtime::chat;
use crate::runtime::spec::Prompt;

pub(super) const VARIABLES: [(&str, &str); 3] = [
    // With these two, the first result is the end of the job: nothing is left to wake it up later.
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
    ("CLAUDE_CODE_DISABLE_CRON", "1"),
    // Otherwise a refused request is silently sent to other models.
    ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
];

/// The tools that work in the background whatever [`VARIABLES`] say. What they start dies with the job.
const BACKGROUND_TOOLS: [&str; 3] = ["Monitor", "ScheduleWakeup", "Workflow"];

/// A session plan with the id that the job's lines will be written under.
#[derive(Clone, Copy)]
pub(crate) struct Conversation {
    pub plan: SessionPlan,
    pub id: Uuid,
}

impl Conversation {
    pub fn new(plan: SessionPlan) -> Self {
        match plan {
            SessionPlan::Continue(id) | SessionPlan::Resume(id) => Self { plan, id },
            SessionPlan::Fresh | SessionPlan::Fork(_) => Self { plan, id: Uuid::new_v4() },
        }
    }

    fn arguments(self) -> Vec<String> {
        let named = format!("--session-id={}", self.id);
        match self.plan {
            SessionPlan::Fresh => vec![named],
            SessionPlan::Continue(id) | SessionPlan::Resume(id) => vec![format!("--resume={id}")],
            SessionPlan::Fork(parent) => vec![format!("--resume={parent}"), "--fork-session".into(), named],
        }
    }
}

/// The prompt as a line for stdin.
pub(super) fn prompt_line(prompt: &Prompt) -> String {
    let message = json!({"role": "user", "content": prompt.text});
    format!("{}\n", json!({"type": "user", "message": message, "client_composed": prompt.verbatim}))
}

/// A later message as a line for stdin. It is never a slash command, and `claude` reports on it by its `id`.
pub(super) fn message_line(id: &str, text: &str) -> String {
    let message = json!({"role": "user", "content": text});
    format!("{}\n", json!({"type": "user", "uuid": id, "message": message, "client_composed": true}))
}

/// What makes `claude` run unattended, within the job's limits.
pub(super) fn unattended(context: &LaunchContext, turns_used: u64, spent_usd: f64) -> Vec<String> {
    let turns =
        context.agent.claude.max_turns.map(|turns| u64::from(turns.get()).saturating_sub(turns_used).max(1));
    let limits = [
        turns.map(|turns| format!("--max-turns={turns}")),
        context
            .budget
            .allowance
            .map(|allowance| format!("--max-budget-usd={}", allowance.left_usd - spent_usd)),
        Some(format!("--disallowedTools={}", BACKGROUND_TOOLS.join(","))),
        context.agent.output_schema.as_ref().map(|schema| format!("--json-schema={}", schema.json())),
        // Work in another worktree would be no part of the job's commit.
        context.agent.checkout.as_ref().map(|_| "--disallowedTools=EnterWorktree".into()),
    ];
    // Only the partial messages say how many tokens a reply had, which the meter needs.
    let streams = [
        "--input-format=stream-json",
        "--output-format=stream-json",
        "--verbose",
        "--include-partial-messages",
    ];
    streams.map(String::from).into_iter().chain(limits.into_iter().flatten()).collect()
}

/// The command that makes `claude` this agent, in this conversation.
pub(crate) fn command(
    context: &LaunchContext,
    launcher: &dyn Launcher,
    credential: Credential,
    conversation: Conversation,
    briefing: Option<&str>,
) -> Result<Command, Failure> {
    let mut args = agent_arguments(context, launcher, &credential, briefing)?;
    args.extend(conversation.arguments().into_iter().map(Argument::Text));
    Ok(Command { program: Program::Claude(credential), args, variables: Vec::new() })
}

fn agent_arguments(
    context: &LaunchContext,
    launcher: &dyn Launcher,
    credential: &Credential,
    briefing: Option<&str>,
) -> Result<Vec<Argument>, Failure> {
    let options = &context.agent.claude;
    refuse_bypass_as_root(options, launcher)?;
    let list = |items: &[String]| (!items.is_empty()).then(|| items.join(","));
    let (mut servers, mut allowed_tools) = (mcp_servers(context, launcher)?, options.allowed_tools.clone());
    if context.chat.is_some() {
        servers.insert(chat::SERVER.into(), json!({"type": "sdk", "name": chat::SERVER}));
        allowed_tools.push(chat::TOOL_RULE.into());
    }
    let mcp_config = (!servers.is_empty()).then(|| json!({"mcpServers": servers}).to_string());
    let sources = options.setting_sources.as_ref().map(|sources| sources.iter().map(ToString::to_string));

    let settings = settings(&context.agent, &launcher.api(), credential).to_string();

    let text = |flag: &str, value: Option<String>| Some(Argument::Text(format!("--{flag}={}", value?)));
    let file = |flag: &str, name: &'static str, content: Option<String>| {
        Some(Argument::File { prefix: format!("--{flag}="), file: JobFile { name, content: content? } })
    };
    let additions: Vec<_> = options.append_system_prompt.as_deref().into_iter().chain(briefing).collect();
    let mut args = vec![
        // Otherwise a resumed session keeps the system prompt that it began with.
        text("system-prompt-snapshot", Some("off".to_owned())),
        file("settings", "settings.json", Some(settings)),
        text("permission-mode", Some(options.permission_mode.to_string())),
        text("model", options.model.clone()),
        text("tools", list(&options.tools)),
        text("allowedTools", list(&allowed_tools)),
        text("disallowedTools", list(&options.denied_tools)),
        text("setting-sources", sources.map(|sources| sources.collect::<Vec<_>>().join(","))),
        file("system-prompt-file", "system-prompt-file", options.system_prompt.clone()),
        file(
            "append-system-prompt-file",
            "append-system-prompt-file",
            (!additions.is_empty()).then(|| additions.join("\n\n")),
        ),
        file("mcp-config", "mcp-config", mcp_config),
    ];
    for plugin in &options.plugins {
        if !plugin.path.exists() {
            let path = plugin.path.display();
            return Err(
                ExitReason::Error.because(format!("the plugin {path} does not exist; correct `plugins`"))
            );
        }
        let flag = if plugin.skip_mcp_discovery { "plugin-dir-no-mcp" } else { "plugin-dir" };
        args.push(text(flag, Some(launcher.locate(&plugin.path)?)));
    }
    Ok(args.into_iter().flatten().collect())
}

/// The settings that drover pins. They outrank a repository's own settings, which could otherwise send the credential elsewhere, or
/// put another in its place.
fn settings(agent: &Agent, api: &ApiRoute, credential: &Credential) -> Value {
    let mut settings = json!({"env": {BASE_URL: api.url}, "useAutoModeDuringPlan": false});
    let chosen = match credential {
        Credential::Provider(provider) => Some(provider.switch),
        Credential::NoneFound if agent.billing == Billing::Auto => None,
        other => Some(other.secret().map_or(SecretKind::SubscriptionToken, |(kind, _)| kind).variable()),
    };
    if let Some(chosen) = chosen {
        Credential::variables()
            .filter(|name| *name != chosen)
            .for_each(|name| settings["env"][name] = "".into());
        settings["apiKeyHelper"] = "".into();
        // A real credential is not written to a file.
        if let Some(placeholder) = &api.placeholder
            && credential.secret().is_some()
        {
            settings["env"][chosen] = placeholder.as_str().into();
        }
    }
    // It would ask a host of Anthropic's about each page, and fail when that is blocked.
    if api.has_host_list {
        settings["skipWebFetchPreflight"] = true.into();
    }
    settings
}

fn mcp_servers(
    context: &LaunchContext,
    launcher: &dyn Launcher,
) -> Result<serde_json::Map<String, Value>, Failure> {
    // A path that no mount covers may well be the image's own, such as /usr/bin/node. One that exists
    // among the user's files is not.
    let users_folders =
        [context.fleet.file.parent(), context.agent.file.parent(), context.fleet.environment.home()];
    let is_users =
        |path: &Path| path.exists() && users_folders.iter().flatten().any(|folder| path.starts_with(folder));
    let translate = |text: &mut String| {
        let path = Path::new(text.as_str());
        match path.is_absolute().then(|| launcher.locate(path)) {
            Some(Ok(located)) => *text = located,
            Some(Err(refusal)) if is_users(path) => return Err(refusal),
            _ => {}
        }
        Ok(())
    };
    let translated = |(name, server): (&String, &McpServer)| {
        let mut server = server.clone();
        server
            .command
            .iter_mut()
            .chain(&mut server.args)
            .chain(server.env.values_mut())
            .try_for_each(translate)?;
        // `claude` starts every server in the working directory.
        if let Some((folder, program)) = server.cwd.take().zip(server.command.clone()) {
            let mut folder = folder.to_string_lossy().into_owned();
            translate(&mut folder)?;
            server.args.splice(..0, ["-c".into(), r#"cd "$0" && exec "$@""#.into(), folder, program]);
            server.command = Some("/bin/sh".into());
        }
        Ok((
            name.clone(),
            serde_json::to_value(server).map_err(|error| ExitReason::Error.because(error.to_string()))?,
        ))
    };
    context.agent.claude.mcp_servers.iter().map(translated).collect()
}

fn refuse_bypass_as_root(options: &ClaudeOptions, launcher: &dyn Launcher) -> Result<(), Failure> {
    let bypass = options.permission_mode == PermissionMode::BypassPermissions;
    if bypass && launcher.runs_as_root() && launcher.variable("IS_SANDBOX") != Some("1") {
        return Err(ExitReason::Error.because(
            "claude refuses `permission_mode: bypassPermissions` as root; run the job as another user, \
             such as Docker's default one, or choose another mode and list `allowed_tools`",
        ));
    }
    Ok(())
}
