//! The sockets: how they are kept open, and what is said when they cannot be.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::room::Room;
use crate::support::*;

on_both!(
    calls_and_sockets_work_under_tls,
    no_message_falls_between_two_sockets,
    a_wrong_token_is_named_and_a_reload_mends_it,
    a_crashed_connector_is_restarted
);

#[track_caller]
fn failure(room: &Room) -> String {
    let status = until("the connection has failed", || {
        Some(room.status()).filter(|status| status["state"] == "failed")
    });
    text(&status["error"]).to_owned()
}

fn doctor(room: &Room) -> String {
    room.world.run(&["doctor"]).stdout
}

fn no_message_falls_between_two_sockets(mut room: Room) {
    let _supervisor = room.agent(json!({}), "").start();
    let (channel, thread) = (room.channel(0), room.thread(0));
    room.say(&room.user(0), &thread, "SAY: before the agent was here");
    room.refresh();
    assert_eq!(room.exchange(&thread, "SAY: refreshed"), "refreshed");
    until("the old socket is closed", || (room.connections() == 2 && room.sockets() == 1).then_some(()));

    room.drop_sockets();
    assert_eq!(room.exchange(&thread, "SAY: dropped"), "dropped");

    // The service keeps nothing of these, so they come from the history.
    room.refuse_connections(true);
    room.drop_sockets();
    until("the loss is shown", || (room.status()["state"] == "connecting").then_some(()));
    room.say(&room.user(0), &thread, "SAY: missed");
    room.ask(&channel, "SAY: missed too");
    room.ask(&room.thread(0), "SAY: in a new thread");
    room.forget();
    room.refuse_connections(false);
    assert_eq!([room.answer(&thread, 3), room.answer(&channel, 1)], ["missed", "missed too"]);
    room.post_with("in a new thread");
    assert_eq!(room.world.jobs().len(), 5);
}

fn a_wrong_token_is_named_and_a_reload_mends_it(mut room: Room) {
    let variable = if room.service == "slack" { "SLACK_APP_TOKEN" } else { "DISCORD_BOT_TOKEN" };
    let token = room.agent(json!({}), "").world.variables.remove(variable).unwrap();
    assert_has(room.world.run(&["status"]).stdout, &format!("{variable} is not set"));

    room.world.write(".env", format!("{variable}=wrong-token"));
    let _supervisor = room.world.start();
    for said in [failure(&room), doctor(&room), room.world.run(&["status", "a"]).stdout] {
        assert_has(&said, &format!("refuses {variable}"));
        assert_lacks(said, "wrong-token");
    }
    assert_eq!(room.world.trigger("a", "SAY: unharmed", &[])["summary"], "unharmed");

    room.world.write(".env", format!("{variable}={token}"));
    room.world.json(&["reload"]);
    room.connected();
    assert_has(doctor(&room), "can connect");
    assert_eq!(room.connections(), 1);
}

fn calls_and_sockets_work_under_tls(mut room: Room) {
    let variable = if room.service == "slack" { "DROVER_SLACK_API" } else { "DROVER_DISCORD_API" };
    let api = room.world.variables[variable].clone();
    let address = api.split('/').nth(2).unwrap();
    let tls = Tls::in_front_of(&room.world, address);
    room.send_sockets_to(&tls.address);
    let untrusting = room.agent(json!({}), "").world.start();
    until("the certificate is refused", || {
        room.status()["error"].as_str()?.contains("certificate").then_some(())
    });
    room.world.json(&["stop"]);
    untrusting.wait();

    room.world
        .variables
        .insert(variable, api.replace(&format!("http://{address}"), &format!("https://{}", tls.address)));
    room.world.variables.insert("SSL_CERT_FILE", tls.authority.display().to_string());
    let _supervisor = room.start();
    assert_eq!(room.exchange(&room.channel(0), "SAY: private"), "private");
}

fn a_crashed_connector_is_restarted(mut room: Room) {
    let _supervisor = room.agent(json!({}), "").start();
    room.ask(&room.channel(0), &format!("{HOLD}\nSAY: survived"));
    room.post_with("Bash: touch");
    room.world.write("faults/chat.a", "panic");
    until("it has a new socket", || (room.connections() == 2).then_some(()));
    room.world.release();
    assert_eq!(room.answer(&room.channel(0), 1), "survived");
    room.post_with("One tool call");
    assert_eq!((room.posts().len(), room.world.jobs().len()), (2, 1));
}

#[test]
fn slack_is_told_of_each_event_and_its_missing_scopes_are_named() {
    let (mut room, slack) = Room::with_slack();
    slack.remove_scope("reactions:write");
    let _supervisor = room.agent(json!({}), "").start();
    assert_eq!(room.exchange(&room.channel(0), "SAY: all the same"), "all the same");
    let thread = room.thread(0);
    room.exchange(&thread, "SAY: first");
    room.drop_sockets();
    until("it has a new socket", || (room.connections() == 2 && room.sockets() == 1).then_some(()));
    // The second waits for the thread's history, whose reading must come to an end.
    assert_eq!(room.exchange(&thread, "SAY: second"), "second");
    until("all is acknowledged", || (slack.unacknowledged() == 0).then_some(()));
    room.world.json(&["reload"]);
    room.connected();
    for said in [doctor(&room), room.world.run(&["status"]).stdout] {
        assert_has(said, "lacks the scope `reactions:write`");
    }
    slack.disable_socket_mode();
    assert_has(failure(&room), "Socket Mode is off");
}

