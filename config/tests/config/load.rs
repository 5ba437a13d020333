//! Loading whole fleets from files.

use drover_config::Loaded;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn layers_merge_before_defaults_are_filled_in() {
    let agents = Folder::with(&[
        ("herdctl.yml", "docker: {enabled: true, network: none, cpus: 1}\n\
          defaults: {runtime: cli, model: root, allowed_tools: [Read], working_directory: shared, docker: {cpus: 2}}\n\
          fleets: [{path: team/fleet.yaml, overrides: {defaults: {max_turns: 7}}}]\n\
          agents: [{path: team/a.yaml, overrides: {name: copy, model: null, workspace: ~/w}}]"),
        ("team/fleet.yaml", "defaults: {max_turns: 3, docker: {pids_limit: 99}}\nagents: [{path: a.yaml}]"),
        ("team/a.yaml", "name: a\nallowed_tools: [Bash]\ndocker: {memory: 4g, volumes: ['../data:/data:ro']}"),
    ])
    .agents();
    let [copy, nested] = &agents.as_array().unwrap()[..] else { panic!("{agents}") };

    let keys = "/qualifiedName /runtime /model /max_turns /allowed_tools /working_directory";
    assert_eq!(picked(copy, keys), json!(["copy", "cli", null, null, ["Bash"], "/home/me/w"]));
    assert_eq!(picked(nested, keys), json!(["team.a", "cli", "root", 7, ["Bash"], "@/shared"]));
    let keys = "/enabled /network /cpus /memory /pids_limit /volumes";
    assert_eq!(picked(&nested["docker"], keys), json!([true, "none", 2.0, "4g", 99, ["@/data:/data:ro"]]));
}

#[test]
fn variables_work_in_any_value() {
    let folder = agent(
        "name: ${NAME}\nmax_turns: ${TURNS:-4}\ndocker:\n  enabled: ${ON}\ndescription: ${SET}, $${KEPT}",
    );
    folder.write(".env", "\u{feff}NAME=bot\r\nON=true\r\nSET=by the file\r\n");
    let agent = &folder.agents()[0];
    let found = json!([agent["name"], agent["max_turns"], agent["docker"]["enabled"], agent["description"]]);
    assert_eq!(found, json!(["bot", 4, true, "by the process, ${KEPT}"]));
}

#[test]
fn a_file_loads_the_same_however_it_is_saved() {
    let clean = "name: a\nmax_turns: 5\nsystem_prompt: |\n  één\n  twee\ndocker:\n  memory: 512m\n  user: '1000'\n\
                 schedules:\n  one: {type: interval, interval: 5m}\n  two: {type: interval, interval: 5m, prompt: x}\n";
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let variants = [
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(clean, u16::to_le_bytes),
        windows.into(),
        format!("---\n{clean}hooks:\nmcp_servers:\nallowed_tools:\nsession: {{}}\n---\n").into(),
        clean
            .replace("512m", "512MB")
            .replace(": 5\n", ": \"5\"\n")
            .replace("'1000'", "1000")
            .replace("5m", "5 minutes")
            .into(),
        clean
            .replace("one: ", "one: &tick ")
            .replace("{type: interval, interval: 5m, ", "{<<: *tick, ")
            .into(),
        format!(
            "x-limits: &limits {{memory: 512m, user: 5}}\n{}",
            clean.replace("memory: 512m", "<<: [*limits]")
        )
        .into(),
    ];
    for (index, variant) in variants.iter().enumerate() {
        assert_eq!(agent(variant).agents(), agent(clean).agents(), "variant {index}");
    }
}

#[test]
fn an_empty_section_does_not_switch_the_sandbox_off() {
    let folder = agent("name: a\ndocker:\n");
    folder.write("herdctl.yaml", format!("defaults: {{docker: {{enabled: true}}}}\n{ONE_AGENT}"));
    assert_eq!(folder.agents()[0]["docker"]["enabled"], true);
}

#[test]
fn every_mistake_is_reported_at_once_with_its_line_and_its_fix() {
    let lines = [
        ("name: a", ""),
        ("runtime: cli", ""),
        ("approvals: ask", "runtime: sdk"),
        ("permission_mode: delegate", "acceptEdits"),
        ("max_turns: 0", "1 or more"),
        ("timeout: 30", "`30s`"),
        ("model: ${UNSET}", ".env"),
        ("runtime: sdk", "keep one"),
        ("allowed_tools: Bash", "[one, two]"),
        ("schedules:", ""),
        ("  daily:", ""),
        ("    type: cron", ""),
        ("    cron: 61 25 * * *", "five fields"),
        ("    promt: hi", "`prompt`"),
        ("    timezone: Europe/Berlim", "`Europe/Berlin`"),
        ("  never: {type: cron, cron: 0 0 30 2 *}", "five fields"),
        ("  often: {type: interval}", "interval: 1h"),
        ("docker:", ""),
        ("  network: brige", "`bridge`"),
        ("  memory: lots", "`512m`"),
        ("  user: root", "UID:GID"),
        ("  privileged: true", "fleet file"),
        ("  ports: ['80:99999']", "65535"),
        ("  volumes:", ""),
        ("    - ./a:relative", "absolute"),
        ("    - ./a:/b:rx", "source:/target"),
    ];
    let errors = agent(lines.map(|(line, _)| line).join("\n")).errors();
    let mistakes: Vec<_> = (1..).zip(lines).filter(|(_, (_, help))| !help.is_empty()).collect();
    assert_eq!(errors.len(), mistakes.len(), "{errors:#?}");
    for (error, (number, (line, help))) in errors.iter().zip(mistakes) {
        assert_eq!((error.line, error.text.as_deref()), (Some(number), Some(line.trim())));
        assert!(error.file.ends_with("a.yaml") && error.help.contains(help), "{error}");
    }
    assert_eq!(errors[7].key.as_deref(), Some("schedules.daily.cron"));
}

