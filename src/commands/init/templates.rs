//! The files that `init` writes.

use drover_config::parse_yaml;

pub(super) const FLEET_SCHEMA: &str = "fleet.schema.json";
pub(super) const AGENT_SCHEMA: &str = "agent.schema.json";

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
    let line = |key: &str, value: &Option<String>| {
        value.as_ref().map(|value| format!("{key}: {}\n", scalar(value))).unwrap_or_default()
    };
    let schedule = |cron: &str| format!("schedules:\n  regular:\n    type: cron\n    cron: \"{cron}\"\n");
    let docker = |enabled: bool| format!("docker:\n  enabled: {enabled}\n");
    let commented = |block: String| block.lines().map(|line| format!("# {line}\n")).collect();
    [
        format!("# yaml-language-server: $schema=../../{AGENT_SCHEMA}\nname: {}\n", scalar(&agent.name)),
        line("description", &agent.description),
        line("runtime", &agent.runtime),
        format!("working_directory: workspace\ndefault_prompt: {}\n", scalar(&agent.prompt)),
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

/// `text` as a YAML value that loads as just that.
fn scalar(text: &str) -> String {
    let text = text.replace("${", "$${");
    let is_plain = !text.contains('\n')
        && parse_yaml::<serde_json::Value>(&format!("key: {text}")).is_ok_and(|read| read["key"] == text);
    if is_plain { text } else { serde_json::Value::from(text).to_string() }
}
