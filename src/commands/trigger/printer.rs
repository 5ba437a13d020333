//! Prints a job as it goes. It has a thread of its own, so that a slow terminal cannot keep Ctrl-C waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use drover_actors::{Event, Job, JobStatus, LogReader};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::output::event::{self, Detail};
use crate::output::{self, styled};

/// How often the log is read for new lines.
const POLL: Duration = Duration::from_millis(40);

/// How long output may take after Ctrl-C.
pub(super) const OUTPUT_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct PrintOptions {
    pub json: bool,
    pub quiet: bool,
}

pub(super) struct Printer {
    flags: Arc<Flags>,
    ended: mpsc::Sender<Job>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Flags {
    has_begun: AtomicBool,
    saw_approval: AtomicBool,
    skips_the_rest: AtomicBool,
}

impl Printer {
    pub fn start(mut log: LogReader, options: PrintOptions) -> Self {
        let flags = Arc::<Flags>::default();
        let (ended, end) = mpsc::channel();
        let shared = flags.clone();
        let thread = tokio::task::spawn_blocking(move || {
            loop {
                let received = end.recv_timeout(POLL);
                options.print_new(&mut log, &shared);
                match received {
                    Ok(job) => return options.print_outcome(&job),
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
        });
        Self { flags, ended, thread }
    }

    /// Whether the log has had a line.
    pub fn has_begun(&self) -> bool {
        self.flags.has_begun.load(Ordering::SeqCst)
    }

    /// Whether an approval has been asked for or settled since the last time.
    pub fn saw_approval(&self) -> bool {
        self.flags.saw_approval.swap(false, Ordering::SeqCst)
    }

    /// Prints the rest of the log, and how the job ended if that is known. Once `give_up` completes, the
    /// rest is left out.
    pub async fn finish(self, job: Option<Job>, give_up: impl Future<Output = ()>) {
        let Self { flags, ended, mut thread } = self;
        if let Some(job) = job {
            let _ = ended.send(job);
        }
        // Without a job, the closed channel is what ends the thread.
        drop(ended);
        tokio::select! {
            _ = &mut thread => {}
            () = give_up => {
                flags.skips_the_rest.store(true, Ordering::SeqCst);
                let _ = tokio::time::timeout(OUTPUT_GRACE, thread).await;
            }
        }
    }
}

/// A closed stdout must not abandon the job, so nothing here fails.
impl PrintOptions {
    fn print_new(self, log: &mut LogReader, flags: &Flags) {
        let lines = std::iter::from_fn(|| log.read().ok().filter(|lines| !lines.is_empty())).flatten();
        for line in lines.take_while(|_| !flags.skips_the_rest.load(Ordering::SeqCst)) {
            flags.has_begun.store(true, Ordering::SeqCst);
            let _ = match self {
                Self { quiet: true, .. } => Ok(()),
                Self { json: true, .. } => output::json(&json!({"type": "message", "data": line})),
                _ if line.event.is_last() => Ok(()),
                _ => event::lines(&line.event, Detail::Brief).iter().try_for_each(output::line),
            };
            if matches!(&line.event, Event::System { subtype, .. } if subtype == "approval") {
                flags.saw_approval.store(true, Ordering::SeqCst);
            }
        }
    }

    fn print_outcome(self, job: &Job) {
        let success = job.status == JobStatus::Completed;
        if self.json {
            return drop(output::json(&json!({"success": success, "job": job})));
        }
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
}
