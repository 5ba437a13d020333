//! `output_schema`: a job's answer as checked JSON.

use serde_json::json;

use crate::support::*;

in_all_four!(a_job_gives_an_output_that_fits_or_fails);

const SCHEMA: &str = "output_schema: {type: object, properties: {n: {type: integer}}, required: [n]}";

fn a_job_gives_an_output_that_fits_or_fails(mut world: World) {
    world.agent("a", &format!("{SCHEMA}\ntools: [Bash]"));
    let corrected = format!("{}\n{}", answer(json!({"n": "one"})), answer(json!({"n": 1})));
    let job = world.trigger("a", &corrected, &[]);
    assert_ended(&job, "completed", "success");
    assert_eq!((&job["output"], &job["warnings"]), (&json!({"n": 1}), &json!([])));
    assert_has(world.run(&["job", text(&job["id"])]).stdout, "\"n\": 1");

    // In the same session, whose earlier output must not count.
    let silent = world.trigger("a", "SAY: only words", &[]);
    let stubborn = world.trigger("a", &format!("{}\n", answer(json!({"n": "one"}))).repeat(9), &["--fresh"]);
    for (job, why) in
        [(silent, "gave no output that fits `output_schema`"), (stubborn, "/n: must be integer")]
    {
        assert_ended(&job, "failed", "error");
        assert_has(&job["error"], why);
        assert!(job["output"].is_null() && job["transient"] == false);
    }
}

#[test]
fn the_oldest_claude_gives_an_output_too() {
    let mut world = World::new();
    world.agent("a", SCHEMA).variables.insert("DROVER_CLAUDE", oldest_claude());
    assert_eq!(world.trigger("a", &answer(json!({"n": 1})), &[])["output"], json!({"n": 1}));
}

#[test]
fn claude_takes_a_schema_as_generators_write_it() {
    let mut world = World::new();
    let kids = json!({"type": "array", "items": {"$ref": "#/$defs/Tree"}, "x-order": 1});
    let name = json!({"anyOf": [{"type": "string", "format": "uuid", "pattern": "^[a-z\\-]+$"}, {"type": "null"}], "default": null});
    let tree = json!({"type": "object", "title": "Tree", "properties": {"kids": kids, "name": name}, "required": ["kids"]});
    let schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": {"Tree": tree}, "$ref": "#/$defs/Tree"});
    world.agent("a", "output_schema: tree.json").write("tree.json", schema.to_string());
    let output = json!({"kids": [{"kids": [], "name": "a-b"}], "name": null});
    let corrected = format!("{}\n{}", answer(json!({"kids": [{}]})), answer(output.clone()));
    assert_eq!(world.trigger("a", &corrected, &[])["output"], output);
}

#[test]
fn an_output_that_claude_has_not_checked_is_checked_and_bounded() {
    let mut world = World::new();
    world.agent("a", SCHEMA).fake_claude("init; cat result.json");
    for (output, why) in [
        (json!({"n": "one"}), "is not of type \\\"integer\\\", at /n"),
        (json!({"n": 1, "text": "x".repeat(1 << 20)}), "over the limit of 1 MiB"),
        (json!({"n": 1, "list": vec![0; 30_000]}), "25,000 values"),
    ] {
        let result =
            json!({"type": "result", "subtype": "success", "result": "", "structured_output": output});
        world.write("work/result.json", format!("{result}\n"));
        let job = world.trigger("a", "hi", &[]);
        assert_ended(&job, "failed", "error");
        assert_has(&job["error"], why);
    }
}

#[test]
fn a_deep_output_is_checked_against_a_schema_that_branches_at_each_level() {
    let mut world = World::new();
    world.agent("a", "output_schema: tree.json").fake_claude("init; cat result.json");
    let branch = |op| json!({"properties": {"left": {"$ref": "#"}, "op": {"pattern": op}}});
    for (keyword, first) in [("anyOf", "and"), ("oneOf", "and"), ("allOf", "o")] {
        let schema = json!({"type": "object", keyword: [branch(first), branch("or")]});
        world.write("tree.json", schema.to_string());
        for (leaf, status) in [(json!({"op": "or"}), "completed"), (json!(1), "failed")] {
            let output = (0..60).fold(leaf, |left, _| json!({"left": left, "op": "or"}));
            let result =
                json!({"type": "result", "subtype": "success", "result": "", "structured_output": output});
            world.write("work/result.json", format!("{result}\n"));
            let job = world.trigger("a", "hi", &[]);
            assert_eq!(job["status"], status, "{keyword}");
            if status == "failed" {
                assert_has(&job["error"], "does not fit `output_schema`");
            }
        }
    }
}

#[test]
fn hooks_read_the_output_without_its_secrets() {
    let mut world = World::new();
    let hooks =
        "hooks: {after_run: [{type: shell, command: 'cat >> heard; echo >> heard', when: job.output.n}]}";
    world.agent("a", &format!("{SCHEMA}\n{hooks}"));
    world.trigger("a", &answer(json!({"n": 0})), &["--fresh"]);
    let job = world.trigger("a", &answer(json!({"n": 2, "key": KEY})), &["--fresh"]);
    let payload: serde_json::Value = world.read("work/heard").parse().unwrap();
    assert_eq!(job["output"], json!({"n": 2, "key": "[redacted]"}));
    for key in ["output", "runId", "attempt", "transient"] {
        assert_eq!(payload["job"][key], job[key], "{key}");
    }
}
