//! What the bot shows of a job.

use std::time::Duration;

use serde_json::json;

use super::room::{Room, is_progress};
use crate::support::*;

on_both!(
    work_is_shown_in_one_message_that_is_edited,
    the_output_options_decide_what_is_shown,
    a_long_answer_is_split_and_mentions_nobody,
    a_failure_or_a_refusal_gives_its_reason,
    an_answer_arrives_once_whatever_becomes_of_its_calls,
    an_answer_that_is_refused_is_a_warning,
    a_hook_repeats_no_answer_and_shows_no_direct_message,
);

fn work_is_shown_in_one_message_that_is_edited(mut room: Room) {
    let _supervisor = room.agent(json!({}), "").start();
    let thread = room.thread(0);
    let message = room.ask(&thread, &format!("{HOLD}\nRUN: echo second | rev\nSAY: done"));
    let progress = room.post_with("Bash: touch began");
    assert_eq!((&progress.place, progress.text.lines().next()), (&thread, Some("Working…")));
    until("the message has its reaction", || room.reactions(&message).pop());

    room.world.release();
    assert_eq!(room.answer(&thread, 1), "done");
    let last = room.post_with("2 tool calls");
    assert_eq!(last.id, progress.id);
    assert_has(last.text, "dnoces");
    until("the reaction is gone", || room.reactions(&message).is_empty().then_some(()));

    room.exchange(&thread, "WAIT: 1\nSAY: no tools");
    until("no empty progress is left", || {
        (room.posts().iter().filter(|post| is_progress(post) && !post.deleted).count() == 1).then_some(())
    });
}

fn the_output_options_decide_what_is_shown(mut room: Room) {
    let call = json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "t", "name": "Bash", "input": {}}]}});
    room.world.fake_claude(&format!("init; say 'I will **look**'; echo '{call}'; say last; answer last"));
    let output = json!({
        "tool_results": false, "progress_indicator": false, "acknowledge_emoji": "", "result_summary": true,
        "assistant_messages": "all",
    });
    let _supervisor = room.agent(json!({"output": output}), "").start();
    room.ask(&room.channel(0), "go");
    let last = room.answer(&room.channel(0), 2);
    assert!(last.starts_with("last\n\n") && last.contains("turns, $"), "{last}");
    let remark = if room.service == "slack" { "I will *look*" } else { "I will **look**" };
    assert_eq!(room.posts().into_iter().map(|post| post.text).collect::<Vec<_>>(), [remark, &last]);
}

fn a_long_answer_is_split_and_mentions_nobody(mut room: Room) {
    room.world.variables.insert("DEPLOY_TOKEN", "hunter22-secret".into());
    let code: String = (0..400).map(|line| format!("line {line} <🐑>\n")).collect();
    let source = format!(
        "# Plan\n\n@everyone <!channel> <@1> hunter22-secret &#104;unter22-secret\n\n```sh\n{code}```\n\nThe end"
    );
    room.world.write("work/answer", source);
    let _supervisor = room.agent(json!({}), "").start();
    room.ask(&room.channel(0), "RUN: cat answer\nSAY: {output}");
    room.post_with("The end");

    let parts = room.said(&room.channel(0));
    assert!(parts.len() > 2 && parts.iter().all(|part| part.matches("```").count() % 2 == 0), "{parts:?}");
    let numbers = parts
        .iter()
        .flat_map(|part| part.lines())
        .filter_map(|line| line.strip_prefix("line ")?.split(' ').next());
    assert_eq!(numbers.map(|number| number.parse().unwrap()).collect::<Vec<u32>>(), Vec::from_iter(0..400));
    assert!(parts[0].starts_with(if room.service == "slack" { "*Plan*" } else { "# Plan" }));
    for post in room.posts() {
        for hidden in ["@everyone", "<@1>", "hunter22-secret"] {
            assert_lacks(&post.text, hidden);
        }
        assert!(room.service == "discord" || post.body["blocks"][0]["text"]["verbatim"] == true);
    }
}

fn a_failure_or_a_refusal_gives_its_reason(mut room: Room) {
    room.world.settings = "web: {url: 'https://fleet.example'}".into();
    let _supervisor = room.agent(json!({}), "budget: {per_day_usd: 0.5}").start();
    let failure = room.exchange(&room.thread(0), "STATUS: 400");
    let job = room.world.jobs().remove(0);
    for words in [
        "The job failed (error)",
        "as the script asks",
        &format!("https://fleet.example/jobs/{}", text(&job["id"])),
    ] {
        assert_has(&failure, words);
    }

    assert_has(
        room.exchange(&room.thread(0), r#"TOOL: WebFetch {"url": "http://127.0.0.1:1", "prompt": "x"}"#),
        "denied calls of WebFetch",
    );
    room.exchange(&room.thread(0), r#"USAGE: {"input_tokens": 5000000, "output_tokens": 1}"#);
    let refusal = room.exchange(&room.thread(0), "SAY: too late");
    assert!(refusal.starts_with("Your message was not taken") && refusal.contains("budget"), "{refusal}");
    assert_eq!(room.world.jobs().len(), 3);
}

fn an_answer_arrives_once_whatever_becomes_of_its_calls(mut room: Room) {
    let _supervisor = room.agent(json!({"output": {"progress_indicator": false}}), "").start();
    let thread = room.thread(0);
    room.exchange(&thread, "SAY: same");
    let limited = PostFault::RateLimited(Duration::from_secs(1));
    room.fail_posts(vec![limited, PostFault::ServerError, limited, PostFault::AnswerLost]);
    for text in ["SAY: same", "SAY: next"] {
        room.ask(&thread, text);
    }
    room.post_with("next");
    assert_eq!(room.said(&thread), ["same", "same", "next"]);
    until("no warning is left", || (room.status()["warnings"] == json!({})).then_some(()));
}

fn an_answer_that_is_refused_is_a_warning(mut room: Room) {
    let _supervisor = room.agent(json!({"output": {"progress_indicator": false}}), "").start();
    room.fail_posts(vec![PostFault::Forbidden]);
    room.ask(&room.channel(0), "SAY: unheard");
    let warning = until("the job has a warning", || room.world.jobs().first()?["warnings"].get(0).cloned());
    let fix = if room.service == "slack" { "/invite" } else { "permissions" };
    assert_has(&warning, "was not delivered");
    assert_has(warning, fix);
    assert_has(room.world.run(&["status"]).stdout, fix);
    assert_eq!(room.exchange(&room.channel(0), "SAY: heard"), "heard");
}

fn a_hook_repeats_no_answer_and_shows_no_direct_message(mut room: Room) {
    let keys = format!("hooks: {{after_run: [{}]}}", room.hook(0));
    let bot = json!({"allowed_users": [room.user(0)]});
    let _supervisor = room.agent(bot, &keys).start();
    for place in [room.direct(&room.user(0)), room.channel(0), room.channel(1)] {
        room.exchange(&place, "SAY: **said**");
    }
    let hooks = until("the hooks are settled", || {
        let statuses: Vec<_> =
            room.world.jobs().iter().map(|job| job["hooks"][0]["status"].clone()).collect();
        statuses.iter().all(|status| status != "pending").then_some(statuses)
    });
    assert_eq!(hooks, ["skipped", "skipped", "delivered"]);
    assert!(room.service == "discord" || room.said(&room.channel(0))[1].contains("\n*said*\n"));
}
