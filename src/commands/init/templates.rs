//! The files that `init` writes.

use drover_config::parse_yaml;

pub(super) const FLEET_SCHEMA: &str = "fleet.schema.json";
pub(super) const AGENT_SCHEMA: &str = "agent.schema.json";

const RETRY: &str = "
# A job that meets an outage, such as an overloaded API, is tried again in its session.
retry: {attempts: 3, delay: 1m}
";

pub(super) struct NewAgent {
    pub name: String,
    pub description: Option<String>,
    pub prompt: String,
    pub cron: Option<String>,
    pub runtime: Option<String>,
    pub permission_mode: Option<String>,
    /// Whether the agent runs in Docker. `None` leaves that to the fleet's defaults.
    pub docker: Option<bool>,
}

pub(super) fn fleet(name: &str) -> String {
    format!(
        "# yaml-language-server: $schema=./{FLEET_SCHEMA}
version: 1
fleet:
  name: {}

# What every agent gets, unless its own file says otherwise.
defaults:
  budget:
    per_job_usd: 5
    per_day_usd: 20

agents: []
",
        scalar(name)
    )
}

pub(super) fn agent(agent: &NewAgent) -> String {
    let schedule = |cron: &str| format!("schedules:\n  regular:\n    type: cron\n    cron: \"{cron}\"\n");
    let docker = |enabled: bool| format!("docker:\n  enabled: {enabled}\n");
    let commented = |block: String| block.lines().map(|line| format!("# {line}\n")).collect();
    [
        start(agent),
        format!("working_directory: workspace\ndefault_prompt: {}\n", scalar(&agent.prompt)),
        RETRY.into(),
        "\n# Calls that need approval are denied, unless they are listed here.\n".into(),
        line("permission_mode", &agent.permission_mode),
        if agent.docker == Some(true) {
            "allowed_tools: [Bash]\n\n"
        } else {
            "# allowed_tools: [\"Bash(git *)\"]\n\n"
        }
        .into(),
        agent.cron.as_deref().map_or_else(|| commented(schedule("0 9 * * 1-5")), schedule),
        "\n".into(),
        agent.docker.map_or_else(|| commented(docker(true)), docker),
        "#   egress: [github.com]  # the only hosts that a container can reach\n".into(),
    ]
    .concat()
}

/// An agent that turns labelled issues into pull requests.
pub(super) fn issues_agent(agent: &NewAgent, repo: &str) -> String {
    let (token, forge) = match is_on_github(repo) {
        true => ("GITHUB_TOKEN", ""),
        false => ("GITEA_TOKEN", "  forge: gitea  # or github, for GitHub Enterprise Server\n"),
    };
    let (repo, prompt, docker) = (scalar(repo), scalar(&agent.prompt), agent.docker != Some(false));
    let start = start(agent) + &line("permission_mode", &agent.permission_mode);
    format!(
        "{start}default_prompt: {prompt}
allowed_tools: [Bash]
{RETRY}
# drover uses {token}, from the environment or from .env. No job gets it.
checkout:
  repo: {repo}
{forge}  # setup: npm ci
# verify: npm test
publish: pull_request

work_source:
  poll: 1m
  labels: {{ready: ready}}

docker:
  enabled: {docker}
  egress: []  # the hosts that a job can reach, such as registry.npmjs.org
"
    )
}

/// The keys for the bots that are asked for. They are comments, since only the user knows the ids.
pub(super) fn chat(slack: bool, discord: bool) -> String {
    let people = "#     allowed_users: [USER_ID]  # who may talk to the agent, also in direct messages\n\
                  #     approvers: [USER_ID]      # who may answer its calls, under `approvals: ask`\n";
    let slack = slack.then(|| {
        format!("#   slack:  # set SLACK_BOT_TOKEN and SLACK_APP_TOKEN in .env\n#     channels: [{{id: CHANNEL_ID}}]\n{people}")
    });
    let discord = discord.then(|| {
        let guilds = "guilds: [{id: GUILD_ID, channels: [{id: CHANNEL_ID}]}]";
        format!("#   discord:  # set DISCORD_BOT_TOKEN in .env\n#     {guilds}\n{people}")
    });
    match slack.into_iter().chain(discord).collect::<String>() {
        bots if bots.is_empty() => bots,
        bots => format!("\n# Make the bot as docs/chat.md says, and fill in the ids.\n# chat:\n{bots}"),
    }
}

fn is_on_github(repo: &str) -> bool {
    repo.to_lowercase().split(['/', '@', ':']).any(|part| part == "github.com")
}

fn start(agent: &NewAgent) -> String {
    let name =
        format!("# yaml-language-server: $schema=../../{AGENT_SCHEMA}\nname: {}\n", scalar(&agent.name));
    name + &line("description", &agent.description) + &line("runtime", &agent.runtime)
}

fn line(key: &str, value: &Option<String>) -> String {
    value.as_ref().map(|value| format!("{key}: {}\n", scalar(value))).unwrap_or_default()
}

/// `text` as a YAML value that loads as just that.
fn scalar(text: &str) -> String {
    let text = text.replace("${", "$${");
    let is_plain = !text.contains('\n')
        && parse_yaml::<serde_json::Value>(&format!("key: {text}")).is_ok_and(|read| read["key"] == text);
    if is_plain { text } else { serde_json::Value::from(text).to_string() }
}
