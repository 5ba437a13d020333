//! What the commands print, and how they exit.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn reading_works_from_a_subfolder_and_creates_nothing() {
    let mut world = World::new();
    world.agent("a", "");
    for command in [
        &["status"][..],
        &["status", "--tree"],
        &["jobs"],
        &["logs"],
        &["config", "validate"],
        &["config", "show"],
    ] {
        Running::new(world.command(command).current_dir(world.path("work"))).wait().succeeds();
    }
    assert_eq!(world.json(&["jobs"]), json!({"jobs": [], "total": 0, "limit": 20}));
    assert!(!world.path(".herdctl").exists());
}

#[test]
fn mistakes_have_codes_and_exit_statuses() {
    let mut world = World::new();
    world.agent("a", "");
    for (command, code) in [
        (&["trigger", "b"][..], "AGENT_NOT_FOUND"),
        (&["jobs", "-a", "b"], "AGENT_NOT_FOUND"),
        (&["trigger", "a", "-S", "x"], "SCHEDULE_NOT_FOUND"),
        (&["trigger", "a", "-p", " "], "INVALID_PROMPT"),
        (&["trigger", "a", "--detach"], "NOT_RUNNING"),
        (&["job", "%"], "JOB_NOT_FOUND"),
        (&["status", "-c", "absent.yaml"], "CONFIG_NOT_FOUND"),
    ] {
        assert_has(world.refusal(command), code);
    }
    let huge = std::fs::File::open(world.write("huge", "x".repeat((4 << 20) + 1))).unwrap();
    assert_has(Running::new(world.command(&["trigger", "a", "-p", "-"]).stdin(huge)).wait().stderr, "4 MiB");
    assert_eq!(world.run(&["jobs", "--status", "happy"]).code, Some(2));
    world.agent("a", "runtme: cli");
    let error = world.run(&["config", "validate", "--json"]).last()["error"].take();
    assert_eq!((text(&error["code"]), &error["problems"][0]["line"]), ("INVALID_CONFIG", &json!(2)));
}

#[test]
fn the_prompt_is_the_flag_then_the_schedule_then_the_default() {
    let mut world = World::new();
    world
        .agent("a", "default_prompt: default\nschedules: {named: {type: webhook, prompt: scheduled}}")
        .agent("bare", "");
    let cases: [(&[&str], _); 4] = [
        (&["a", "-S", "named", "-p", "flag"], "flag"),
        (&["a", "-S", "named"], "scheduled"),
        (&["a"], "default"),
        (&["bare"], "Execute your configured task"),
    ];
    for (args, prompt) in cases {
        assert_eq!(world.json(&[&["trigger"], args].concat())["job"]["prompt"], prompt);
    }
    let listed = world.json(&["jobs", "-a", "a", "-S", "completed", "-l", "1"]);
    assert_eq!((&listed["total"], text(&listed["jobs"][0]["prompt"])), (&json!(3), "default"));
    let id = text(&listed["jobs"][0]["id"]);
    assert_eq!(world.job(&id[id.len() - 6..]), listed["jobs"][0]);
    assert_has(world.refusal(&["job", "job-"]), "AMBIGUOUS_JOB");
}

#[test]
fn agents_cannot_steer_the_terminal() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    let output = world
        .run(&[
            "trigger",
            "a",
            "-p",
            "RUN: printf 'a\\033]0;title\\007b\\302\\233c\\rd'\nSAY: \x1b[2Jred {output}",
        ])
        .succeeds();
    assert_has(&output.stdout, "red ab");
    let id = text(&world.jobs()[0]["id"]).to_owned();
    let commands: [&[&str]; 5] =
        [&["jobs"], &["job", &id, "-L"], &["logs"], &["status", "a"], &["logs", "--json"]];
    for printed in commands
        .map(|command| world.run(command).succeeds().stdout)
        .into_iter()
        .chain([output.stdout, supervisor.stderr()])
    {
        assert!(printed.chars().all(|c| c == '\n' || !c.is_control()), "{printed:?}");
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_abandons_no_job() {
    let mut world = World::new();
    world.agent("a", "");
    for command in [&["trigger", "a"][..], &["jobs"], &["logs", "-f"], &["config", "show"]] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = world.command(command).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    }
    assert_ended(&world.jobs()[0], "completed", "success");
}

