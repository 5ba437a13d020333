//! A message is a job, and each channel and each thread is a conversation of its own.

use serde_json::json;

use super::room::Room;
use crate::support::*;

on_both!(
    a_channel_and_a_thread_each_have_their_session,
    a_message_is_one_job_however_often_it_comes,
    a_reset_or_a_long_silence_begins_a_new_session,
    a_message_can_begin_a_thread,
    stop_cancels_this_conversations_jobs_and_no_others,
    herdctls_conversations_go_on,
    a_rerun_answers_in_the_chat,
    a_thread_under_any_other_message_needs_a_mention,
);

fn a_channel_and_a_thread_each_have_their_session(mut room: Room) {
    let _supervisor = room.agent(json!({}), "").start();
    let (channel, other, thread) = (room.channel(0), room.channel(1), room.thread(0));
    room.world.trigger("a", "SAY: by hand", &[]);
    assert_eq!(room.exchange(&channel, "SAY: {turns}"), "1");
    assert_eq!(room.exchange(&channel, "SAY: {turns}"), "2");
    assert_eq!(room.exchange(&thread, "SAY: {turns}"), "1");
    assert_has(room.last_request(), "a topic");

    // No mention is needed once the agent is in the thread, under its own answer, or in an `auto` channel.
    let under_answer = room.open_thread(&channel, &room.post_with("2").id);
    for (place, count, turns) in [(&thread, 2, "2"), (&under_answer, 1, "1"), (&other, 1, "1")] {
        room.say(&room.user(1), place, "SAY: {turns}");
        assert_eq!(room.answer(place, count), turns);
    }
    room.say(&room.user(1), &channel, "not for the bot");
    room.say(&room.user(1), &room.thread(0), "nor this");
    room.settle();

    let jobs = room.world.jobs();
    assert_eq!(jobs.len(), 7);
    assert_eq!(json!([jobs[1]["triggerType"], jobs[1]["prompt"]]), json!([room.service, "SAY: {turns}"]));
    assert_eq!(room.world.trigger("a", "SAY: {turns}", &[])["summary"], "2");
}

fn a_thread_under_any_other_message_needs_a_mention(mut room: Room) {
    let bot = json!({"allowed_users": [room.user(0)]});
    let (_supervisor, channel) = (
        room.agent(bot, "approvals: ask\npermission_mode: default\nallowed_tools: []").start(),
        room.channel(0),
    );
    let mut roots = vec![room.say(&room.user(1), &channel, &room.mention()), room.ask(&channel, "!help")];
    room.ask(&channel, "RUN: touch file");
    roots.extend(["This is the agent", "Working…", "asks to call"].map(|words| room.post_with(words).id));
    for root in roots {
        room.say(&room.user(0), &room.open_thread(&channel, &root), "is this safe?");
    }
    room.settle();
    assert_eq!(room.prompts(), ["RUN: touch file"]);
}

fn a_message_is_one_job_however_often_it_comes(mut room: Room) {
    let supervisor = room.agent(json!({}), "").start();
    let message = room.ask(&room.channel(0), "SAY: once");
    room.redeliver(&message);
    room.answer(&room.channel(0), 1);
    room.world.json(&["stop"]);
    supervisor.wait();
    room.world.json(&["prune", "--keep=1ms"]);

    let _supervisor = room.start();
    room.redeliver(&message);
    room.settle();
    assert_eq!((room.world.jobs().len(), room.said(&room.channel(0))), (0, vec!["once".into()]));
}

fn a_reset_or_a_long_silence_begins_a_new_session(mut room: Room) {
    room.world.write("faults/clock", "2027-01-01T12:00Z");
    let _supervisor = room.agent(json!({"session_expiry_hours": 2}), "").start();
    let (channel, thread) = (room.channel(0), room.thread(0));
    assert_has(room.exchange(&channel, "!status"), "no session yet");
    room.exchange(&channel, "SAY: the first secret");
    assert_has(room.exchange(&channel, "!STATUS"), text(&room.world.jobs()[0]["sessionId"]));
    assert_has(room.exchange(&channel, "!reset"), "is reset");
    assert_eq!(room.exchange(&channel, "SAY: {turns}"), "1");
    assert_lacks(room.last_request(), "the first secret");
    assert_eq!(room.exchange(&thread, "SAY: {turns}"), "1");

    room.world.write("faults/clock", "2027-01-01T13:30Z");
    assert_eq!(room.exchange(&channel, "SAY: {turns}"), "2");
    room.world.write("faults/clock", "2027-01-01T16:00Z");
    assert_eq!([&channel, &thread].map(|place| room.exchange(place, "SAY: {turns}")), ["1", "2"]);
    assert_eq!(room.exchange(&channel, "!resetting is a prompt\nSAY: {turns}"), "2");
}

fn a_message_can_begin_a_thread(mut room: Room) {
    let _supervisor = room.agent(json!({"reply_in_thread": true}), "").start();
    let threads = ["SAY: one {turns}", "SAY: two {turns}"]
        .map(|text| Place { thread: Some(room.ask(&room.channel(0), text)), ..room.channel(0) });
    assert_eq!(threads.each_ref().map(|thread| room.answer(thread, 1)), ["one 1", "two 1"]);
    room.say(&room.user(1), &threads[0], "SAY: {turns}");
    assert_eq!(room.answer(&threads[0], 2), "2");
    assert_eq!(room.said(&room.channel(0)), [""; 0]);
    assert_has(room.exchange(&room.channel(0), "`!stop`"), "Send the command in the thread");
}

