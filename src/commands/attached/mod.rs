//! Submits a job, and sees its run to the end through any change of the fleet's owner.

mod printer;

use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use drover_actors::{
    Changes, History, HookStatus, Job, JobId, JobRequest, JobStatus, Refusal, RefusalCode, Run, StateDir,
    Status, View,
};
use futures_util::FutureExt;
pub(super) use printer::PrintOptions;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::printer::{OUTPUT_GRACE, Printer};
use super::approvals::ApprovalPrompt;
use crate::control::{Client, ConnectionLost, Owner, Request};
use crate::location::Location;
use crate::logging::{self, Format};
use crate::output;
use crate::signals::{INTERRUPTED, Signals};

const POLL: Duration = Duration::from_millis(40);
const APPROVALS_POLL: Duration = Duration::from_secs(1);

struct Attached<'a> {
    location: &'a Location,
    request: JobRequest,
    printer: Printer,
    /// The job that is being shown, once the request is accepted. A run's jobs are shown in the order of their queuing.
    shown: Option<Job>,
    /// When to say why that job has not begun.
    explain_at: Option<Instant>,
    /// Whether the run is an earlier request's, which an idempotency key has found. Ctrl-C then leaves it alone.
    is_onlooker: bool,
    /// Those that have ended with hooks.
    with_hooks: Vec<JobId>,
    signals: Signals,
    /// Set while this process runs the fleet itself.
    owner: Option<Owner>,
    interruptions: u32,
    approval_prompt: ApprovalPrompt,
}

#[derive(Debug, thiserror::Error)]
#[error("the run goes on, as this command did not start it; `drover cancel --run {0}` ends it")]
struct LeftRunning(JobId);

