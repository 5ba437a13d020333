//! Jobs that end by themselves.

use futures_util::FutureExt;
use serde_json::json;

use super::job::{BOTH_RUNTIMES, TestJob, says, session_of, succeed, success};
use crate::job::{ExitReason, SessionHealth};
use crate::runtime::claude::Sdk;

#[tokio::test(start_paused = true)]
async fn a_success_has_its_summary_its_session_and_its_usage() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "").await;
        let claude = job.claude().await;
        let session = session_of(&claude);
        succeed(claude).await;

        let outcome = job.outcome().await;
        assert_eq!(outcome.failure, None);
        assert_eq!(outcome.summary.as_deref(), Some("done"));
        assert_eq!(outcome.session, Some((session.parse().unwrap(), SessionHealth::Healthy)));
        let usage = outcome.usage.unwrap();
        assert_eq!((usage.num_turns, usage.total.output_tokens, usage.total.cost_usd), (2, 5, 0.25));
        assert_eq!(job.logged("init"), [format!("m, new session {session}")]);
        assert_eq!(job.sessions(), [session]);
        assert_eq!(job.launcher.signals(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_result_fails_the_job_whatever_the_exit_code() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "max_turns: 3").await;
        let mut claude = job.claude().await;
        claude.write_line(json!({"type": "result", "subtype": "error_max_turns", "is_error": true})).await;
        claude.exit(0, "");

        let why = "the job reached its turn limit of 3; raise `max_turns`";
        assert_eq!(job.failure().await, ExitReason::MaxTurns.because(why));
    }
}

#[tokio::test(start_paused = true)]
async fn an_exit_without_a_result_is_a_failure() {
    let exits = [
        (0, "", "claude exited with code 0 before it gave a result"),
        (137, "oh no\n", "claude was ended by signal 9 before it gave a result: oh no"),
    ];
    for runtime in BOTH_RUNTIMES {
        for (code, stderr, why) in exits {
            let mut job = TestJob::start(runtime, "").await;
            job.claude().await.exit(code, stderr);

            let outcome = job.outcome().await;
            assert_eq!(outcome.failure, Some(ExitReason::Error.because(why)));
            assert_eq!(outcome.session.unwrap().1, SessionHealth::Suspect);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn garbage_is_skipped_with_one_warning_and_unknown_lines_with_none() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "").await;
        let mut claude = job.claude().await;
        claude.write(b"not \xff json\n\nnot \xff json\n{\"type\":\"novel\"}\n").await;
        succeed(claude).await;

        assert_eq!(job.outcome().await.failure, None);
        assert_eq!(job.logged("warning"), ["skipped a line that could not be read: not \u{fffd} json"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_without_a_line_end_counts() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "").await;
        let mut claude = job.claude().await;
        claude.write(success().to_string().as_bytes()).await;
        claude.exit(0, "");

        assert_eq!(job.outcome().await.summary.as_deref(), Some("done"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_that_cannot_be_read_stops_the_job() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "").await;
        let mut claude = job.claude().await;
        claude.write_line(json!({"type": "result", "num_turns": "many"})).await;

        let why = "claude's result could not be read; the job's warnings say why";
        assert_eq!(job.failure().await, ExitReason::Error.because(why));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_rejected_three_times_stops_the_job() {
    let retry = |attempt| {
        json!({
            "type": "system", "subtype": "api_retry", "attempt": attempt, "max_retries": 10,
            "error_status": 401, "error": "authentication_failed",
        })
    };
    for (attempts, reason) in [(2, ExitReason::Stalled), (3, ExitReason::Auth)] {
        let mut job = TestJob::start(&Sdk, "stall_timeout: 1m").await;
        let mut claude = job.claude().await;
        for attempt in 1..=attempts {
            claude.write_line(retry(attempt)).await;
        }

        let outcome = job.outcome().await;
        assert_eq!(outcome.reason(), reason);
        assert_eq!(outcome.rejected.is_some(), reason == ExitReason::Auth);
    }
}

#[tokio::test(start_paused = true)]
async fn the_key_reaches_neither_the_log_nor_the_outcome() {
    let mut job = TestJob::start(&Sdk, "").await;
    let mut claude = job.claude().await;
    claude.write_line(says("it is sk-ant-dummy-000000")).await;
    claude.exit(1, "it is sk-ant-dummy-000000");

    for text in [job.failure().await.message, job.conversation().concat()] {
        assert!(text.contains("it is ") && !text.contains("dummy"), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_launcher_that_cannot_be_prepared_fails_the_job() {
    let failure = ExitReason::Sandbox.because("no image");
    let prepared = std::future::ready(Err(failure.clone())).boxed();
    let mut job = TestJob::start_with(&Sdk, "", |assignment| assignment.launcher = prepared).await;

    assert_eq!(job.end().await.unwrap().failure, Some(failure));
}

#[tokio::test(start_paused = true)]
async fn a_process_that_cannot_be_spawned_fails_the_job_and_releases_the_launcher() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "").await;
        job.launcher.refuse_to_spawn();

        assert_eq!(job.failure().await, ExitReason::Error.because("cannot start the process"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_launcher_explains_a_death_but_does_not_spoil_a_success() {
    let cause = ExitReason::OutOfMemory.because("out of memory");
    let mut job = TestJob::start(&Sdk, "").await;
    job.launcher.blame(cause.clone());
    job.claude().await.exit(137, "");
    assert_eq!(job.end().await.unwrap().failure, Some(cause.clone()));

    let mut job = TestJob::start(&Sdk, "").await;
    job.launcher.blame(cause);
    succeed(job.claude().await).await;
    assert_eq!(job.outcome().await.failure, None);
}

#[tokio::test(start_paused = true)]
async fn the_guard_reports_the_end_of_a_job_whose_actor_is_killed() {
    let mut job = TestJob::start(&Sdk, "").await;
    let _claude = job.claude().await;
    job.kill_actor();

    assert!(job.end().await.is_none());
}
