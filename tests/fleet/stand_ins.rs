//! Checks the stand-ins for Slack and Discord with independent clients. Each Python script holds the scenario and its
//! assertions. It calls the stand-in's methods by printing `[NAME, ARGUMENTS…]`, and reads each result from stdin.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{CHAT_CLIENTS, Chat, Discord, GUILD, Place, PostFault, Posted, Slack, skip, text};

#[test]
fn slack_sdk_works_with_the_stand_in() {
    let slack = Slack::start();
    run_client("slack_client.py", &slack, |name, arguments| match (name, arguments) {
        ("unacknowledged", []) => json!(slack.unacknowledged()),
        ("remove_scope", [scope]) => json!(slack.remove_scope(text(scope))),
        ("disable_socket_mode", []) => json!(slack.disable_socket_mode()),
        _ => call(&slack, name, arguments),
    });
}

#[test]
fn discord_py_works_with_the_stand_in() {
    let discord = Discord::start();
    run_client("discord_client.py", &discord, |name, arguments| match (name, arguments) {
        ("guild", []) => json!(GUILD),
        ("identifies", []) => json!(discord.identifies()),
        ("resumes", []) => json!(discord.resumes()),
        ("close_with", [code]) => json!(discord.close_with(number(code) as u16)),
        ("go_silent", []) => json!(discord.go_silent()),
        ("deny_message_content", []) => json!(discord.deny_message_content()),
        ("set_identifies_left", [left, reset]) => {
            json!(discord.set_identifies_left(number(left), seconds(reset)))
        }
        ("role_mention", []) => json!(discord.role_mention()),
        ("commands", []) => json!(discord.commands()),
        ("slash", [user, at, name]) => json!(discord.slash(text(user), &place(at), text(name))),
        ("typing", []) => json!(discord.typing()),
        _ => call(&discord, name, arguments),
    });
}

fn run_client(script: &str, chat: &dyn Chat, answer: impl Fn(&str, &[Value]) -> Value) {
    let Some(python) = &*CHAT_CLIENTS else {
        return skip("it needs slack-sdk and discord.py, which scripts/chat-clients fetches");
    };
    let stderr = tempfile::NamedTempFile::new().unwrap();
    let mut child = Command::new(python)
        .args(["-I", &format!("{}/tests/fixtures/{script}", env!("CARGO_MANIFEST_DIR"))])
        .env_clear()
        .envs(chat.variables())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(stderr.reopen().unwrap())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    for line in BufReader::new(child.stdout.take().unwrap()).lines() {
        let request: Vec<Value> = serde_json::from_str(&line.unwrap()).unwrap();
        let _ = writeln!(stdin, "{}", answer(text(&request[0]), &request[1..]));
    }
    let succeeded = child.wait().unwrap().success();
    assert!(succeeded, "{}\n{:#?}", std::fs::read_to_string(stderr).unwrap(), chat.violations());
}

fn call(chat: &dyn Chat, name: &str, arguments: &[Value]) -> Value {
    match (name, arguments) {
        ("channel", [n]) => place_json(&chat.channel(number(n))),
        ("direct", [user]) => place_json(&chat.direct(text(user))),
        ("user", [n]) => json!(chat.user(number(n))),
        ("mention", []) => json!(chat.mention()),
        ("say", [user, at, words]) => json!(chat.say(text(user), &place(at), text(words))),
        ("say_as_bot", [at, words]) => json!(chat.say_as_bot(&place(at), text(words))),
        ("upload", [user, at, name, content]) => {
            json!(chat.upload(
                text(user),
                &place(at),
                "",
                &[(text(name), "text/plain", text(content).as_bytes())]
            ))
        }
        ("open_thread", [at, message]) => place_json(&chat.open_thread(&place(at), text(message))),
        ("redeliver", [message]) => json!(chat.redeliver(text(message))),
        ("click", [user, message, label]) => json!(chat.click(text(user), text(message), text(label))),
        ("posts", []) => chat.posts().into_iter().map(posted_json).collect(),
        ("private_replies", []) => json!(chat.private_replies()),
        ("reactions", [message]) => json!(chat.reactions(text(message))),
        ("violations", []) => json!(chat.violations()),
        ("sockets", []) => json!(chat.sockets()),
        ("connections", []) => json!(chat.connections()),
        ("drop_sockets", []) => json!(chat.drop_sockets()),
        ("refresh", []) => json!(chat.refresh()),
        ("forget", []) => json!(chat.forget()),
        ("refuse_connections", [refuse]) => json!(chat.refuse_connections(*refuse == true)),
        ("fail_posts", faults) => json!(chat.fail_posts(faults.iter().map(fault).collect())),
        _ => panic!("there is no call {name} with {arguments:?}"),
    }
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn seconds(value: &Value) -> Duration {
    Duration::from_secs_f64(value.as_f64().unwrap())
}

fn fault(value: &Value) -> PostFault {
    match value.as_str() {
        Some("ServerError") => PostFault::ServerError,
        Some("AnswerLost") => PostFault::AnswerLost,
        Some("Hang") => PostFault::Hang,
        Some("Forbidden") => PostFault::Forbidden,
        _ => PostFault::RateLimited(seconds(value)),
    }
}

fn place(value: &Value) -> Place {
    Place { channel: text(&value[0]).into(), thread: value[1].as_str().map(Into::into) }
}

fn place_json(place: &Place) -> Value {
    json!([place.channel, place.thread])
}

fn posted_json(Posted { id, place, text, body, buttons, edits, deleted, files }: Posted) -> Value {
    let files: Vec<_> =
        files.iter().map(|(name, content)| (name, String::from_utf8_lossy(content))).collect();
    json!({
        "id": id, "place": place_json(&place), "text": text, "body": body, "buttons": buttons, "edits": edits,
        "deleted": deleted, "files": files,
    })
}