/// With `detach`, it returns as soon as the job is queued.
pub(super) async fn submit(
    request: JobRequest,
    detach: bool,
    options: PrintOptions,
    location: &Location,
) -> Result<ExitCode> {
    logging::start(Format::Text, "drover=error,drover_actors::fleet::outbox=off");
    if detach {
        let mut client = Client::supervisor(location, "--detach").await?;
        let job: Job = client.request(Request::Submit(request.clone().into())).await?;
        note_known_key(&request, &job);
        if options.json {
            output::json(&json!({"success": true, "job": job}))
        } else {
            output::line(job.id)
        }?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut attached = Attached {
        location,
        request,
        printer: Printer::start(options),
        shown: None,
        explain_at: None,
        is_onlooker: false,
        with_hooks: Vec::new(),
        signals: Signals::listen()?,
        owner: None,
        interruptions: 0,
        approval_prompt: ApprovalPrompt::default(),
    };
    let ended = attached.follow().await;
    attached.finish_printing().await;
    attached.release_ownership().await?;
    let succeeded = match ended {
        Err(error) if error.is::<LeftRunning>() => {
            output::note(error);
            false
        }
        ended => ended?,
    };
    attached.note_failed_hooks()?;
    Ok(match succeeded {
        true => ExitCode::SUCCESS,
        false if attached.interruptions > 0 => ExitCode::from(INTERRUPTED),
        false => ExitCode::FAILURE,
    })
}

impl Attached<'_> {
    /// Returns whether the run has succeeded.
    async fn follow(&mut self) -> Result<bool> {
        let mut told = false;
        loop {
            let client = Owner::connect_or_start(self.location, &mut self.owner).await?;
            let supervised = client.is_supervisor();
            let error = match self.follow_with(client).await {
                Ok(succeeded) => return Ok(succeeded),
                Err(error) => error,
            };
            let handing_over = error
                .downcast_ref::<Refusal>()
                .is_some_and(|refusal| refusal.code == RefusalCode::HandingOver);
            // An owner that died or handed over is succeeded. One that was stopped was meant to be.
            if !(error.is::<ConnectionLost>() || handing_over && !supervised) {
                return Err(error);
            }
            // A supervisor's job is to run with that supervisor's environment, and not with this one.
            let id = self.shown.as_ref().map_or(&self.request.id, |job| &job.id);
            let job = History::open(&self.location.state()?)?.job(id)?;
            if supervised && job.as_ref().is_some_and(|job| job.status == JobStatus::Pending) {
                return Err(Refusal::waits_for_supervisor(id).into());
            }
            self.request.was_supervised |= supervised && job.is_some();
            self.release_ownership().await?;
            if handing_over && !told {
                told = true;
                output::note("waiting for another drover to finish its jobs");
            }
            tokio::select! {
                () = sleep(POLL) => {}
                _ = self.signals.next_stop() => self.interruptions += 1,
            }
            if self.interruptions > 0
                && History::open(&self.location.state()?)?.job(&self.request.id)?.is_none()
            {
                std::process::exit(INTERRUPTED.into());
            }
        }
    }

    async fn follow_with(&mut self, mut client: Client) -> Result<bool> {
        let state = self.location.state()?;
        // Another `trigger` owns the fleet, and read its files before this command was given.
        if !client.is_supervisor() && self.owner.is_none() {
            client.request::<Changes>(Request::Reload).await?;
            client = Client::connect(&state).await?.ok_or(ConnectionLost)?;
        }
        let first: Job = client.request(Request::Submit(self.request.clone().into())).await?;
        if self.shown.is_none() {
            self.is_onlooker = note_known_key(&self.request, &first);
            self.show(first.clone());
        }
        (self.request.id, self.request.was_accepted) = (first.id, true);
        let ended = self.wait(&first.run_id, &state).await;
        self.catch_up(&state, ended.as_ref().ok().map(|(_, last)| &last.id))?;
        let (run, last) = ended?;
        let succeeded = run.status == JobStatus::Completed;
        self.end(last, Some(run));
        Ok(succeeded)
    }

    /// Returns the run and its last job, once it has ended.
    async fn wait(&mut self, run: &JobId, state: &StateDir) -> Result<(Run, Job)> {
        let cancel = async |force| {
            let mut client = Client::connect(state).await?.ok_or(ConnectionLost)?;
            let request = Request::CancelRun { run: run.clone(), force };
            anyhow::Ok(tokio::spawn(async move { client.request::<Run>(request).map(drop).await }))
        };
        // Ctrl-C came under an earlier owner. This one might otherwise answer that the run stays queued.
        let mut cancels_sent = self.interruptions;
        if cancels_sent > 0 && !self.is_onlooker {
            cancel(cancels_sent > 1).await?.await?;
        }
        let mut client = Client::connect(state).await?.ok_or(ConnectionLost)?;
        let mut ended = pin!(client.request(Request::WaitForRun(run.clone())));
        let mut approvals_due = tokio::time::interval(APPROVALS_POLL);
        loop {
            if self.interruptions > 0 && self.is_onlooker {
                return Err(LeftRunning(run.clone()).into());
            }
            // A second Ctrl-C forces the cancel.
            if cancels_sent < self.interruptions {
                cancels_sent = self.interruptions;
                cancel(cancels_sent > 1).await?;
            }
            tokio::select! {
                ended = &mut ended => return ended,
                _ = self.signals.next_stop() => self.interruptions += 1,
                () = sleep(POLL) => {}
            }
            if self.printer.has_ended() {
                self.catch_up(state, None)?;
            }
            let Some(job @ Job { id, item, .. }) = &self.shown else { continue };
            // Other items may run at the same time, and their logs are not read yet.
            let may_have_approval = self.printer.saw_approval()
                || item.is_some() && approvals_due.tick().now_or_never().is_some();
            self.approval_prompt.update(state, run, may_have_approval).await;
            if self.explain_at.take_if(|at| *at <= Instant::now()).is_some()
                && !self.printer.has_begun()
                && let Some(reason) = why_waiting(state, job).await
            {
                output::note(format_args!("{id} is waiting: {reason}"));
            }
        }
    }

    /// Moves on from each job that has ended to the next in its run, but not from `last`.
    fn catch_up(&mut self, state: &StateDir, last: Option<&JobId>) -> Result<()> {
        while let Some(shown) = self.shown.as_ref().filter(|shown| Some(&shown.id) != last) {
            let history = History::open(state)?;
            let Some(ended) = history.job(&shown.id)?.filter(|job| job.status.is_final()) else { break };
            let Some(next) = history.next_in_run(&ended)? else { break };
            self.end(ended, None);
            self.show(next);
        }
        Ok(())
    }

    fn show(&mut self, job: Job) {
        self.printer.begin(&job);
        self.shown = Some(job);
        self.explain_at = Some(Instant::now() + Duration::from_millis(500));
    }

    /// `run` is given with its last job.
    fn end(&mut self, job: Job, run: Option<Run>) {
        self.with_hooks.extend((!job.hooks.is_empty()).then(|| job.id.clone()));
        self.printer.end(job, run);
    }

    async fn finish_printing(&mut self) {
        let Self { printer, signals, interruptions, .. } = self;
        let give_up =
            async { if *interruptions > 0 { sleep(OUTPUT_GRACE).await } else { signals.next_stop().await } };
        printer.finish(give_up).await;
    }

    fn note_failed_hooks(&self) -> Result<()> {
        for id in &self.with_hooks {
            let hooks =
                History::open(&self.location.state()?)?.job(id)?.into_iter().flat_map(|job| job.hooks);
            for hook in hooks.filter(|hook| hook.status == HookStatus::Failed) {
                output::note(format_args!(
                    "the hook {} failed: {}",
                    hook.name,
                    hook.detail.unwrap_or_default()
                ));
            }
        }
        Ok(())
    }

    /// Gives up the fleet, if this process runs it, once its hooks are delivered and the jobs of other
    /// commands have ended.
    async fn release_ownership(&mut self) -> Result<()> {
        let Some(owner) = self.owner.take() else { return Ok(()) };
        let fleet = owner.fleet.clone();
        let mut finished = pin!(owner.finish());
        let mut notice_due = pin!(sleep(Duration::from_millis(1500)).fuse());
        loop {
            tokio::select! {
                finished = &mut finished => return finished,
                () = &mut notice_due => {
                    output::note("staying for hooks, and for any jobs of other triggers; Ctrl-C gives them up");
                }
                _ = self.signals.next_stop() => fleet.shut_down(Some(Duration::ZERO)),
            }
        }
    }
}

async fn why_waiting(state: &StateDir, Job { id, agent, .. }: &Job) -> Option<String> {
    let request = Request::Status(View::Agent(agent.to_string()));
    let status: Status = Client::connect(state).await.ok()??.request(request).await.ok()?;
    status.agents.into_iter().flat_map(|agent| agent.waiting).find(|job| job.job_id == *id)?.reason
}

/// Says so if the request's key has found an earlier request's job, and returns whether it has.
fn note_known_key(request: &JobRequest, job: &Job) -> bool {
    let is_known = job.created_at.as_millisecond() != request.created_at.as_millisecond();
    if is_known {
        let Job { id, status, .. } = job;
        output::note(format_args!(
            "{id} ({status}) already has that idempotency key, so nothing new is queued"
        ));
    }
    is_known
}
