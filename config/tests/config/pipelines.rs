//! `output_schema`, `retry` and `then`.

use serde_json::json;

use crate::support::*;

const SCHEMA: &str = "output_schema: {type: object, properties: {findings: {type: array}}}";

fn then(stages: &str) -> String {
    format!("schedules: {{nightly: {{type: cron, cron: '0 2 * * *', then: [{stages}]}}}}")
}

#[test]
fn a_schema_is_the_same_in_place_and_in_a_file_however_that_is_saved() {
    let schema = json!({"type": "object", "properties": {"größe": {"enum": [1.5, null], "default": null}}});
    let mut dated = schema.clone();
    dated["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    let text = format!("{dated:#}").replace("  ", "\t");
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let loaded = |folder: &Folder| folder.load().unwrap().fleet.agents["a"].output_schema.clone().unwrap();
    assert_eq!(*loaded(&agent(format!("name: a\noutput_schema: {dated}"))).json(), schema);
    for (name, content) in [
        ("out.json", format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes()),
        ("OUT.JSON", utf16),
        ("out.yaml", "type: object\nproperties:\n  größe: {enum: [1.5, null], default: ~}".into()),
    ] {
        let folder = agent(format!("name: a\noutput_schema: schemas/{name}"));
        folder.write(&format!("schemas/{name}"), content);
        assert_eq!(*loaded(&folder).json(), schema, "{name}");
        assert!(folder.load().unwrap().fleet.files.iter().any(|file| file.ends_with(name)));
    }
}

#[test]
fn a_schema_replaces_the_default_one_and_a_retry_merges_with_it() {
    let agents = Folder::with(&[
        ("herdctl.yaml", format!("defaults: {{{SCHEMA}, retry: {{delay: 5s}}}}\n{ONE_AGENT}")),
        ("a.yaml", "name: a\noutput_schema: {type: object}\nretry: {on: [timeout]}".into()),
    ])
    .agents();
    assert_eq!(agents[0]["output_schema"], json!({"type": "object"}));
    assert_eq!(agents[0]["retry"], json!({"attempts": 3, "delay": "5s", "on": ["timeout"]}));
}

#[test]
fn a_stage_finds_its_agent_in_the_nearest_fleet() {
    let agents = Folder::with(&[
        (
            "herdctl.yaml",
            "agents: [{path: fix.yaml}, {path: tell.yaml}]\nfleets: [{path: team.yaml, name: team}]",
        ),
        ("team.yaml", "agents: [{path: audit.yaml}, {path: fix.yaml}]"),
        ("fix.yaml", "name: fix"),
        ("tell.yaml", "name: tell"),
        ("audit.yaml", &format!("name: audit\n{}", then("{agent: fix}, {agent: tell}, {agent: team.audit}"))),
    ])
    .agents();
    let stages = &agents[2]["schedules"]["nightly"]["then"];
    assert_eq!([0, 1, 2].map(|at| stages[at]["agent"].clone()), ["team.fix", "tell", "team.audit"]);
}

#[test]
fn an_unknown_agent_is_refused_at_its_line() {
    let file =
        "name: fixer\nschedules:\n  n:\n    type: chat\n    then:\n      - agent: fixer\n      - agent: fixr";
    let [error] = &agent(file).errors()[..] else { panic!() };
    assert_eq!((&*error.message, error.line), ("the fleet has no agent `fixr`", Some(7)));
    assert_eq!(error.help, "did you mean `fixer`?");
}

#[test]
fn a_stage_that_the_schema_speaks_against_is_a_warning() {
    let warnings = |keys: &str| {
        let file = format!("name: a\n{SCHEMA}\n{}", then(&format!("{{agent: a, {keys}}}")));
        agent(file).load().unwrap().warnings.listed
    };
    assert_eq!(warnings("for_each: findings, when: findings.0.urgent"), []);
    for (keys, message) in [
        ("when: output.findings", "has no `output`"),
        ("when: findings.lenght", "has no `lenght`"),
        ("when: findings", "even if that list is empty"),
        ("for_each: findings.length", "not a list"),
        ("for_each: findings, prompt: 'Fix {{item}}'", "not a template"),
    ] {
        let [warning] = &warnings(keys)[..] else { panic!("{keys}") };
        assert!(warning.message.contains(message), "{warning:?}");
    }
}

#[test]
fn what_cannot_work_is_refused() {
    let long = format!("output_schema: {{type: object, title: {}}}", "x".repeat(70_000));
    for (keys, message) in [
        ("output_schema: {type: array}", "must describe an object"),
        ("output_schema: {type: object, require: [a]}", "unknown keyword `require`"),
        (
            "output_schema: {type: object, properties: {a: {items: [{nullable: 1}]}}}",
            "at /properties/a/items/0/nullable",
        ),
        ("output_schema: {type: object, properties: {a: {type: text}}}", "is not valid"),
        ("output_schema: {type: object, properties: {a: {$ref: other.json}}}", "is not valid"),
        (r"output_schema: {type: object, properties: {a: {pattern: 'a\-b'}}}", "at /properties/a/pattern"),
        ("output_schema: missing.json", "it does not exist"),
        (&long, "64 KiB"),
        ("retry: 3", "expected a map"),
        ("retry: {attempts: 0}", "not a count"),
        ("retry: {attempts: 101}", "limit of 100"),
        ("retry: {delay: 2d}", "limit of a day"),
        ("retry: {on: [success]}", "`success` is not `transient` or"),
        (&then("{prompt: hi}"), "`agent` is missing"),
        (&then("{agent: a, for_each: findings}"), "which has none"),
        (&then("{agent: a, when: 'findings.length > 0'}"), "not a path"),
        (&then("{agent: a, on_failure: ignore}"), "not a response to a failure"),
    ] {
        agent(format!("name: a\n{keys}")).is_refused_with(message);
    }
}
