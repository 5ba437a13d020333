//! Turns an agent's keys into a `claude` command line, the same for every runtime.
//!
//! Long or secret values go into files: arguments have a size limit, and anyone can list them.

use std::path::Path;

use drover_config::{Agent, Billing, ClaudeOptions, Credential, McpServer, PermissionMode, SecretKind};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::job::{ExitReason, Failure, SessionPlan};
use crate::launcher::{BASE_URL, Launcher};
use crate::runtime::order::{Order, Prompt};

pub(super) const VARIABLES: [(&str, &str); 3] = [
    // With these two, the first result is the end of the job: nothing is left to wake it up later.
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
    ("CLAUDE_CODE_DISABLE_CRON", "1"),
    // Otherwise a refused request is silently sent to other models.
    ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
];

/// These work in the background whatever [`VARIABLES`] say, and what they start dies with the job.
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

    pub fn arguments(self) -> Vec<String> {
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

/// What makes `claude` run unattended, within the job's limits.
pub(super) fn unattended(order: &Order) -> Vec<String> {
    let turns = order
        .agent
        .claude
        .max_turns
        .map(|turns| u64::from(turns.get()).saturating_sub(order.earlier.turns).max(1));
    let limits = [
        turns.map(|turns| format!("--max-turns={turns}")),
        order.allowance.map(|allowance| format!("--max-budget-usd={}", allowance.left_usd)),
        Some(format!("--disallowedTools={}", BACKGROUND_TOOLS.join(","))),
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

/// What makes `claude` this agent.
pub(crate) fn arguments(
    order: &Order,
    launcher: &dyn Launcher,
    credential: &Credential,
) -> Result<Vec<String>, Failure> {
    let options = &order.agent.claude;
    refuse_bypass_as_root(options, launcher)?;
    let file = |name: &str, content: &str| launcher.locate(&launcher.scratch().write(name, content)?);
    let list = |items: &[String]| (!items.is_empty()).then(|| items.join(","));
    let mcp_config = match mcp_servers(order, launcher)? {
        servers if servers.is_empty() => None,
        servers => Some(json!({"mcpServers": servers}).to_string()),
    };
    let sources = options.setting_sources.as_ref().map(|sources| sources.iter().map(ToString::to_string));

    let mut valued = vec![
        // Otherwise a resumed session keeps the system prompt that it began with.
        ("system-prompt-snapshot", Some("off".to_owned())),
        ("settings", Some(file("settings.json", &settings(&order.agent, launcher, credential).to_string())?)),
        ("permission-mode", Some(options.permission_mode.to_string())),
        ("model", options.model.clone()),
        ("tools", list(&options.tools)),
        ("allowedTools", list(&options.allowed_tools)),
        ("disallowedTools", list(&options.denied_tools)),
        ("setting-sources", sources.map(|sources| sources.collect::<Vec<_>>().join(","))),
    ];
    for (flag, content) in [
        ("system-prompt-file", &options.system_prompt),
        ("append-system-prompt-file", &options.append_system_prompt),
        ("mcp-config", &mcp_config),
    ] {
        valued.push((flag, content.as_deref().map(|content| file(flag, content)).transpose()?));
    }
    for plugin in &options.plugins {
        if !plugin.path.exists() {
            let path = plugin.path.display();
            return Err(
                ExitReason::Error.because(format!("the plugin {path} does not exist; correct `plugins`"))
            );
        }
        let flag = if plugin.skip_mcp_discovery { "plugin-dir-no-mcp" } else { "plugin-dir" };
        valued.push((flag, Some(launcher.locate(&plugin.path)?)));
    }
    Ok(valued.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))).collect())
}

/// These outrank a repository's own settings, which could otherwise send the credential elsewhere, or
/// put another in its place.
fn settings(agent: &Agent, launcher: &dyn Launcher, credential: &Credential) -> Value {
    let mut settings = json!({"env": {BASE_URL: launcher.api()}, "useAutoModeDuringPlan": false});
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
        launcher
            .placeholder()
            .filter(|_| credential.secret().is_some())
            .inspect(|placeholder| settings["env"][chosen] = (*placeholder).into());
    }
    // It would ask a host of Anthropic's about each page, and fail when that is blocked.
    if launcher.has_host_list() {
        settings["skipWebFetchPreflight"] = true.into();
    }
    settings
}

fn mcp_servers(order: &Order, launcher: &dyn Launcher) -> Result<serde_json::Map<String, Value>, Failure> {
    // A path that no mount covers may well be the image's own, such as /usr/bin/node. One that exists
    // among the user's files is not.
    let users_folders =
        [order.fleet.file.parent(), order.agent.file.parent(), order.fleet.environment.home()];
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
    order.agent.claude.mcp_servers.iter().map(translated).collect()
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