#[test]
fn logs_follow_new_jobs() {
    let mut world = World::new();
    world.agent("a", "").agent("b", "");
    let follower = world.spawn(&["logs", "a", "-f", "--json"]);
    for (agent, word) in [("a", "one"), ("b", "other"), ("a", "two")] {
        world.trigger(agent, &format!("SAY: {word}"), &[]);
    }
    until("it has caught up", || {
        (follower.stdout().matches(r#""subtype":"end""#).count() == 2).then_some(())
    });
    follower.signal(Signal::INT);
    let lines = follower.wait().succeeds().lines();
    let said: Vec<_> = lines
        .iter()
        .filter(|line| line["data"]["outputType"] == "assistant")
        .map(|line| text(&line["message"]))
        .collect();
    assert_eq!(said, ["one", "two"]);
    assert_eq!(world.run(&["logs", "-n", "2", "--json"]).lines(), lines[lines.len() - 2..]);
}

#[test]
fn the_supervisor_can_log_json() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").spawn(&["start", "--log-format", "json"]);
    until("it is up", || supervisor.stderr().contains("supervising").then_some(()));
    let job = world.trigger("a", "STATUS: 400", &[]);
    let lines: Vec<serde_json::Value> =
        supervisor.stderr().lines().map(|line| line.parse().unwrap()).collect();
    assert!(lines.iter().any(|line| line["job"] == job["id"] && line["reason"] == "error"), "{lines:?}");
}

#[test]
fn the_demo_runs_by_itself_and_uses_none_of_the_users_settings() {
    let world = World::new();
    let with_image = if has_docker() { vec!["--image", image()] } else { Vec::new() };
    let output = world.run(&[&["demo"], &with_image[..]].concat()).succeeds();
    assert_has(&output.stdout, "SCRIPTED model");
    assert_has(&output.stdout, "There are 2 things to do today.");
    assert_has(&output.stdout, "verify, attempt 2 of 3");
    assert_has(&output.stdout, "+echo $(($1 + $2))");
    let lines = world.run(&["demo", "--json"]).succeeds().lines();
    assert_has(&lines.last().unwrap()["jobs"], "timeout");
    assert!(world.requests().is_empty() && world.path("home").read_dir().unwrap().next().is_none());
}

#[test]
fn the_manual_names_every_command_and_flag() {
    let (world, manual) = (World::new(), include_str!("../../docs/commands.md"));
    let (mut paths, mut missing) = (vec![Vec::<String>::new()], Vec::new());
    while let Some(path) = paths.pop() {
        let arguments: Vec<_> = path.iter().map(String::as_str).chain(["--help"]).collect();
        let help = world.run(&arguments).succeeds().stdout;
        let commands = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .map_while(|line| line.split_whitespace().next());
        paths.extend(
            commands.filter(|name| *name != "help").map(|name| [&path[..], &[name.to_owned()]].concat()),
        );
        let flags = help
            .lines()
            .filter(|line| line.trim_start().starts_with('-'))
            .filter_map(|line| line.split_whitespace().find(|word| word.starts_with("--")));
        missing.extend(
            flags
                .map(str::to_owned)
                .chain([format!("`{}", path.join(" "))])
                .filter(|name| !manual.contains(name)),
        );
    }
    assert_eq!(missing, [""; 0]);
}

#[test]
fn the_json_keeps_herdctls_names() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "").start();
    let id = world.begin("a", HANG);
    let agent = world.status("a");
    assert_eq!((text(&agent["currentJobId"]), agent["maxConcurrent"].as_u64()), (&*id, Some(1)));
    assert!(text(&world.json(&["cancel", &id])["canceledAt"]).parse::<jiff::Timestamp>().is_ok());
    assert_eq!(world.status("a")["lastJobId"], id);
    world.agent("b", "schedules: {hourly: {type: interval, interval: 1h}}").json(&["reload"]);
    let fleet = until("it has run", || {
        Some(world.json(&["status"])["fleet"].take()).filter(|fleet| fleet["scheduler"]["triggerCount"] == 1)
    });
    assert_eq!((&fleet["initializedAt"], fleet.get("stoppedAt")), (&fleet["startedAt"], Some(&json!(null))));
    assert_has(
        &world.json(&["sessions"])["sessions"][0]["resumeCommand"],
        text(&world.job(&id)["sessionId"]).get(..8).unwrap(),
    );
}

#[test]
fn a_follower_outlasts_the_pruning_of_its_last_job() {
    let mut world = World::new();
    world.agent("a", "").trigger("a", "SAY: the first", &[]);
    let follower = world.spawn(&["logs", "--follow"]);
    until("it follows", || follower.stdout().contains("the first").then_some(()));
    world.json(&["prune", "--keep=0"]);
    world.trigger("a", "SAY: the second", &[]);
    until("it has followed on", || follower.stdout().contains("the second").then_some(()));
}

