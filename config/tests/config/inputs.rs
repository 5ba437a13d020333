//! Ordinary input is read correctly, or the message names the cause.

use drover_config::{Credential, Cron, Fleet, Loaded, SecretKind, Zone};

use crate::support::*;

fn credential(Loaded { fleet, .. }: Loaded) -> Credential {
    Credential::choose(&fleet.agents[0], false, &fleet.environment, None)
}

fn with_dotenv(text: impl AsRef<[u8]>) -> Folder {
    let folder = agent("name: a");
    folder.write(".env", text);
    folder
}

#[test]
fn an_empty_variable_yields_to_dotenv_and_another_value_is_named() {
    let folder = with_dotenv("ANTHROPIC_API_KEY=from-file-1\nSAME=1");
    let loaded = folder.load_with(&[("ANTHROPIC_API_KEY", ""), ("SAME", "1")]).unwrap();
    assert_eq!(loaded.warnings.listed, []);
    assert_eq!(credential(loaded).secret(), Some((SecretKind::ApiKey, "from-file-1")));

    let warnings = folder.load_with(&[("ANTHROPIC_API_KEY", "exported-1")]).unwrap().warnings.to_string();
    assert!(warnings.contains("ANTHROPIC_API_KEY in .env is overridden"), "{warnings}");
    assert!(!warnings.contains("from-file-1") && !warnings.contains("exported-1"));
}

#[test]
fn dotenv_lines_mean_what_they_mean_to_node() {
    let text =
        "COLON: value\nA=\"x\" y\nB=\"z\"\nC='it\\'s'\nD=\"a\" # note\nexport\tE=`b`\nF=\"open\nG=a=b: c";
    let Loaded { fleet: Fleet { environment, .. }, warnings, .. } = with_dotenv(text).load().unwrap();
    let values =
        ["COLON", "A", "B", "C", "D", "E", "F", "G"].map(|name| environment.get(name).unwrap_or("unset"));
    assert_eq!(values, ["value", "\"x\" y", "z", "it\\'s", "a", "b", "\"open", "a=b: c"]);
    assert_eq!(warnings.listed.iter().map(|warning| warning.line).collect::<Vec<_>>(), [Some(7)]);
}

#[test]
fn forms_that_compose_reads_otherwise_are_named() {
    for form in ["${A-x}", "${A:?why}", "${A?why}", "${A:+x}", "${A+x}", "${A:-${SET}}", "${EMPTY:-x}"] {
        let warnings = |keys: String| {
            agent(format!("name: a\n{keys}"))
                .load_with(&[("SET", "1"), ("EMPTY", "")])
                .unwrap()
                .warnings
                .listed
        };
        assert_eq!(warnings(format!("model: '{form}'"))[0].key.as_deref(), Some("model"), "{form}");
        assert_eq!(warnings(format!("model: '${form}'").replace("-${", "-$${")), [], "{form}");
    }
    let for_the_shell = agent("name: a\nhooks: {after_run: [{type: shell, command: 'echo ${x:+y}'}]}");
    assert_eq!(for_the_shell.load().unwrap().warnings.listed, []);
}

#[test]
fn an_mcp_block_may_have_a_description_and_a_directory() {
    let folder = agent("name: a\nmcp_servers: {s: {command: serve, description: Files, cwd: tools}}");
    assert!(folder.agents()[0]["mcp_servers"]["s"]["cwd"].as_str().unwrap().ends_with("@/tools"));
    let remote = agent("name: a\nmcp_servers: {s: {url: 'https://example.com', cwd: tools}}");
    assert!(remote.load().unwrap().warnings.to_string().contains("`cwd` has no effect"));
}

#[test]
fn a_day_field_that_covers_every_day_restricts_nothing() {
    let (friday_noon, utc) = ("2027-01-01T12:00Z".parse().unwrap(), Zone(jiff::tz::TimeZone::UTC));
    let next = |cron| Cron::new(cron).unwrap().after(friday_noon, &utc).unwrap().to_string();
    for weekdays in ["0 9 */1 * 1-5", "0 9 1-31 * 1-5", "0 9 * * 1-5"] {
        assert_eq!(next(weekdays), "2027-01-04T09:00:00Z", "{weekdays}");
    }
    for fifteenth in ["0 9 15 * */1", "0 9 15 * 0-7"] {
        assert_eq!(next(fifteenth), "2027-01-15T09:00:00Z", "{fifteenth}");
    }
    assert_eq!(next("0 9 2 * 1"), "2027-01-02T09:00:00Z");
}