#[test]
fn a_mistake_in_a_layer_is_reported_once_where_it_was_written() {
    let fleet = "defaults: {max_turns: many, name: x}\nagents:\n- path: a.yaml\n- {path: a.yaml, overrides: {name: b, modle: x}}\n- path: gone.yaml";
    let errors = Folder::with(&[("herdctl.yaml", fleet), ("a.yaml", "name: a\nmax_turns: 1")]).errors();
    assert!(errors.iter().all(|error| error.file.ends_with("herdctl.yaml")));
    assert_eq!(errors.iter().filter_map(|error| error.line).collect::<Vec<_>>(), [1, 1, 4, 5]);
}

#[test]
fn a_mistake_in_a_shared_file_is_reported_once() {
    let fleet = "agents: [{path: a.yaml}, {path: a.yaml, overrides: {name: b}}, {path: a.yaml, overrides: {name: c}}]";
    for agent in
        ["name: a\nmax_turns: many", "name: a\nmodel: ${UNSET}", "name: a\nname: a", "name: a\n\tx: y"]
    {
        let errors = Folder::with(&[("herdctl.yaml", fleet), ("a.yaml", agent)]).errors();
        assert_eq!(errors.iter().map(|error| error.line).collect::<Vec<_>>(), [Some(2)], "{agent}");
    }
}

#[test]
fn the_shape_of_the_fleet_is_checked() {
    let with = |fleet| {
        Folder::with(&[
            ("herdctl.yaml", fleet),
            ("a.yaml", "name: a"),
            ("s/f.yaml", ""),
            ("s/g.yaml", "fleets: [{path: ../herdctl.yaml}]"),
        ])
    };
    with("agents: [{path: a.yaml}, {path: ./a.yaml}]").is_refused_with("duplicate agent name `a`");
    with("fleets: [{path: s/g.yaml}]").is_refused_with("cycle");
    with("fleets: [{path: s/f.yaml}, {path: s/g.yaml}]").is_refused_with("duplicate sub-fleet name `s`");
    with("agents: [{path: a.yaml, overrides: {name: ../up}}]").is_refused_with("cannot be used as a name");
    with("agents:\n\t- path: a.yaml").is_refused_with("cannot read the YAML");
    with("docker: {enabled: true, volumes: ['/etc:/x']}\nagents: [{path: a.yaml}]")
        .is_refused_with("the host's /etc");
    with("limits: {memory: 1g}\ndocker: {enabled: true}\nagents: [{path: a.yaml}]")
        .is_refused_with("`limits.memory` is 1g");
    assert_eq!(with("").agents(), json!([]));
}

#[test]
fn limits_are_named() {
    agent("#".repeat((1 << 20) + 1)).is_refused_with("1 MiB");
    agent(format!("x-a: &a {}\nx-b: [{}]", "x".repeat(50_000), "*a,".repeat(4000))).is_refused_with("16 MiB");
    agent(format!("name: {}", "[".repeat(500_000))).is_refused_with("nested");
    let crowd = agent("name: a");
    crowd.write("herdctl.yaml", format!("agents:\n{}", "- path: a.yaml\n".repeat(20_001)));
    crowd.is_refused_with("20,000");

    let nested = Folder::with(&[
        ("herdctl.yaml", "fleets: [{path: 1.yaml, name: f}]"),
        ("16.yaml", ""),
        ("17.yaml", ""),
    ]);
    let link = |depth: u32| {
        nested.write(&format!("{depth}.yaml"), format!("fleets: [{{path: {}.yaml, name: f}}]", depth + 1))
    };
    (1..16).for_each(link);
    assert!(nested.load().is_ok());
    link(16);
    nested.is_refused_with("limit of 16");
}

