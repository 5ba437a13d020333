//! What a new session is shown of the messages before it.

use serde_json::json;

use super::room::Room;
use crate::support::*;

on_both!(
    a_new_session_is_shown_the_thread_and_nothing_from_before_a_reset,
    an_agent_is_not_shown_anothers_conversation,
    an_old_conversations_answer_stays_out_after_a_rerun_or_a_prune,
);

fn a_new_session_is_shown_the_thread_and_nothing_from_before_a_reset(mut room: Room) {
    let _supervisor = room.agent(json!({}), "").start();
    let thread = room.thread(0);
    for number in 0..11 {
        room.say(&room.user(1), &thread, &format!("remark {number}."));
    }
    room.upload(&room.user(1), &thread, "", &[("shot.png", "image/png", b"pixels")]);
    room.ask(&thread, &format!("{HOLD}\nSAY: the old answer"));
    room.post_with("Bash: touch");
    for words in ["a topic", "remark 2.", "remark 10.", "shot.png"] {
        assert_has(room.last_request(), words);
    }
    assert_lacks(room.last_request(), "remark 1.");

    room.exchange(&thread, "!reset");
    room.world.release();
    assert_eq!(room.answer(&thread, 2), "the old answer");
    room.exchange(&thread, "!status");
    room.exchange(&thread, "SAY: anew");
    assert_lacks(room.last_request(), "earlier-messages");
}

fn an_agent_is_not_shown_anothers_conversation(mut room: Room) {
    let (open, direct) = (json!({"allowed_users": [room.user(0)]}), room.direct(&room.user(0)));
    let _supervisor = room.agent_in("a", &[0], open.clone(), "").start();
    let places = [direct, room.channel(0), room.thread(0)];
    for place in &places {
        room.exchange(place, "SAY: only for a");
    }
    room.agent_in("a", &[1], json!({}), "").agent_in("b", &[0], open, "").world.json(&["reload"]);
    for place in &places {
        assert_eq!(room.exchange(place, "SAY: {turns}"), "1");
        assert_lacks(room.last_request(), "only for a");
    }
    assert_has(room.last_request(), "a topic");
}

fn an_old_conversations_answer_stays_out_after_a_rerun_or_a_prune(mut room: Room) {
    let _supervisor = room.agent(json!({}), "").start();
    for prunes in [false, true] {
        let thread = room.thread(0);
        room.exchange(&thread, "SAY: the old answer");
        room.exchange(&thread, "!reset");
        room.world.json(&["rerun", text(&room.world.jobs().pop().unwrap()["id"])]);
        assert_eq!(room.answer(&thread, 3), "the old answer");
        if prunes {
            until("all is pruned", || {
                room.world.json(&["prune", "--keep=1ms"]);
                room.world.jobs().is_empty().then_some(())
            });
        }
        room.exchange(&thread, "SAY: anew");
        assert_lacks(room.last_request(), "the old answer");
    }
}

#[test]
fn a_channel_on_discord_shows_the_agents_own_answers_and_no_hook() {
    let mut room = Room::discord();
    room.world.write("faults/clock", "2027-01-01T12:00Z");
    let hooks = format!("hooks: {{after_run: [{}]}}", room.hook(0));
    room.world.agent("b", &hooks);
    let (_supervisor, channel) = (room.agent(json!({}), "").start(), room.channel(0));
    room.exchange(&channel, "SAY: {turns} of yesterday");
    room.world.trigger("b", "SAY: the report of b", &[]);
    let report = until("the hook has posted", || {
        room.posts().into_iter().find(|post| post.body.to_string().contains("the report of b"))
    });

    room.world.write("faults/clock", "2027-01-03T12:00Z");
    assert_eq!(room.exchange(&channel, "SAY: {turns}"), "1");
    let shown = room.last_request();
    assert_has(&shown, "[you at");
    assert_has(&shown, "1 of yesterday");
    assert_lacks(shown, "the report of b");

    room.exchange(&room.open_thread(&channel, &report.id), "SAY: about that");
    assert_has(room.last_request(), "[the bot at");
}

#[test]
fn a_thread_that_is_listed_has_its_own_count() {
    let mut room = Room::discord();
    let thread = room.thread(0);
    let guild = json!({"id": GUILD, "channels": [{"id": thread.thread, "context_messages": 0}]});
    room.world.agent("a", &format!("chat: {}", json!({"discord": {"guilds": [guild]}})));
    let _supervisor = room.start();
    room.exchange(&thread, "SAY: alone");
    assert_lacks(room.last_request(), "a topic");
}

#[test]
fn a_direct_message_without_its_mention_is_shown_with_the_next() {
    let mut room = Room::discord();
    let (user, direct) = (room.user(0), room.direct(&room.user(0)));
    let _supervisor = room.agent(json!({"dm": {"mode": "mention", "allowlist": [user]}}), "").start();
    room.say(&user, &direct, "the stack trace");
    room.exchange(&direct, "see above");
    assert_has(room.last_request(), "the stack trace");
}
