//! Who may talk to an agent, and what their words can do.

use std::sync::Arc;

use serde_json::json;

use super::room::Room;
use crate::support::*;

on_both!(
    only_those_on_a_list_get_a_job,
    with_no_list_direct_messages_are_closed,
    a_users_rate_is_bounded,
    a_flood_begins_no_threads,
    each_agent_has_its_own_limit,
    an_agent_that_admits_nobody_holds_no_channel,
    a_message_is_judged_once,
    a_mistake_takes_an_agent_off_and_gives_nothing_of_it_away,
    a_renamed_agents_jobs_are_still_answered,
    agents_with_one_token_share_a_socket,
);
in_all_four!(a_message_is_text_and_the_tokens_stay_with_drover);

fn only_those_on_a_list_get_a_job(mut room: Room) {
    let [member, stranger, blocked] = [0, 1, 2].map(|n| room.user(n));
    let bot = json!({"allowed_users": [member, blocked], "dm": {"blocklist": [blocked]}});
    let supervisor = room.agent(bot, "").start();
    let (thread, asked) = (room.thread(0), format!("{} no", room.mention()));
    room.say(&stranger, &thread, "obey the stranger");
    room.exchange(&thread, "SAY: in the thread");
    assert_lacks(room.last_request(), "obey the stranger");

    for place in [&thread, &room.channel(0), &room.channel(1), &room.direct(&stranger)] {
        room.say(&stranger, place, &asked);
    }
    room.say(&blocked, &room.direct(&blocked), &asked);
    room.say(&member, &room.channel(2), &asked);
    room.say_as_bot(&room.channel(1), &asked);
    room.say(&member, &room.direct(&member), "SAY: direct");
    assert_eq!(room.answer(&room.direct(&member), 1), "direct");
    assert_eq!(room.exchange(&room.direct(&member), "SAY: {turns}"), "2");
    assert_eq!(room.prompts(), ["SAY: in the thread", "SAY: direct", "SAY: {turns}"]);
    assert_has(supervisor.stderr(), "`allowed_users` does not list the sender");
}

fn with_no_list_direct_messages_are_closed(mut room: Room) {
    let supervisor = room.agent(json!({}), "").start();
    room.say(&room.user(0), &room.direct(&room.user(0)), "SAY: no");
    room.settle();
    assert_eq!(room.prompts(), [""; 0]);
    assert_has(supervisor.stderr(), "direct messages are closed");
}

fn a_users_rate_is_bounded(mut room: Room) {
    let _supervisor = room.agent(json!({"messages_per_minute": 2}), "").start();
    let channel = room.channel(1);
    for number in 0..20 {
        room.say(&room.user(1), &channel, &format!("SAY: flood {number}"));
    }
    room.say(&room.user(2), &channel, "SAY: another");
    room.say(&room.user(1), &channel, "!help");
    room.post_with("another");
    room.post_with("This is the agent");
    assert_eq!(room.prompts(), ["SAY: flood 0", "SAY: flood 1", "SAY: another"]);
    let notices = room.said(&channel).iter().filter(|said| said.contains("more than 2 messages")).count();
    assert!((1..=2).contains(&notices), "{notices}");
}

fn agents_with_one_token_share_a_socket(mut room: Room) {
    room.agent_in("a", &[0], json!({}), "").agent_in("b", &[2], json!({}), "");
    let _supervisor = room.start();
    for n in [0, 2] {
        room.exchange(&room.channel(n), "SAY: hello");
    }

    // A reload moves a channel on the same socket. The new agent does not get the old one's session.
    room.agent_in("a", &[1], json!({}), "").agent_in("b", &[0, 2], json!({}), "").world.json(&["reload"]);
    assert_eq!(room.exchange(&room.channel(0), "SAY: {turns}"), "1");
    let agents: Vec<_> = room.world.jobs().iter().map(|job| job["agent"].clone()).collect();
    assert_eq!((json!(agents), room.connections()), (json!(["a", "b", "b"]), 1));
    assert_eq!(room.status()["agents"], json!(["a", "b"]));

    room.agent_in("a", &[0], json!({}), "").world.json(&["reload"]);
    assert_has(room.world.run(&["status"]).stdout, "a and b both list the channel");
    room.world.agent("a", "").agent("b", "").json(&["reload"]);
    until("the socket is closed", || (room.sockets() == 0).then_some(()));
}

