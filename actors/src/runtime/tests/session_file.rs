//! How the cli runtime reads the conversation from the session file.

use serde_json::{Value, json};
use uuid::Uuid;

use super::job::{TestJob, calls, pass_seconds, says, session_of, succeed};
use crate::job::SessionPlan;
use crate::runtime::claude::Cli;

const EARLIER: Uuid = Uuid::from_u128(1);

fn lines(turns: &[Value]) -> String {
    turns.iter().map(|turn| format!("{turn}\n")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_file_that_appears_late_is_followed_and_stdout_does_not_double_its_turns() {
    let mut job = TestJob::start(&Cli, "").await;
    let mut claude = job.claude().await;
    claude.write_line(says("one")).await;
    pass_seconds(5).await;
    assert!(job.conversation().is_empty());

    job.append_to_session_file(&session_of(&claude), &lines(&[says("one")]));
    job.wait_for_conversation(&["one"]).await;
    job.append_to_session_file(&session_of(&claude), &lines(&[says("two")]));
    job.wait_for_conversation(&["one", "two"]).await;
}

#[tokio::test(start_paused = true)]
async fn half_a_line_waits_for_its_other_half() {
    let mut job = TestJob::start(&Cli, "").await;
    let claude = job.claude().await;
    let line = lines(&[says("whole")]);
    let (start, end) = line.split_at(20);
    job.append_to_session_file(&session_of(&claude), start);
    pass_seconds(5).await;
    job.append_to_session_file(&session_of(&claude), end);

    job.wait_for_conversation(&["whole"]).await;
    assert!(job.logged("warning").is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_file_is_read_to_its_end_after_the_exit() {
    let mut job = TestJob::start(&Cli, "").await;
    let claude = job.claude().await;
    pass_seconds(1).await;
    let text = format!("{}\n{{torn\n{{\"type\":\"summary\"}}\n{}", says("first"), says("no line end"));
    job.append_to_session_file(&session_of(&claude), &text);
    succeed(claude).await;

    assert_eq!(job.outcome().await.failure, None);
    assert_eq!(job.conversation(), ["first", "no line end"]);
    assert_eq!(job.logged("warning"), ["skipped a line that could not be read: {torn"]);
}

#[tokio::test(start_paused = true)]
async fn the_old_turns_of_a_resumed_or_forked_session_are_not_logged_again() {
    let plans = [
        (SessionPlan::Resume(EARLIER), lines(&[says("new")])),
        (SessionPlan::Fork(EARLIER), lines(&[says("old"), says("new")])),
    ];
    for (plan, written) in plans {
        let mut job = TestJob::in_session(&Cli, plan).await;
        job.append_to_session_file(&EARLIER.to_string(), &lines(&[says("old")]));
        let claude = job.claude().await;
        job.append_to_session_file(&session_of(&claude), &written);
        succeed(claude).await;

        assert_eq!(job.outcome().await.failure, None);
        assert_eq!(job.conversation(), ["new"], "{plan:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_subagents_turns_are_logged_after_the_call_that_started_it() {
    let of_subagent = |call: &str, text: &str| {
        let mut turn = says(text);
        turn["parent_tool_use_id"] = call.into();
        turn
    };
    let mut job = TestJob::start(&Cli, "").await;
    let mut claude = job.claude().await;
    claude.write_line(of_subagent("1", "early")).await;
    claude.write_line(of_subagent("never in the file", "orphan")).await;
    pass_seconds(1).await;
    job.append_to_session_file(&session_of(&claude), &lines(&[calls("Task", "1", json!({}))]));
    job.wait_for_conversation(&["call 1", "early"]).await;
    claude.write_line(of_subagent("1", "late")).await;
    succeed(claude).await;

    assert_eq!(job.outcome().await.failure, None);
    assert_eq!(job.conversation(), ["call 1", "early", "late", "orphan"]);
}

#[tokio::test(start_paused = true)]
async fn what_a_slash_command_prints_is_logged_from_the_result() {
    let mut job = TestJob::start(&Cli, "").await;
    let mut claude = job.claude().await;
    claude
        .write_line(json!({"type": "result", "subtype": "success", "result": "printed", "num_turns": 0}))
        .await;
    claude.exit(0, "");

    assert_eq!(job.outcome().await.failure, None);
    assert_eq!(job.conversation(), ["printed"]);
}
