//! Buttons for the calls that wait.

use std::sync::Arc;

use rustix::process::Signal;
use serde_json::json;

use super::room::Room;
use crate::support::*;

on_both!(
    only_an_approver_decides_and_the_job_records_who,
    a_scheduled_job_asks_in_its_hooks_channel,
    a_reload_with_a_mistake_leaves_no_approver,
    the_buttons_go_after_an_expiry_or_a_crash,
    a_call_is_shown_whole_or_cannot_be_approved,
);

in_both_places!(a_click_reaches_the_job_where_it_runs);

const ASKING: &str = "approvals: ask\npermission_mode: default\nallowed_tools: []";

#[track_caller]
fn question(room: &Room) -> Posted {
    until("a call has buttons", || room.posts().into_iter().find(|post| !post.buttons.is_empty()))
}

/// Waits until the buttons are gone, and returns the text.
#[track_caller]
fn verdict(room: &Room, question: &Posted) -> String {
    let is_decided = |post: &Posted| post.id == question.id && post.buttons.is_empty();
    until("the buttons are gone", || room.posts().into_iter().find(is_decided)).text
}

fn only_an_approver_decides_and_the_job_records_who(mut room: Room) {
    let (asker, approver, thread) = (room.user(0), room.user(1), room.thread(0));
    let _supervisor = room.agent(json!({"approvers": [approver]}), ASKING).start();
    room.ask(&thread, "RUN: touch yes\nRUN: touch no\nSAY: done");
    let first = question(&room);
    assert_eq!((&first.place, &first.buttons), (&thread, &vec!["Approve".into(), "Deny".into()]));
    assert_has(&first.text, "command: touch yes");

    room.click(&asker, &first.id, "Approve");
    assert_eq!(
        until("it is refused", || room.private_replies().pop()),
        (asker, "You are not among this agent's approvers.".into())
    );
    assert!(!room.world.path("work/yes").exists());
    room.click(&approver, &first.id, "Approve");
    assert_has(verdict(&room, &first), &format!("Approved by <@{approver}>"));

    let second = question(&room);
    room.click(&approver, &first.id, "Approve");
    assert_has(until("it is too late", || room.private_replies().get(1).cloned()).1, "no longer waits");
    room.click(&approver, &second.id, "Deny");
    assert_has(verdict(&room, &second), "Denied by");
    room.post_with("denied calls of Bash");
    assert!(room.world.path("work/yes").exists() && !room.world.path("work/no").exists());

    let (job, by) = (room.world.jobs().remove(0), format!("{}:{approver}", room.service));
    let record = |n: usize| json!([job["approvals"][n]["decision"], job["approvals"][n]["by"]]);
    assert_eq!([record(0), record(1)], [json!(["approved", by]), json!(["denied", by])]);
    assert_has(room.world.run(&["job", text(&job["id"])]).stdout, &format!("Bash approved by {by}"));
}

fn a_scheduled_job_asks_in_its_hooks_channel(mut room: Room) {
    let hook = room.hook(3);
    let schedule = "schedules: {s: {type: interval, interval: 1h, prompt: 'RUN: touch yes'}}";
    let bot = json!({"approvers": [room.user(1)]});
    let _supervisor = room
        .agent_in("a", &[], bot, &format!("{ASKING}\n{schedule}\nhooks: {{on_approval: [{hook}]}}"))
        .start();
    let asked = question(&room);
    assert_eq!(asked.place, room.channel(3));
    room.click(&room.user(1), &asked.id, "Approve");
    assert_ended(&room.world.ended(text(&room.world.jobs()[0]["id"])), "completed", "success");
    verdict(&room, &asked);
    assert_eq!((room.posts().len(), room.world.path("work/yes").exists()), (1, true));
}

fn a_reload_with_a_mistake_leaves_no_approver(mut room: Room) {
    let approver = room.user(1);
    room.agent(json!({"approvers": [approver]}), ASKING).agent_in("b", &[2], json!({}), "");
    let _supervisor = room.start();
    room.ask(&room.channel(0), "RUN: touch no");
    let asked = question(&room);
    room.agent(json!({"approver": [room.user(2)]}), ASKING).world.json(&["reload"]);
    room.click(&approver, &asked.id, "Approve");
    assert_has(until("it is refused", || room.private_replies().pop()).1, "is off the chat");
}

fn the_buttons_go_after_an_expiry_or_a_crash(mut room: Room) {
    let bot = json!({"approvers": [room.user(1)]});
    let supervisor = room.agent(bot.clone(), &format!("{ASKING}\napproval_timeout: 1s")).start();
    room.ask(&room.channel(0), "RUN: touch late");
    assert_eq!(room.post_with("nobody answered in time").buttons, [""; 0]);

    room.agent(bot, ASKING).world.json(&["reload"]);
    room.ask(&room.channel(0), "RUN: touch by-hand\nRUN: touch crashed");
    let asked = question(&room);
    room.world.json(&["approve", text(&room.world.json(&["approvals"])["approvals"][0]["id"])]);
    assert!(verdict(&room, &asked).ends_with("Approved."));

    let asked = question(&room);
    supervisor.signal(Signal::KILL);
    supervisor.wait();
    let _supervisor = room.start();
    assert_has(verdict(&room, &asked), "no longer waits");
}

fn a_call_is_shown_whole_or_cannot_be_approved(mut room: Room) {
    let bot =
        json!({"approvers": [room.user(1)], "output": {"progress_indicator": false, "tool_results": false}});
    let hook = room.hook(3);
    let _supervisor = room.agent(bot, &format!("{ASKING}\nhooks: {{on_approval: [{hook}]}}")).start();
    for (count, buttons) in [(6000, &["Approve", "Deny"][..]), (40_000, &["Deny"])] {
        let content = format!("``` {} the end", "ж".repeat(count));
        let call = json!({"file_path": room.world.path("work/file"), "content": content});
        let (before, job) = (room.posts().len(), room.world.detach("a", &format!("TOOL: Write {call}"), &[]));
        let asked = question(&room);
        assert_eq!(asked.buttons, buttons);
        let shown: String = room.posts()[before..].iter().map(|post| &*post.text).collect();
        assert_eq!(shown.matches('ж').count() == count && shown.contains("the end"), buttons.len() == 2);
        room.click(&room.user(1), &asked.id, "Deny");
        verdict(&room, &asked);
        room.world.ended(&job);
    }
}

fn a_click_reaches_the_job_where_it_runs(world: World) {
    let mut room = Room::new(world, "slack", Arc::new(Slack::start()));
    let approver = room.user(1);
    let _supervisor = room.agent(json!({"approvers": [approver]}), ASKING).start();
    room.ask(&room.channel(0), "RUN: touch yes\nSAY: done");
    room.click(&approver, &question(&room).id, "Approve");
    assert_eq!(room.answer(&room.channel(0), 2), "done");
    assert!(room.world.path("work/yes").exists());
}