#[test]
fn a_key_that_does_nothing_warns_once() {
    let fleet = "defaults: {work_source: {type: github}}\nagents: [{path: a.yaml}, {path: a.yaml, overrides: {name: b}}]";
    let agent = "name: a\nrepo: x/y\nchat: {slack: {bot_token_env: BOT}}";
    let Loaded { fleet, warnings, .. } =
        Folder::with(&[("herdctl.yaml", fleet), ("a.yaml", agent)]).load().unwrap();
    let keys: Vec<_> =
        warnings.listed.iter().filter_map(|warning| warning.message.split('`').nth(1)).collect();
    assert_eq!(keys, ["repo", "chat", "work_source"]);
    assert!(fleet.private_variables.contains("BOT"));
}

#[test]
fn secrets_are_masked_when_shown_and_in_errors() {
    let folder = agent(
        "name: a\ndefault_prompt: use ${MY_TOKEN}\nmcp_servers: {s: {url: 'https://u:password1@example.com', headers: {X-Api-Key: abc}}, t: {command: x, args: [--token, in-a-flag]}}",
    );
    folder.write(".env", "MY_TOKEN=hunter22");
    let shown = folder.agents().to_string();
    assert!(
        ["hunter22", "password1", "abc", "in-a-flag"].iter().all(|secret| !shown.contains(secret)),
        "{shown}"
    );
    folder.write("a.yaml", "name: a\ntimeout: ${MY_TOKEN}");
    folder.is_refused_with("`[redacted]` is not a duration");
}

fn picked(value: &Value, pointers: &str) -> Value {
    pointers.split(' ').map(|at| json!(value.pointer(at))).collect()
}

#[test]
fn the_defaults_are_those_of_the_manual() {
    let fleet = agent("name: a").load().unwrap().fleet.to_json();
    let keys = "/timeout /stall_timeout /approval_timeout /docker/network /docker/keep /docker/idle_timeout /docker/max_containers /docker/memory";
    assert_eq!(
        picked(&fleet["agents"][0], keys),
        json!(["2h", "15m", "1h", "bridge", "failed", "10m", 5, "2g"])
    );
    let keys = "/limits/max_jobs /limits/queue /restart/max /restart/within /web/host /web/port /webhooks/host /webhooks/port";
    assert_eq!(
        picked(&fleet["fleet"], keys),
        json!([16, 10000, 5, "1m", "127.0.0.1", 3232, "127.0.0.1", 8081])
    );
}

#[test]
fn older_spellings_mean_the_same() {
    let old = "docker: {base_image: x}\nworking_directory: {root: w}\nsession: {max_turns: 4}\nschedules: {s: {type: cron, expression: '@daily'}}";
    let new = "docker: {image: x}\nworking_directory: w\nmax_turns: 4\nschedules: {s: {type: cron, cron: '@daily'}}";
    assert_eq!(agent(format!("name: a\n{old}")).agents(), agent(format!("name: a\n{new}")).agents());
}

#[test]
fn limits_that_cannot_work_are_refused() {
    for (keys, message) in [
        ("memory: 64m", "cannot run"),
        ("pids_limit: 8", "cannot run"),
        ("cpus: 1, cpu_quota: 50000", "beside"),
        ("network: none, ports: ['80:80']", "cannot be published"),
    ] {
        agent(format!("name: a\ndocker: {{enabled: true, {keys}}}")).is_refused_with(message);
    }
}

#[test]
fn a_key_that_cannot_take_effect_gets_a_warning() {
    for (keys, message) in [
        ("docker: {egress: []}", "runs on the host"),
        ("allowed_tools: [Read, mcp__a, bash]", "`bash` names no tool"),
        ("schedules: {s: {type: webhook}}", "nothing listens"),
        ("hooks: {on_error: [{type: shell, command: x, when: metadata.n > 1}]}", "names nothing"),
        ("hooks: {on_error: [{type: shell, command: x, when: metdata.n}]}", "names nothing"),
        ("mcp_servers: {m: {url: 'https://example.com', args: [x]}}", "`args` has no effect"),
        ("mcp_servers: {m: {command: x, headers: {a: b}}}", "`headers` has no effect"),
        ("schedules: {s: {type: chat, gate: x}}", "a chat schedule is not run by the clock"),
        ("hooks: {on_error: [{type: shell, command: x, on_events: [completed]}]}", "can never run"),
        ("hooks: {on_approval: [{type: shell, command: x}]}", "never run with `approvals: deny`"),
        ("hooks: {on_error: [{type: shell, command: x, timeout: 30}]}", "in milliseconds"),
    ] {
        let warnings = agent(format!("name: a\n{keys}")).load().unwrap().warnings.listed;
        assert!(matches!(&warnings[..], [only] if only.message.contains(message)), "{warnings:#?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_value_loads_or_is_explained(
        key in prop::sample::select(vec!["timeout", "docker", "docker: {memory", "docker: {ports", "schedules: {s: {type: cron, cron", "plugins", "hooks"]),
        value in r#"[-0-9a-zé*/,:@#&!${}\[\] .'"~L]{0,14}"#,
    ) {
        if let Err(problems) = agent(format!("name: a\n{key}: {value}{}", "}".repeat(key.matches('{').count()))).load() {
            prop_assert!(problems.errors().next().is_some_and(|error| !error.help.is_empty()));
        }
    }
}