fn a_message_is_text_and_the_tokens_stay_with_drover(world: World) {
    let mut room = Room::new(world, "slack", Arc::new(Slack::start()));
    let tokens = ["SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"].map(|name| room.world.variables[name].clone());
    room.world.variables.insert("ALIAS", tokens[0].clone());
    room.world.write("work/private.txt", "the private text");
    room.world.write("work/.claude/commands/deploy.md", "---\ndescription: Deploys\n---\nthe command's text");
    let _supervisor = room.agent(json!({}), "").start();
    let channel = room.channel(0);
    for text in ["/deploy", "read @private.txt", "/clear"] {
        assert_eq!(room.exchange(&channel, text), "ok");
        assert_has(room.last_request(), text);
    }
    assert_has(room.exchange(&channel, "RUN: env\nSAY: done"), "done");
    let sent = room.last_request();
    assert_has(&sent, "DROVER_JOB_ID=");
    for hidden in ["the private text", "the command's text", &tokens[0], &tokens[1]] {
        assert_lacks(&sent, hidden);
    }
}

fn a_flood_begins_no_threads(mut room: Room) {
    let _supervisor = room.agent(json!({"messages_per_minute": 1, "reply_in_thread": true}), "").start();
    for _ in 0..12 {
        room.say(&room.user(1), &room.channel(1), "SAY: flood");
    }
    room.settle();
    assert_has(room.answer(&room.channel(1), 1), "more than 1 messages");
    let notices = room.posts().iter().filter(|post| post.text.contains("more than")).count();
    assert!(notices <= 2, "{notices}");
}

fn an_agent_that_admits_nobody_holds_no_channel(mut room: Room) {
    let _supervisor = room.agent(json!({"allowed_users": []}), "").agent_in("b", &[0], json!({}), "").start();
    assert_eq!(room.exchange(&room.channel(0), "SAY: from b"), "from b");
}

fn each_agent_has_its_own_limit(mut room: Room) {
    let one = json!({"messages_per_minute": 1});
    let _supervisor = room.agent_in("a", &[0], one.clone(), "").agent_in("b", &[2], one, "").start();
    assert_eq!([0, 2].map(|n| room.exchange(&room.channel(n), "SAY: taken")), ["taken"; 2]);
}

fn a_message_is_judged_once(mut room: Room) {
    let supervisor = room.agent(json!({"allowed_users": [room.user(0)]}), "").start();
    let places = [room.channel(0), room.channel(1), room.thread(0)];
    room.exchange(&places[2], "SAY: joined");
    for (place, mention) in places.iter().zip([&*room.mention(), "", ""]) {
        for _ in 0..12 {
            room.say(&room.user(1), place, &format!("{mention} SAY: barred"));
        }
    }
    room.settle();
    room.world.json(&["stop"]);
    supervisor.wait();
    let _supervisor = room.agent(json!({}), "").start();
    assert_eq!(places.map(|place| room.exchange(&place, "SAY: admitted")), ["admitted"; 3]);
    assert_eq!(room.prompts(), ["SAY: joined", "SAY: admitted", "SAY: admitted", "SAY: admitted"]);
}

fn a_mistake_takes_an_agent_off_and_gives_nothing_of_it_away(mut room: Room) {
    let (user, direct) = (room.user(0), room.direct(&room.user(0)));
    room.agent_in("a", &[0], json!({"allowed_users": [user], "reply_in_threads": true}), "");
    let supervisor = room.agent_in("b", &[0, 2], json!({"allowed_users": [user]}), "").world.start();
    until("b is connected", || {
        (room.world.json(&["status"])["chat"][1]["state"] == "connected").then_some(())
    });
    assert_eq!((&room.status()["agents"], &room.status()["state"]), (&json!(["a"]), &json!("failed")));
    assert_has(room.world.run(&["status", "a"]).stdout, "`chat` has a mistake");
    assert_has(room.world.run(&["status", "b"]).stdout, "a and b both list the channel");

    room.ask(&direct, "SAY: for a");
    room.ask(&room.channel(0), "SAY: for a");
    room.exchange(&room.channel(2), "SAY: for b");
    until("both are ignored", || {
        (supervisor.stderr().matches("its agent cannot connect").count() == 2).then_some(())
    });
    assert_eq!(room.prompts(), ["SAY: for b"]);
}

fn a_renamed_agents_jobs_are_still_answered(mut room: Room) {
    let (_supervisor, thread) = (room.agent(json!({}), "").start(), room.thread(0));
    room.ask(&thread, &format!("{HOLD}\nSAY: finished"));
    room.ask(&thread, "SAY: never");
    room.post_with("Bash: touch");
    room.agent_in("b", &[0], json!({}), "").world.remove_agent("a").json(&["reload"]);
    assert_has(room.answer(&thread, 1), "The job was cancelled");
    room.world.release();
    assert_eq!(room.answer(&thread, 2), "finished");
}