#[test]
fn the_end_of_a_long_log_is_exact() {
    let mut world = World::new();
    let job = world.agent("a", "").trigger("a", "SAY: hi", &[]);
    let line = |number| json!({"type": "assistant", "content": format!("{number:1000}"), "timestamp": job["finishedAt"]});
    let log: String = (0..6000).map(|number| format!("{}\ntorn\n", line(number))).collect();
    std::fs::write(text(&job["outputFile"]), log).unwrap();
    for count in [0, 3, 5000, 7000] {
        let lines = world.run(&["logs", "--json", &format!("--lines={count}")]).succeeds().lines();
        let numbers: Vec<i32> =
            lines.iter().map(|line| text(&line["message"]).trim().parse().unwrap()).collect();
        assert!(numbers.into_iter().eq((6000 - count).max(0)..6000), "with {count}");
    }
}

#[test]
fn jobs_marks_one_that_completed_without_a_call_that_it_wanted() {
    let mut world = World::new();
    world.agent("a", "denied_tools: ['Bash(touch *)']").trigger("a", "RUN: echo allowed", &[]);
    assert_lacks(world.run(&["jobs"]).stdout, "!");
    world.trigger("a", "RUN: touch denied", &[]);
    assert_eq!(world.run(&["jobs"]).stdout.matches("completed !").count(), 1);
}

#[test]
fn start_warns_of_what_jobs_will_trip_over() {
    let mut world = World::new();
    world.agent("a", "working_directory: absent\nhooks: {on_error: [{type: slack, channel_id: C1}]}");
    let said = world.start().stderr();
    assert_has(&said, "absent does not exist");
    assert_has(&said, "SLACK_BOT_TOKEN is not set");
}

#[test]
fn a_missing_claude_is_an_error_at_the_start_and_heads_the_status() {
    let mut world = World::new();
    world.agent("a", "").variables.remove("DROVER_CLAUDE");
    world.variables.insert("PATH", "/nonexistent".into());
    assert_has(world.run(&["status"]).succeeds().stdout, "a: cannot find the program `claude`");

    let supervisor = world.start();
    let line = until("it has said so", || {
        supervisor.stderr().lines().find(|line| line.contains("ERROR")).map(str::to_owned)
    });
    assert_has(line, "every job of 1 agent on the host will fail: cannot find the program `claude`");
    assert_has(&world.status("a")["obstacle"], "install Claude Code");
    world.write("home/.local/bin/claude", "#!/bin/sh\n");
    assert_eq!(world.status("a")["obstacle"], Value::Null);
}

#[test]
fn another_user_is_told_whose_fleet_it_is() {
    if !rustix::process::geteuid().is_root() {
        return skip("it needs root, to be another user");
    }
    let mut world = World::new();
    let _supervisor = world.agent("a", "").start();
    std::fs::set_permissions(world.path(""), std::fs::Permissions::from_mode(0o755)).unwrap();
    for command in ["status", "jobs", "stop", "trigger a"] {
        let arguments: Vec<_> = command.split(' ').collect();
        let output = Running::new(world.command(&arguments).uid(4320).gid(4320)).wait();
        assert_eq!(output.code, Some(1));
        assert_has(
            output.stderr,
            &format!("private to the user root; run it as that user: `sudo -u root drover {command}`"),
        );
    }
}

#[test]
fn a_missing_log_says_so() {
    let mut world = World::new();
    world.fake_claude("init; result");
    let (_supervisor, address, token) = world.agent("a", "").start_web();
    let job = world.trigger("a", "first", &[]);
    let id = text(&job["id"]);
    std::fs::remove_file(text(&job["outputFile"])).unwrap();

    for command in [&["logs"][..], &["logs", "--job", id], &["job", id, "--logs"]] {
        assert_has(world.refusal(command), &format!("LOG_NOT_FOUND: the log of {id} is missing"));
    }
    let get = |path: String| http(&address, &path, &[&format!("authorization: Bearer {token}")], "");
    assert_eq!(get(format!("GET /api/jobs/{id}/logs")).status, 404);
    assert_has(get(format!("GET /jobs/{id}")).body, "is missing");

    world.trigger("a", "second", &[]);
    let output = world.run(&["logs"]).succeeds();
    assert_has(output.stdout, "completed");
    assert_has(output.stderr, &format!("the log of {id} is missing"));
}

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let mut world = World::new();
    world.agent("a", "");
    for is_set in [false, true] {
        world.variables.extend(is_set.then(|| ("NO_COLOR", "1".to_owned())));
        let Some(terminal) = Terminal::open(&world, "status") else { return };
        assert_eq!(terminal.expect("exit 0").has_styles(), !is_set);
    }
}
