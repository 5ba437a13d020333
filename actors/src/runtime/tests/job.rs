//! A job under test, and the lines that its `claude` writes.

use std::fs::OpenOptions;
use std::io::Write;
use std::time::Duration;

use futures_util::FutureExt;
use ractor::{Actor, ActorRef};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::actor::tell;
use crate::job::{Event, ExitReason, Failure, Outcome, Progress, SessionPlan};
use crate::launcher::JobEvent;
use crate::launcher::fake::{FakeLauncher, FakeProcess, LauncherProbe, eventually, job_context};
use crate::runtime::actor::{Assignment, RuntimeActor, RuntimeMsg};
use crate::runtime::claude::{Cli, Runtime, Sdk};
use crate::runtime::spec::{Prompt, PromptSource, RunSpec};
use crate::store::LogReader;
use crate::testing::TestFleet;

pub(super) const BOTH_RUNTIMES: [&dyn Runtime; 2] = [&Sdk, &Cli];

pub(super) struct TestJob {
    pub launcher: LauncherProbe,
    actor: ActorRef<RuntimeMsg>,
    events: mpsc::UnboundedReceiver<JobEvent>,
    progress: Vec<Progress>,
    reader: LogReader,
    log: Vec<Event>,
    started: Instant,
    _fleet: TestFleet,
}

impl TestJob {
    /// Starts a job in a fresh session. `settings` go into its agent's file.
    pub async fn start(runtime: &'static dyn Runtime, settings: &str) -> Self {
        Self::start_with(runtime, settings, |_| {}).await
    }

    pub async fn in_session(runtime: &'static dyn Runtime, plan: SessionPlan) -> Self {
        Self::start_with(runtime, "", |assignment| assignment.run.session = plan).await
    }

    /// The actor does nothing until the test next waits.
    pub async fn start_with(
        runtime: &'static dyn Runtime,
        settings: &str,
        change: impl FnOnce(&mut Assignment),
    ) -> Self {
        let fleet = TestFleet::new("", &[("a", settings)]);
        let (context, events) = job_context(&fleet, "a").await;
        let (launcher, probe) = FakeLauncher::create(context.clone());
        let reader = LogReader::new(&fleet.state, context.job.id());
        let prompt = PromptSource::Given(Prompt { text: "do it".into(), verbatim: false });
        let run = RunSpec::new(SessionPlan::Fresh, prompt);
        let mut assignment = Assignment { context, run, runtime, launcher: async { Ok(launcher) }.boxed() };
        change(&mut assignment);
        let (actor, _) = Actor::spawn(None, RuntimeActor, assignment).await.unwrap();
        Self {
            launcher: probe,
            actor,
            events,
            progress: Vec::new(),
            reader,
            log: Vec::new(),
            started: Instant::now(),
            _fleet: fleet,
        }
    }

    /// The job's next `claude`, once it has announced its session.
    pub async fn claude(&mut self) -> FakeProcess {
        let mut claude = self.launcher.next_process().await;
        let session = session_of(&claude);
        claude
            .write_line(json!({"type": "system", "subtype": "init", "session_id": session, "model": "m"}))
            .await;
        claude
    }

    pub fn stop(&self, why: Failure, force: bool) {
        tell(&self.actor, RuntimeMsg::Stop { why, force });
    }

    pub fn kill_actor(&self) {
        self.actor.kill();
    }

    /// Waits until nothing is left of the job. The guard must report that once, as its last event.
    pub async fn end(&mut self) -> Option<Outcome> {
        loop {
            match eventually(self.events.recv()).await.expect("the guard reported no end") {
                JobEvent::Progress(progress) => self.progress.push(progress),
                JobEvent::Ended(outcome) => {
                    assert!(eventually(self.events.recv()).await.is_none(), "an event came after the end");
                    return outcome.map(|outcome| *outcome);
                }
                _ => {}
            }
        }
    }

    /// The outcome of a job that got its launcher, which must have been released once, for the same reason.
    pub async fn outcome(&mut self) -> Outcome {
        let outcome = self.end().await.expect("the job has no outcome");
        assert_eq!(self.launcher.releases(), [outcome.reason()]);
        outcome
    }

    pub async fn failure(&mut self) -> Failure {
        self.outcome().await.failure.expect("the job succeeded")
    }

    pub fn seconds_run(&self) -> u64 {
        self.started.elapsed().as_secs()
    }

    /// The sessions that the job put on its record before its end.
    pub fn sessions(&self) -> Vec<String> {
        let ids = self.progress.iter().filter_map(|progress| match progress {
            Progress::Session(session) => Some(session.id.to_string()),
            _ => None,
        });
        ids.collect()
    }

    /// The log's `system` lines of one subtype.
    pub fn logged(&mut self, wanted: &str) -> Vec<String> {
        let lines = self.log().iter().filter_map(|event| match event {
            Event::System { subtype, content } if subtype == wanted => Some(content.clone()),
            _ => None,
        });
        lines.collect()
    }

    /// The conversation in the log: texts as they are, and tool calls and results by their ids.
    pub fn conversation(&mut self) -> Vec<String> {
        let lines = self.log().iter().filter_map(|event| match event {
            Event::Assistant { content } => Some(content.clone()),
            Event::ToolUse { tool_use_id, .. } => Some(format!("call {tool_use_id}")),
            Event::ToolResult { tool_use_id, .. } => Some(format!("result {tool_use_id}")),
            _ => None,
        });
        lines.collect()
    }

    pub async fn wait_for_conversation(&mut self, expected: &[&str]) {
        eventually(async {
            while self.conversation().len() < expected.len() {
                sleep(Duration::from_millis(100)).await;
            }
        })
        .await;
        assert_eq!(self.conversation(), expected);
    }

    pub fn append_to_session_file(&self, session: &str, text: &str) {
        let path = self.launcher.transcripts.join(format!("{session}.jsonl"));
        let mut file = OpenOptions::new().create(true).append(true).open(path).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn log(&mut self) -> &[Event] {
        loop {
            let lines = self.reader.read().unwrap();
            if lines.is_empty() {
                return &self.log;
            }
            self.log.extend(lines.into_iter().map(|line| line.event));
        }
    }
}

/// The session that `claude` was told to write to.
pub(super) fn session_of(claude: &FakeProcess) -> String {
    claude.option("session-id").or(claude.option("resume")).unwrap().to_owned()
}

/// Gives the result of a success, and exits.
pub(super) async fn succeed(mut claude: FakeProcess) {
    claude.write_line(success()).await;
    claude.exit(0, "");
}

pub(super) fn success() -> Value {
    json!({
        "type": "result", "subtype": "success", "result": "done", "num_turns": 2,
        "model_usage_since_last_result": {"m": {"inputTokens": 10, "outputTokens": 5, "costUSD": 0.25}},
    })
}

/// A turn of the model. Its text is also its id.
pub(super) fn says(text: &str) -> Value {
    json!({"type": "assistant", "uuid": text, "message": {"content": [{"type": "text", "text": text}]}})
}

pub(super) fn calls(tool: &str, id: &str, input: Value) -> Value {
    let block = json!({"type": "tool_use", "name": tool, "id": id, "input": input});
    json!({"type": "assistant", "message": {"content": [block]}})
}

pub(super) fn cancelled() -> Failure {
    ExitReason::Cancelled.because("cancelled by a test")
}

pub(super) async fn pass_seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}