#[test]
fn provider_switches_are_read_as_claude_reads_them() {
    let chosen = |name, value| credential(agent("name: a").load_with(&[(name, value)]).unwrap()).to_string();
    for off in ["False", "no", "off", "0", "2"] {
        assert_eq!(chosen("CLAUDE_CODE_USE_BEDROCK", off), "none found", "{off}");
    }
    for on in ["1", "True", "YES", " on "] {
        assert_eq!(chosen("CLAUDE_CODE_USE_BEDROCK", on), "Amazon Bedrock", "{on}");
    }
    for switch in
        ["CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_ANTHROPIC_AWS", "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"]
    {
        assert_ne!(chosen(switch, "1"), "none found", "{switch}");
    }
    let both = [
        ("CLAUDE_CODE_USE_GATEWAY", "1"),
        ("ANTHROPIC_API_KEY", "key-1"),
        ("ANTHROPIC_AUTH_TOKEN", "token-1"),
    ];
    assert_eq!(credential(agent("name: a").load_with(&both).unwrap()).to_string(), "ANTHROPIC_AUTH_TOKEN");
}

#[test]
fn an_address_that_cannot_work_is_refused() {
    for bad in ["http://127.0.0.1:", "http://127.0.0.1:/v1", "http://:80", "localhost:4000", "http://h:99999"]
    {
        with_dotenv(format!("ANTHROPIC_BASE_URL={bad}")).is_refused_with("ANTHROPIC_BASE_URL");
        agent(format!("name: a\nhooks: {{after_run: [{{type: webhook, url: '{bad}'}}]}}"))
            .is_refused_with("URL");
        let folder = agent("name: a");
        let docker = format!("docker: {{enabled: true, env: {{ANTHROPIC_BASE_URL: '{bad}'}}}}");
        folder.write("herdctl.yaml", format!("{ONE_AGENT}{docker}"));
        folder.is_refused_with("URL");
    }
    assert!(with_dotenv("ANTHROPIC_BASE_URL=http://[::1]:8080/anthropic/").load().is_ok());
}

#[test]
fn a_small_file_cannot_become_a_huge_config() {
    let repeated = agent(format!("name: a\ndescription: '{}'", "${A}".repeat(200_000)));
    repeated.write(".env", format!("A={}", "x".repeat(900_000)));
    repeated.is_refused_with("over the limit");

    let crowd: String =
        (0..5000).map(|n| format!("- {{path: a.yaml, overrides: {{name: a{n}}}}}\n")).collect();
    for default in
        [format!("system_prompt: {}", "x".repeat(500_000)), format!("tools: [{}]", "A,".repeat(100_000))]
    {
        Folder::with(&[
            ("herdctl.yaml", format!("defaults: {{{default}}}\nagents:\n{crowd}")),
            ("a.yaml", "name: a".into()),
        ])
        .is_refused_with("over the limit");
    }
    let unknown: String = (0..90_000).map(|n| format!("k{n}: 1\n")).collect();
    agent(format!("name: a\n{unknown}")).is_refused_with("90000 keys are unknown");
}

#[test]
fn an_odd_dotenv_loads() {
    let fleet = with_dotenv(format!("MY_TOKEN={}", "a".repeat(60_000))).load().unwrap().fleet;
    assert_eq!(fleet.secrets.redact(&"a".repeat(60_000)), "[redacted]");
    assert!(with_dotenv("A=\"x y\n".repeat(130_000)).load().unwrap().warnings.unlisted > 0);
}

#[test]
fn a_value_that_is_unlikely_to_mean_what_it_says_is_a_warning() {
    for (keys, warning) in [
        ("denied_tools: [Bash(rm -rf, x)]", "not closed"),
        ("mcp_servers: {s: {command: npx -y @scope/server}}", "`args`"),
    ] {
        let said = agent(format!("name: a\n{keys}")).load().unwrap().warnings.to_string();
        assert!(said.contains(warning), "{said}");
    }
    let folder = agent("name: a\nmcp_servers: {s: {type: streamable-http, url: 'https://example.com'}}");
    assert_eq!(folder.load().unwrap().warnings.listed, []);
    folder.write("herdctl.yaml", format!("{ONE_AGENT}history: {{keep: 6M}}"));
    let said =
        folder.load_with(&[("ANTHROPIC_BASE_URL", "https://example.com/v1/")]).unwrap().warnings.to_string();
    assert!(said.contains("minutes") && said.contains("/v1"), "{said}");
}
