//! A call that is not pre-approved waits for a person.

use serde_json::{Value, json};

use crate::support::*;

const ASKING: &str = "approvals: ask\npermission_mode: default\nallowed_tools: ['Bash(touch free)']";

fn waiting(world: &World) -> Value {
    until("a call waits", || world.json(&["approvals"])["approvals"].get(0).cloned())
}

#[test]
fn an_approved_call_runs_and_a_denied_one_does_not() {
    for sandboxed in [false, true] {
        let Some(mut world) = World::of("sdk", sandboxed) else { continue };
        let hooks = "hooks: {on_approval: [{type: shell, command: 'cat > ../announced'}]}";
        // With no supervisor, the `trigger` takes the answers.
        let prompt = "RUN: touch free\nRUN: touch yes\nRUN: touch no\nSAY: {output}";
        let trigger =
            world.agent("a", &format!("{ASKING}\n{hooks}")).spawn(&["trigger", "a", "--json", "-p", prompt]);
        let first = waiting(&world);
        assert_eq!(
            json!([first["agent"], first["tool"], first["input"]["command"]]),
            json!(["a", "Bash", "touch yes"])
        );
        assert_eq!(
            until("it is announced", || world.read("announced").parse::<Value>().ok())["approval"],
            first
        );
        assert_has(world.run(&["status"]).stdout, "waits for approval");
        assert!(world.path("work/free").exists() && !world.path("work/yes").exists());

        world.json(&["approve", text(&first["id"])]);
        assert_has(world.refusal(&["deny", text(&first["id"])]), "APPROVAL_NOT_FOUND");
        world.json(&["deny", text(&waiting(&world)["id"]), "--reason", "not on a Friday"]);
        let job = trigger.wait().job();
        assert_has(&job["summary"], "not on a Friday");
        assert_eq!(
            (&job["id"], &job["permissionDenials"][0]["input"]["command"]),
            (&first["jobId"], &json!("touch no"))
        );
        assert!(world.path("work/yes").exists() && !world.path("work/no").exists());
    }
}

#[test]
fn silence_is_a_denial_and_the_wait_counts_towards_no_limit() {
    let mut world = World::new();
    let job = world
        .agent("a", &format!("{ASKING}\napproval_timeout: 16s\ntimeout: 15s\nstall_timeout: 10s"))
        .trigger("a", "RUN: touch no\nSAY: {output}", &[]);
    assert_ended(&job, "completed", "success");
    assert_has(&job["summary"], "nobody answered within 16s");
    assert!(!world.path("work/no").exists());
}

#[test]
fn a_cancel_takes_the_question_away() {
    let mut world = World::new();
    let _supervisor = world.agent("a", ASKING).start();
    let id = world.detach("a", "RUN: touch no", &[]);
    waiting(&world);
    world.json(&["cancel", &id]);
    assert_eq!(world.json(&["approvals"]), json!({"approvals": []}));
}

#[test]
fn an_attached_trigger_asks_on_its_terminal() {
    let mut world = World::new();
    world.agent("a", &format!("{ASKING}\ndefault_prompt: \"RUN: touch yes\\nRUN: touch no\""));
    let Some(terminal) = Terminal::open(&world, "trigger a") else { return };
    terminal.expect("touch yes\"}\nAllow this call?").keys(&["y", "Enter"]);
    terminal.expect("touch no\"}\nAllow this call?").keys(&["Enter"]).expect("exit 0");
    assert!(world.path("work/yes").exists() && !world.path("work/no").exists());
}

#[test]
fn an_attached_trigger_asks_for_an_item_that_it_does_not_show_yet() {
    let mut world = World::new();
    let findings = answer(json!({"findings": ["WAIT: 600", "RUN: touch yes"]}));
    world.pipeline(&[]).audit(&format!("type: chat, prompt: {}", json!(findings)), &[FIX]);
    world.agent("fix", &format!("{ASKING}\ninstances: {{max_concurrent: 2}}"));
    let Some(terminal) = Terminal::open(&world, "trigger audit -S nightly") else { return };
    terminal.expect("touch yes\"}\nAllow this call?").keys(&["y", "Enter"]);
    until("the call has run", || world.path("work/yes").exists().then_some(()));
    world.json(&["cancel", "--run", text(&world.jobs()[0]["id"])]);
    terminal.expect("exit 1");
}
