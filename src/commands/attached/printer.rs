//! Prints a run as it goes. It has a thread of its own, so that a slow terminal cannot keep Ctrl-C waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use drover_actors::{Event, Job, JobId, JobStatus, LogReader, Run};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::output::event::{self, Detail};
use crate::output::{self, BOLD, styled};

/// How often the log is read for new lines.
const POLL: Duration = Duration::from_millis(40);

/// How long output may take after Ctrl-C.
pub(super) const OUTPUT_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(in crate::commands) struct PrintOptions {
    pub json: bool,
    pub quiet: bool,
}

pub(super) struct Printer {
    flags: Arc<Flags>,
    /// Dropping it ends the thread.
    steps: Option<mpsc::Sender<Step>>,
    thread: JoinHandle<()>,
}

enum Step {
    Begin(Job),
    End(Job, Option<Run>),
}

#[derive(Default)]
struct Flags {
    has_begun: AtomicBool,
    has_ended: AtomicBool,
    saw_approval: AtomicBool,
    skips_the_rest: AtomicBool,
}

impl Printer {
    pub fn start(options: PrintOptions) -> Self {
        let flags = Arc::<Flags>::default();
        let (sender, steps) = mpsc::channel();
        let shared = flags.clone();
        let thread = tokio::task::spawn_blocking(move || {
            let mut shown: Option<(JobId, LogReader)> = None;
            loop {
                let received = steps.recv_timeout(POLL);
                shown.iter_mut().for_each(|(id, log)| options.print_new(id, log, &shared));
                match received {
                    Ok(Step::Begin(job)) => {
                        shared.has_begun.store(false, Ordering::SeqCst);
                        shared.has_ended.store(false, Ordering::SeqCst);
                        options.print_heading(&job);
                        shown = Some((job.id.clone(), LogReader::of(&job)));
                    }
                    Ok(Step::End(job, run)) => options.print_ending(&job, run),
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
        });
        Self { flags, steps: Some(sender), thread }
    }

    /// Follows this job's log from now on.
    pub fn begin(&self, job: &Job) {
        self.send(Step::Begin(job.clone()));
    }

    /// Prints how the job has ended. `run` is given with its last job.
    pub fn end(&self, job: Job, run: Option<Run>) {
        self.send(Step::End(job, run));
    }

    /// Whether the log that it follows has had a line.
    pub fn has_begun(&self) -> bool {
        self.flags.has_begun.load(Ordering::SeqCst)
    }

    /// Whether that log has had its last line.
    pub fn has_ended(&self) -> bool {
        self.flags.has_ended.load(Ordering::SeqCst)
    }

    /// Whether an approval has been asked for or settled since the last time.
    pub fn saw_approval(&self) -> bool {
        self.flags.saw_approval.swap(false, Ordering::SeqCst)
    }

    /// Prints all that is left. Once `give_up` completes, the rest of the logs is left out.
    pub async fn finish(&mut self, give_up: impl Future<Output = ()>) {
        self.steps = None;
        tokio::select! {
            _ = &mut self.thread => {}
            () = give_up => {
                self.flags.skips_the_rest.store(true, Ordering::SeqCst);
                let _ = tokio::time::timeout(OUTPUT_GRACE, &mut self.thread).await;
            }
        }
    }

    fn send(&self, step: Step) {
        if let Some(steps) = &self.steps {
            let _ = steps.send(step);
        }
    }
}

/// A closed stdout must not abandon the job, so nothing here fails.
impl PrintOptions {
    fn print_new(self, id: &JobId, log: &mut LogReader, flags: &Flags) {
        let lines = std::iter::from_fn(|| log.read().ok().filter(|lines| !lines.is_empty())).flatten();
        for line in lines.take_while(|_| !flags.skips_the_rest.load(Ordering::SeqCst)) {
            flags.has_begun.store(true, Ordering::SeqCst);
            flags.has_ended.store(line.event.is_last(), Ordering::SeqCst);
            let _ = match self {
                Self { quiet: true, .. } => Ok(()),
                Self { json: true, .. } => {
                    output::json(&json!({"type": "message", "jobId": id, "data": line}))
                }
                _ if line.event.is_last() => Ok(()),
                _ => event::lines(&line, Detail::Brief).iter().try_for_each(output::line),
            };
            if matches!(&line.event, Event::System { subtype, .. } if subtype == "approval") {
                flags.saw_approval.store(true, Ordering::SeqCst);
            }
        }
    }

    fn print_heading(self, job: &Job) {
        if !self.json && job.parent_id.is_some() {
            let step = output::step(job.item, job.attempt).map(|step| format!(", {step}"));
            let _ = output::line(styled(BOLD, format_args!("{}{}", job.agent, step.unwrap_or_default())));
        }
    }

    fn print_ending(self, job: &Job, run: Option<Run>) {
        let _ = match (run, self) {
            (run, Self { json: false, .. }) => {
                print_outcome(job);
                run.map_or(Ok(()), |run| output::print_run(&run, None))
            }
            (Some(run), _) => {
                output::json(&json!({"success": run.status == JobStatus::Completed, "job": job, "run": run}))
            }
            (None, Self { quiet: true, .. }) => Ok(()),
            (None, _) => output::json(&json!({"type": "job", "job": job})),
        };
    }
}

fn print_outcome(job: &Job) {
    let success = job.status == JobStatus::Completed;
    let mut facts = Vec::new();
    facts.extend(job.duration_seconds.map(output::duration));
    facts.extend(output::cost_of(job));
    facts.extend(job.changes.as_ref().map(output::changes));
    if !job.blocked_hosts.is_empty() {
        let hosts = output::count(job.blocked_hosts.len(), "host");
        facts.push(format!("{hosts} blocked (see `docker.egress`)"));
    }
    if !job.permission_denials.is_empty() {
        let calls = output::count(job.permission_denials.len(), "tool call");
        facts.push(format!("{calls} denied (`drover job` lists them)"));
    }
    if !job.warnings.is_empty() {
        facts.push(output::count(job.warnings.len(), "warning"));
    }
    let outcome = styled(
        output::status_style(job.status),
        format_args!("{} {}", if success { "✓" } else { "✗" }, output::outcome(job)),
    );
    let facts: String = facts.iter().map(|fact| format!(", {fact}")).collect();
    let _ = output::line(format_args!("{outcome}: {}{facts}", job.id));
    if let Some(url) = &job.pull_request_url {
        let _ = output::line(output::plain(url));
    }
    if let Some(error) = &job.error {
        output::note(error);
    }
}
