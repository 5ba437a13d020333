//! From nothing to a fleet: `init`, the schema, the examples and the docs' YAML.

use std::fs;
use std::path::{Path, PathBuf};

use drover_config::parse_yaml;
use serde_json::{Value, json};

use crate::support::*;

fn files_in(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(folder)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

fn with_example_variables() -> World {
    let mut world = World::new();
    world.variables.extend(
        ["GITHUB_TOKEN", "SLACK_CHANNEL", "ALERT_TOKEN", "WEBHOOK_SECRET", "WEB_TOKEN"]
            .map(|name| (name, "example-value".into())),
    );
    world
}

#[test]
fn init_asks_nothing_without_a_terminal_and_its_fleet_runs() {
    let world = World::new();
    world.run(&["init"]).succeeds();
    assert_ended(&world.trigger("scout", "SAY: hi", &[]), "completed", "success");
    assert_has(world.refusal(&["init", "fleet"]), "--force");
    assert_has(world.refusal(&["init", "agent", "scout"]), "--force");
    assert_has(world.refusal(&["init", "agent", "../up"]), "cannot be used as a name");

    let before = format!("{}# the last word\n", world.read("herdctl.yaml"));
    world.write("herdctl.yaml", &before);
    let description = "yes: \"${HOME}\" # really";
    world.run(&["init", "agent", "7", "--docker", "--runtime=cli", "-d", description]).succeeds();
    assert_eq!(world.read("herdctl.yaml").replace("  - path: agents/7/agent.yaml\n", ""), before);
    let agent = world.json(&["agent", "info", "7"])["agent"].take();
    assert_eq!(
        json!([agent["description"], agent["runtime"], agent["docker"]["enabled"]]),
        json!([description, "cli", true])
    );
    assert_eq!(world.json(&["agent", "list"])["agents"][1], agent);
    assert_eq!(world.json(&["config", "validate"])["warnings"], json!([]));

    for (file, folder) in [("herdctl.yaml", ""), ("agents/7/agent.yaml", "agents/7/")] {
        let content = world.read(file);
        let schema = content.lines().next().unwrap().split_once("$schema=").unwrap().1;
        let schema: Value = world.read(&format!("{folder}{schema}")).parse().unwrap();
        jsonschema::validate(&schema, &parse_yaml::<Value>(&content).unwrap()).unwrap();
    }
}

#[test]
fn init_asks_on_a_terminal_unless_told_not_to() {
    let world = World::new();
    let Some(terminal) = Terminal::open(&world, "init") else { return };
    for (question, answer) in [
        ("fleet's name", "farm"),
        ("agent's name", "no good"),
        ("cannot be used", "ewe"),
        ("should it do", "Count sheep"),
        ("When", "@daily"),
    ] {
        terminal.expect(question).keys(&[answer, "Enter"]);
    }
    terminal.expect("in Docker").keys(&["n"]).expect("exit 0");
    let shown = world.json(&["config", "show"]);
    let agent = &shown["agents"][0];
    assert_eq!(
        json!([
            shown["fleet"]["name"],
            agent["name"],
            agent["default_prompt"],
            agent["schedules"]["regular"]["cron"]
        ]),
        json!(["farm", "ewe", "Count sheep", "@daily"])
    );
    Terminal::open(&world, "init agent ram -y").unwrap().expect("exit 0");

    let terminal = Terminal::open(&world, "init agent dog --template issues").unwrap();
    terminal
        .expect("The repository")
        .keys(&["app", "Enter"])
        .expect("write the repository as")
        .keys(&["team/app", "Enter"]);
    terminal.expect("in Docker").keys(&["y"]).expect("exit 0");
    assert_eq!(world.json(&["config", "show"])["agents"][2]["work_source"]["repo"], "team/app");
}

#[test]
fn the_template_for_issues_loads_and_is_sandboxed() {
    let world = World::new();
    assert_has(world.refusal(&["init", "--template=issues"]), "add `--repo");
    assert!(!world.path("herdctl.yaml").exists());
    world.run(&["init", "--template=issues", "--repo=team/app"]).succeeds();
    world
        .run(&["init", "agent", "other", "--template=issues", "--repo=http://git.invalid/a/b.git"])
        .succeeds();
    assert_eq!(world.json(&["config", "validate"])["warnings"], json!([]));
    let facts = |agent: &Value| {
        let source = &agent["work_source"];
        json!([
            agent["name"],
            source["url"],
            source["repo"],
            source["auth"]["token_env"],
            agent["docker"]["enabled"]
        ])
    };
    let agents = world.json(&["config", "show"])["agents"].take();
    assert_eq!(
        facts(&agents[0]),
        json!(["fixer", "https://api.github.com", "team/app", "GITHUB_TOKEN", true])
    );
    assert_eq!(facts(&agents[1]), json!(["other", "http://git.invalid/api/v1", "a/b", "GITEA_TOKEN", true]));
}

#[test]
fn the_schema_refuses_what_the_loader_does() {
    let schema: Value = World::new().run(&["config", "schema", "agent"]).stdout.parse().unwrap();
    let passes = |keys: &str| {
        jsonschema::is_valid(&schema, &parse_yaml::<Value>(&format!("name: a\n{keys}")).unwrap())
    };
    for keys in [
        "max_turns: '${N}'",
        "runtime: {type: cli}",
        "workspace: x",
        "docker:",
        "x-any: 1",
        "work_source: {type: linear, anything: 1}",
        "work_source: {type: github, repo: a/b, poll: 1m, labels: {ready: go}}",
        "plugins: [a, {path: b}]",
    ] {
        assert!(passes(keys), "{keys}");
    }
    for keys in [
        "modle: x",
        "work_source: {poll: 1m, lables: {}}",
        "max_turns: many",
        "runtime: node",
        "schedules: {s: {promt: x}}",
        "docker: {privileged: true}",
        "hooks: {on_error: [{type: mail}]}",
    ] {
        assert!(!passes(keys), "{keys}");
    }
}

#[test]
fn every_example_loads_without_a_warning_and_fits_the_schema() {
    let world = with_example_variables();
    let schema: Value = world.run(&["config", "schema"]).stdout.parse().unwrap();
    let examples: Vec<_> = files_in("examples").into_iter().filter(|path| path.is_dir()).collect();
    assert_eq!(examples.len(), 6);
    for example in examples {
        assert_eq!(
            world.json(&["config", "validate", "-c", example.to_str().unwrap()])["warnings"],
            json!([])
        );
        for file in files_in(example) {
            jsonschema::validate(&schema, &parse_yaml::<Value>(&fs::read_to_string(file).unwrap()).unwrap())
                .unwrap();
        }
    }
}

#[test]
fn every_yaml_block_in_the_docs_loads() {
    let mut world = with_example_variables();
    world.variables.extend(
        ["SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "DISCORD_BOT_TOKEN"].map(|name| (name, "bot-token".into())),
    );
    let pages = files_in("docs")
        .into_iter()
        .chain(files_in(""))
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    let pages: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let blocks: Vec<_> =
        pages.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(blocks.len() > 5);
    for block in blocks {
        let file: Value = parse_yaml(block).unwrap();
        if file["name"].is_string() {
            world.write("a.yaml", block);
            world.write("other.yaml", "name: other");
            let schedules =
                file["schedules"].as_object().into_iter().flat_map(|schedules| schedules.values());
            let stages = schedules.flat_map(|schedule| schedule["then"].as_array()).flatten();
            let others =
                stages.map(|stage| json!({"path": "other.yaml", "overrides": {"name": stage["agent"]}}));
            let agents: Value = others.chain([json!({"path": "a.yaml"})]).collect();
            world.write("herdctl.yaml", format!("agents: {agents}"));
        } else {
            world.write("herdctl.yaml", block);
            file["agents"]
                .as_array()
                .into_iter()
                .flatten()
                .for_each(|agent| drop(world.write(text(&agent["path"]), "name: a")));
        }
        assert_eq!(world.json(&["config", "validate"])["warnings"], json!([]), "{block}");
    }
}

#[test]
fn the_packaging_names_this_version_and_the_tested_claude() {
    let version = env!("CARGO_PKG_VERSION");
    let chart: Value = parse_yaml(include_str!("../../packaging/helm/drover/Chart.yaml")).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [version; 2]);
    for page in [include_str!("../../README.md"), include_str!("../../docs/install.md")] {
        assert_has(page, &format!("drover_{version}_"));
    }
    let wheel = include_str!("../../packaging/Dockerfile")
        .lines()
        .find_map(|line| line.strip_prefix("ARG CLAUDE_WHEEL="));
    assert_has(
        include_str!("../../scripts/find-claude"),
        &format!("else\n  readonly wheel={} ", wheel.unwrap()),
    );
}

/// A locked network lets that user out.
#[test]
fn a_job_on_a_cluster_cannot_have_the_workers_user() {
    let mut world = World::new();
    world.settings = "cluster: {manager: 'unix:///none', advertise: 192.0.2.1}".into();
    let keys = |uid| format!("docker: {{enabled: true, placement: cluster, user: '{uid}'}}");
    world.agent("a", &keys(drover_worker::WORKER_UID - 1)).json(&["config", "validate"]);
    assert_has(
        world.agent("a", &keys(drover_worker::WORKER_UID)).refusal(&["config", "validate"]),
        "INVALID_CONFIG",
    );
}

#[test]
fn completions_work_in_bash() {
    let world = World::new();
    let script = world.run(&["completions", "bash"]).succeeds().stdout
        + "COMP_WORDS=(drover tri) COMP_CWORD=1; _drover drover tri drover; echo $COMPREPLY";
    assert_eq!(
        std::process::Command::new("bash").arg(world.write("script", script)).output().unwrap().stdout,
        b"trigger\n"
    );
}