fn stop_cancels_this_conversations_jobs_and_no_others(mut room: Room) {
    let _supervisor = room.agent(json!({}), "instances: {max_concurrent: 3}").start();
    let (thread, other) = (room.thread(0), room.thread(0));
    for (place, text) in [(&thread, HANG), (&thread, "SAY: never"), (&other, HOLD)] {
        room.ask(place, text);
    }
    let jobs = until("all are queued", || Some(room.world.jobs()).filter(|jobs| jobs.len() == 3));
    for job in [0, 2] {
        room.world.began(text(&jobs[job]["id"]));
    }
    assert_has(room.exchange(&thread, "!status"), "Queued: 1.");

    room.say(&room.user(1), &thread, "!stop now");
    room.answer(&thread, 4);
    let why = format!("The job was cancelled: stopped by {}:{}", room.service, room.user(1));
    assert_eq!(room.said(&thread).iter().filter(|said| **said == why).count(), 2, "{:?}", room.said(&thread));
    room.world.release();
    assert_eq!(room.answer(&other, 1), "ok");
    room.world.assert_nothing_left();
}

fn herdctls_conversations_go_on(mut room: Room) {
    let session = room.agent(json!({}), "").world.trigger("a", "SAY: under herdctl", &[])["sessionId"].take();
    // Only the transcript stays.
    std::fs::remove_dir_all(room.world.path(".herdctl")).unwrap();
    let (now, [first, second]) = (jiff::Timestamp::now(), [0, 1].map(|n| room.channel(n)));
    let entry = |minutes| json!({"sessionId": session, "lastMessageAt": now - jiff::SignedDuration::from_mins(minutes)});
    let file = json!({"version": 3, "agentName": "a", "channels": {&first.channel: entry(5), &second.channel: entry(9)}});
    room.world.write(&format!(".herdctl/{}-sessions/a.yaml", room.service), file.to_string());

    let supervisor = room.start();
    assert_eq!([&first, &second].map(|place| room.exchange(place, "SAY: {turns}")), ["2", "1"]);
    room.exchange(&first, "!reset");
    room.world.json(&["stop"]);
    supervisor.wait();
    let _supervisor = room.start();
    assert_eq!(room.exchange(&first, "SAY: {turns}"), "1");
}

#[test]
fn herdctls_conversation_in_a_thread_on_discord_goes_on() {
    let mut room = Room::discord();
    let session = room.agent(json!({}), "").world.trigger("a", "SAY: under herdctl", &[])["sessionId"].take();
    std::fs::remove_dir_all(room.world.path(".herdctl")).unwrap();
    let (thread, now) = (room.thread(0), jiff::Timestamp::now());
    let channels = json!({"1": "damaged", thread.thread.as_ref().unwrap(): {"sessionId": session, "lastMessageAt": now}});
    room.world.write(".herdctl/discord-sessions/a.yaml", json!({"channels": channels}).to_string());
    let _supervisor = room.start();
    assert_eq!(room.exchange(&thread, "SAY: {turns}"), "2");
}

fn a_rerun_answers_in_the_chat(mut room: Room) {
    let _supervisor = room.agent(json!({}), "").start();
    let thread = room.thread(0);
    assert_eq!(room.exchange(&thread, "SAY: {turns}"), "1");
    room.world.json(&["rerun", text(&room.world.jobs()[0]["id"])]);
    assert_eq!(room.answer(&thread, 2), "2");
}

#[test]
fn discords_slash_commands_keep_to_the_lists() {
    let (mut room, discord) = Room::with_discord();
    let (member, stranger, channel) = (room.user(0), room.user(1), room.channel(0));
    let _supervisor = room.agent(json!({"allowed_users": [member]}), "").start();
    until("the commands are registered", || discord.commands().contains(&"reset".into()).then_some(()));
    room.say(&member, &channel, &format!("{} SAY: by role", discord.role_mention()));
    assert_eq!(room.answer(&channel, 1), "by role");

    discord.slash(&stranger, &channel, "reset");
    assert_eq!(until("it is refused", || room.private_replies().pop()).0, stranger);
    assert_eq!(room.exchange(&channel, "SAY: {turns}"), "2");
    discord.slash(&member, &channel, "new");
    assert_has(room.answer(&channel, 3), "is reset");
    assert_eq!(room.exchange(&channel, "SAY: {turns}"), "1");
}

#[test]
fn a_guilds_default_mode_opens_all_its_channels_and_the_bot_shows_that_it_types() {
    let (mut room, discord) = Room::with_discord();
    let bot = json!({
        "guilds": [{"id": GUILD, "default_channel_mode": "auto"}],
        "command_registration": {"scope": "guild", "guild_id": GUILD},
        "presence": {"activity_type": "watching", "activity_message": "the logs"},
    });
    room.world.agent("a", &format!("chat: {}", json!({"discord": bot})));
    let _supervisor = room.start();
    room.say(&room.user(0), &room.channel(3), &format!("{HOLD}\nSAY: unlisted"));
    until("it types", || (discord.typing() > 0).then_some(()));
    room.world.release();
    assert_eq!(room.answer(&room.channel(3), 1), "unlisted");
    until("the commands are registered", || discord.commands().pop());
}
