//! Jobs that are stopped: on request, or by a time limit.

use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;

use super::job::{BOTH_RUNTIMES, TestJob, calls, cancelled, pass_seconds, says, succeed, success};
use crate::job::{ExitReason, SessionHealth};
use crate::process::Signal::{Interrupt, Kill, Terminate};
use crate::runtime::claude::{Cli, Sdk};

#[tokio::test(start_paused = true)]
async fn a_stop_escalates_from_interrupt_to_kill_and_then_gives_the_process_up() {
    let mut job = TestJob::start(&Cli, "").await;
    let _claude = job.claude().await;
    job.stop(cancelled(), false);

    assert_eq!(job.failure().await, cancelled());
    assert_eq!(job.launcher.signals(), [(0, Interrupt), (3, Terminate), (6, Kill)]);
    assert_eq!(job.seconds_run(), 9);
    let lost = "drover lost track of the job's processes, so some may still be running";
    assert_eq!(job.logged("warning"), [lost]);
}

#[tokio::test(start_paused = true)]
async fn the_sdk_runtime_interrupts_by_request_before_any_signal() {
    let mut job = TestJob::start(&Sdk, "").await;
    let mut claude = job.claude().await;
    let _initialize = claude.read().await;
    let _prompt = claude.read().await;
    job.stop(cancelled(), false);

    assert_eq!(
        claude.read().await.unwrap()["request"],
        json!({"subtype": "interrupt", "cancel_queued": true})
    );
    assert_eq!(job.failure().await, cancelled());
    assert_eq!(job.launcher.signals(), [(3, Terminate), (6, Kill)]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_obeys_the_interrupt_keeps_its_usage_but_is_no_success() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "").await;
        let claude = job.claude().await;
        job.stop(cancelled(), false);
        pass_seconds(1).await;
        succeed(claude).await;

        let outcome = job.outcome().await;
        assert_eq!((outcome.failure, outcome.summary, outcome.session), (Some(cancelled()), None, None));
        assert_eq!(outcome.usage.unwrap().total.cost_usd, 0.25);
        assert!(job.launcher.signals().iter().all(|(_, signal)| *signal == Interrupt));
    }
}

#[tokio::test(start_paused = true)]
async fn a_forced_stop_kills_at_once() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "").await;
        let _claude = job.claude().await;
        job.stop(cancelled(), true);

        assert_eq!(job.failure().await, cancelled());
        let mut signals = job.launcher.signals();
        signals.retain(|(_, signal)| *signal != Interrupt);
        assert_eq!(signals, [(0, Kill)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_forced_stop_hurries_an_earlier_one_and_keeps_its_reason() {
    let mut job = TestJob::start(&Sdk, "").await;
    let _claude = job.claude().await;
    job.stop(cancelled(), false);
    pass_seconds(1).await;
    job.stop(ExitReason::Interrupted.because("shutting down"), true);

    assert_eq!(job.failure().await, cancelled());
    assert_eq!(job.launcher.signals(), [(1, Kill)]);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_lingers_after_its_result_is_terminated_and_the_result_stands() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "").await;
        let mut claude = job.claude().await;
        claude.write_line(success()).await;
        pass_seconds(4).await;
        assert_eq!(job.launcher.signals(), [(3, Terminate)]);
        job.stop(cancelled(), false);
        claude.exit(143, "");

        assert_eq!(job.outcome().await.summary.as_deref(), Some("done"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_or_a_timeout_ends_a_job_that_still_waits_for_its_launcher() {
    let start =
        || TestJob::start_with(&Sdk, "timeout: 1m", |job| job.launcher = std::future::pending().boxed());
    let mut job = start().await;
    job.stop(cancelled(), false);
    assert_eq!(job.end().await.unwrap().failure, Some(cancelled()));

    let mut job = start().await;
    assert_eq!(job.end().await.unwrap().reason(), ExitReason::Timeout);
    assert_eq!(job.seconds_run(), 60);
}

#[tokio::test(start_paused = true)]
async fn the_timeout_stops_a_job_however_busy_it_is() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "timeout: 1m\nstall_timeout: 20s").await;
        let mut claude = job.claude().await;
        for _ in 0..5 {
            pass_seconds(10).await;
            claude.write_line(says("busy")).await;
        }

        let why = "the job was still running after 1m; raise `timeout` if that is to be expected";
        assert_eq!(job.failure().await, ExitReason::Timeout.because(why));
        assert!(job.launcher.signals().contains(&(63, Terminate)));
    }
}

#[tokio::test(start_paused = true)]
async fn time_used_before_a_usage_limit_counts_towards_the_timeout() {
    let used = Duration::from_secs(45);
    let mut job =
        TestJob::start_with(&Cli, "timeout: 1m", |assignment| assignment.run.used.time = used).await;
    let _claude = job.claude().await;

    assert_eq!(job.failure().await.reason, ExitReason::Timeout);
    assert_eq!(job.launcher.signals()[0], (15, Interrupt));
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_counted_from_the_last_turn_and_quotes_stderr() {
    for runtime in BOTH_RUNTIMES {
        let mut job = TestJob::start(runtime, "stall_timeout: 20s").await;
        let mut claude = job.claude().await;
        pass_seconds(15).await;
        claude.write_line(says("still here")).await;
        pass_seconds(15).await;
        claude.write_line(json!({"type": "tool_progress"})).await;
        pass_seconds(9).await;
        assert!(job.launcher.signals().contains(&(38, Terminate)));
        claude.exit(143, "stuck");

        let outcome = job.outcome().await;
        let why = "claude was silent for 20s; raise `stall_timeout` if that is to be expected. \
                   On stderr, claude said: stuck";
        assert_eq!(outcome.failure, Some(ExitReason::Stalled.because(why)));
        assert_eq!(outcome.session.unwrap().1, SessionHealth::Suspect);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shell_command_may_be_silent_for_its_own_time_limit() {
    let mut job = TestJob::start(&Cli, "stall_timeout: 20s").await;
    let mut claude = job.claude().await;
    claude.write_line(calls("Bash", "1", json!({"timeout": 100_000}))).await;

    assert_eq!(job.failure().await.reason, ExitReason::Stalled);
    assert_eq!(job.launcher.signals()[0], (120, Interrupt));
}

#[tokio::test(start_paused = true)]
async fn time_in_which_drover_was_frozen_counts_towards_no_limit() {
    let mut job = TestJob::start(&Sdk, "timeout: 1m\nstall_timeout: 20s").await;
    let claude = job.claude().await;
    pass_seconds(1).await;
    tokio::time::advance(Duration::from_secs(600)).await;
    pass_seconds(10).await;
    succeed(claude).await;

    assert_eq!(job.outcome().await.failure, None);
}