#[test]
fn slack_hears_of_a_message_only_once_it_is_stored() {
    let (mut room, slack) = Room::with_slack();
    let supervisor = room.agent(json!({}), "").start();
    room.settle();
    until("all is acknowledged", || (slack.unacknowledged() == 0).then_some(()));
    let database = rusqlite::Connection::open(room.world.path(".herdctl/drover.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    room.ask(&room.channel(0), "SAY: stored");
    until("it has tried to store it", || supervisor.stderr().contains("a chat message waits").then_some(()));
    assert!(slack.unacknowledged() > 0);

    supervisor.signal(Signal::KILL);
    supervisor.wait();
    drop(database);
    let _supervisor = room.start();
    assert_eq!(
        (room.answer(&room.channel(0), 1), room.prompts()),
        ("stored".into(), vec!["SAY: stored".into()])
    );
}

#[test]
fn discord_is_resumed_where_it_can_be() {
    let (mut room, discord) = Room::with_discord();
    room.world.write("faults/clock", "2027-01-01T12:00Z");
    let supervisor = room.agent(json!({}), "").start();
    let resumes =
        |count| until("it has resumed", || (discord.resumes() == count && room.sockets() == 1).then_some(()));
    discord.close_with(4000);
    resumes(1);
    discord.go_silent();
    resumes(2);
    room.settle();
    supervisor.signal(Signal::KILL);
    supervisor.wait();
    let _supervisor = room.start();
    resumes(3);
    assert_eq!((discord.identifies().len(), &discord.identifies()[0]["intents"]), (1, &json!(37377)));

    room.world.write("faults/clock", "2027-01-01T12:01Z");
    discord.close_with(4009);
    until("it has a new session", || (discord.identifies().len() == 2).then_some(()));
    room.connected();
    discord.close_with(4004);
    assert_has(failure(&room), "refuses DISCORD_BOT_TOKEN");
    assert_eq!(room.connections(), 5);
}

#[test]
fn an_outage_of_discords_gateway_costs_no_identify_and_no_session() {
    let (mut room, discord) = Room::with_discord();
    // The clock stands, so a second identify could never be made.
    room.world.write("faults/clock", "2027-01-01T12:00Z");
    room.refuse_connections(true);
    let _supervisor = room.agent(json!({"allowed_users": [room.user(0)]}), "").world.start();
    let is_refused = || room.status()["error"].as_str()?.contains("cannot be reached").then_some(());
    until("the gateway is refused", is_refused);
    room.refuse_connections(false);
    room.connected();

    room.refuse_connections(true);
    room.drop_sockets();
    until("it is refused again", is_refused);
    room.say(&room.user(0), &room.direct(&room.user(0)), "SAY: replayed");
    room.refuse_connections(false);
    assert_eq!(
        (room.answer(&room.direct(&room.user(0)), 1), discord.identifies().len()),
        ("replayed".into(), 1)
    );
}

#[test]
fn doctor_names_a_guild_that_the_bot_is_not_in() {
    let mut room = Room::discord();
    let guilds = [GUILD, "42"].map(|id| json!({"id": id, "default_channel_mode": "mention"}));
    room.world.agent("a", &format!("chat: {}", json!({"discord": {"guilds": guilds}})));
    let said = doctor(&room);
    assert_has(&said, "not in the guild 42");
    assert_lacks(said, GUILD);
}

#[test]
fn a_host_without_certificates_is_told_so() {
    let mut room = Room::discord();
    let empty = room.world.path("home").display().to_string();
    room.world.variables.extend([("SSL_CERT_FILE", "/dev/null".into()), ("SSL_CERT_DIR", empty)]);
    let _supervisor = room.agent(json!({}), "").world.start();
    for said in [failure(&room), doctor(&room)] {
        assert_has(said, "has no certificates");
    }
}

#[test]
fn identifies_are_spaced_across_restarts() {
    let (mut room, discord) = Room::with_discord();
    discord.deny_message_content();
    room.world.write("faults/clock", "2027-01-01T12:00:00Z");
    let supervisor = room.agent(json!({}), "").world.start();
    for said in [failure(&room), doctor(&room)] {
        assert_has(said, "Message Content intent");
    }
    supervisor.signal(Signal::KILL);
    supervisor.wait();

    let waits =
        |time: &str| until("it waits", || room.status()["error"].as_str()?.contains(time).then_some(()));
    let _supervisor = room.world.start();
    waits("12:00:05");
    discord.set_identifies_left(1, Duration::from_secs(3600));
    room.world.write("faults/clock", "2027-01-01T12:00:05Z");
    waits("13:00:0");
    assert_eq!(discord.identifies().len(), 1);
}
