//! What each runtime sends to `claude`.

use serde_json::{Value, json};
use uuid::Uuid;

use super::job::{BOTH_RUNTIMES, TestJob, says, session_of, succeed, success};
use crate::job::{ExitReason, SessionPlan};
use crate::launcher::fake::FakeProcess;
use crate::runtime::claude::{Cli, Sdk};
use crate::runtime::spec::{Prompt, PromptSource};

const EARLIER: Uuid = Uuid::from_u128(1);

fn prompt(text: &str, verbatim: bool) -> Value {
    json!({"type": "user", "message": {"role": "user", "content": text}, "client_composed": verbatim})
}

/// Acts as `claude` does when the session to resume is gone.
async fn refuse_to_resume(mut claude: FakeProcess) {
    let subtype = "error_during_execution";
    claude
        .write_line(json!({"type": "result", "subtype": subtype, "is_error": true, "errors": ["gone"]}))
        .await;
    claude.exit(1, "");
}

#[tokio::test(start_paused = true)]
async fn the_sdk_runtime_initializes_then_prompts_and_closes_stdin_at_the_result() {
    let mut job = TestJob::start(&Sdk, "").await;
    let mut claude = job.claude().await;
    assert!(!claude.has_flag("-p"));
    assert_eq!(claude.read().await.unwrap()["request"], json!({"subtype": "initialize"}));
    assert_eq!(claude.read().await, Some(prompt("do it", false)));

    claude.write_line(success()).await;
    assert_eq!(claude.read().await, None);
    assert_eq!(job.seconds_run(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_cli_runtime_sends_only_the_prompt_and_closes_stdin() {
    let outside = PromptSource::Given(Prompt { text: "/clear".into(), verbatim: true });
    let mut job = TestJob::start_with(&Cli, "", |assignment| assignment.run.prompt = outside).await;
    let mut claude = job.claude().await;

    assert!(claude.has_flag("-p"));
    assert_eq!(claude.read().await, Some(prompt("/clear", true)));
    assert_eq!(claude.read().await, None);
    assert_eq!(job.seconds_run(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_arguments_say_whether_the_session_is_fresh_resumed_or_forked() {
    let earlier = EARLIER.to_string();
    // The plan, what it resumes, whether it names a new session, and whether it forks.
    let plans = [
        (SessionPlan::Fresh, None, true, false),
        (SessionPlan::Continue(EARLIER), Some(&*earlier), false, false),
        (SessionPlan::Resume(EARLIER), Some(&*earlier), false, false),
        (SessionPlan::Fork(EARLIER), Some(&*earlier), true, true),
    ];
    for runtime in BOTH_RUNTIMES {
        for (plan, resumed, is_new, forks) in plans {
            let mut job = TestJob::in_session(runtime, plan).await;
            let claude = job.claude().await;

            assert_eq!(claude.option("resume"), resumed, "{plan:?}");
            assert_eq!(claude.option("session-id").is_some(), is_new, "{plan:?}");
            assert_ne!(claude.option("session-id"), Some(&*earlier), "{plan:?}");
            assert_eq!(claude.has_flag("--fork-session"), forks, "{plan:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_settings_become_arguments_but_no_prompt_or_key_does() {
    let settings = "model: haiku\nmax_turns: 10\nallowed_tools: [Read, Grep]\nsystem_prompt: be brief";
    for runtime in BOTH_RUNTIMES {
        let mut job =
            TestJob::start_with(runtime, settings, |assignment| assignment.run.used.turns = 4).await;
        let claude = job.claude().await;

        assert_eq!(claude.option("model"), Some("haiku"));
        assert_eq!(claude.option("max-turns"), Some("6"));
        assert_eq!(claude.option("allowedTools"), Some("Read,Grep"));
        assert_eq!(claude.option("output-format"), Some("stream-json"));
        assert_eq!(claude.option("system-prompt-file"), Some("/files/system-prompt-file"));
        let all = claude.command.args.join(" ");
        assert!(!["do it", "be brief", "sk-ant"].iter().any(|text| all.contains(text)), "{all}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_continued_session_that_is_gone_gives_way_to_a_fresh_one() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::in_session(runtime, SessionPlan::Continue(EARLIER)).await;
        refuse_to_resume(job.launcher.next_process().await).await;
        let second = job.claude().await;
        assert_eq!(second.option("resume"), None);
        let fresh = session_of(&second);
        succeed(second).await;

        assert_eq!(job.outcome().await.failure, None);
        assert_eq!(job.sessions(), [fresh]);
        assert!(job.logged("notice")[0].starts_with("starting a fresh session"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_session_that_is_gone_fails_the_job() {
    for runtime in BOTH_RUNTIMES {
        for plan in [SessionPlan::Resume(EARLIER), SessionPlan::Fork(EARLIER)] {
            let mut job = TestJob::in_session(runtime, plan).await;
            refuse_to_resume(job.launcher.next_process().await).await;

            let why = format!(
                "session {EARLIER} cannot be resumed, as its transcript is gone or unreadable (gone); \
                 start a new one with --fresh"
            );
            assert_eq!(job.failure().await, ExitReason::Error.because(why));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_sdk_runtime_logs_turns_from_stdout_as_they_come() {
    let mut job = TestJob::start(&Sdk, "").await;
    let mut claude = job.claude().await;
    claude.write_line(says("working")).await;

    job.wait_for_conversation(&["working"]).await;
}

#[tokio::test(start_paused = true)]
async fn the_sdk_runtime_answers_a_request_that_it_does_not_know() {
    let mut job = TestJob::start(&Sdk, "").await;
    let mut claude = job.claude().await;
    let _initialize = claude.read().await;
    let _prompt = claude.read().await;
    claude
        .write_line(json!({"type": "control_request", "request_id": "7", "request": {"subtype": "novel"}}))
        .await;

    let response = json!({"subtype": "error", "request_id": "7", "error": "nobody is here"});
    assert_eq!(claude.read().await.unwrap()["response"], response);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_nobody_approves_is_denied_and_the_wait_does_not_count_as_run_time() {
    let mut job = TestJob::start(&Sdk, "approvals: ask\napproval_timeout: 5m\ntimeout: 1m").await;
    let mut claude = job.claude().await;
    let _initialize = claude.read().await;
    let _prompt = claude.read().await;
    let request = json!({"subtype": "can_use_tool", "tool_name": "Bash", "input": {}});
    claude.write_line(json!({"type": "control_request", "request_id": "7", "request": request})).await;

    assert_eq!(claude.read().await.unwrap()["response"]["response"]["behavior"], "deny");
    assert_eq!(job.seconds_run(), 300);
    assert_eq!(claude.read().await.unwrap()["request"]["subtype"], "interrupt");
    assert_eq!(job.seconds_run(), 360);
}
