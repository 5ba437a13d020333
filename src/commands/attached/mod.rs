//! Submits a job, and sees its run to the end through any change of the fleet's owner.

mod printer;

use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use drover_actors::{
    Changes, History, HookStatus, Job, JobId, JobRequest, JobStatus, Refusal, RefusalCode, Run, StateDir,
    Status,
};
use futures_util::FutureExt;
pub(super) use printer::PrintOptions;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::printer::{Ending, OUTPUT_GRACE, Printer};
use super::approvals::ApprovalPrompt;
use crate::control::{Client, ConnectionLost, Owner, Request};
use crate::location::Location;
use crate::logging::{self, Format};
use crate::output;
use crate::signals::{INTERRUPTED, Signals};

const POLL: Duration = Duration::from_millis(40);

struct Attached<'a> {
    location: &'a Location,
    request: JobRequest,
    printer: Printer,
    /// The job that is being shown, once the request is accepted. A run's jobs are shown in the order of their queuing.
    shown: Option<Job>,
    /// Those that have ended with hooks.
    with_hooks: Vec<JobId>,
    signals: Signals,
    /// Set while this process runs the fleet itself.
    owner: Option<Owner>,
    interruptions: u32,
    approval_prompt: ApprovalPrompt,
}

enum Sequel {
    Job(Box<Job>),
    /// The run is `None` if it has just been pruned.
    End(Option<Run>),
}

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
        with_hooks: Vec::new(),
        signals: Signals::listen()?,
        owner: None,
        interruptions: 0,
        approval_prompt: ApprovalPrompt::default(),
    };
    let ended = attached.follow().await;
    attached.finish_printing().await;
    attached.release_ownership().await?;
    let succeeded = ended?;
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
                return Err(stays_queued(id).into());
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
        (self.request.id, self.request.was_accepted) = (first.id.clone(), true);
        let mut job = self.shown.clone().unwrap_or_else(|| {
            note_known_key(&self.request, &first);
            self.show(&first);
            first
        });
        let mut cancels_sent = 0;
        loop {
            if !job.status.is_final() {
                job = self.wait(&job.id, &state, &mut cancels_sent).await?;
            }
            self.with_hooks.extend((!job.hooks.is_empty()).then(|| job.id.clone()));
            match self.sequel(&job, &state, &mut cancels_sent).await? {
                Sequel::Job(next) => {
                    self.printer.end(std::mem::replace(&mut job, *next), Ending::RunGoesOn);
                    self.show(&job);
                }
                Sequel::End(run) => {
                    let succeeded = has_succeeded(&job, run.as_ref())?;
                    self.printer.end(job, Ending::Last { succeeded, run });
                    return Ok(succeeded);
                }
            }
        }
    }

    /// What comes after `job`, which has ended. Whatever follows from a job is stored together with its end.
    async fn sequel(&mut self, job: &Job, state: &StateDir, cancels_sent: &mut u32) -> Result<Sequel> {
        loop {
            if let Some(next) = History::open(state)?.next_in_run(job)? {
                return Ok(Sequel::Job(Box::new(next)));
            }
            let run = History::open(state)?.run(&job.run_id)?;
            let jobs = run.as_ref().map_or(&[][..], |run| &run.jobs);
            // A rerun may have joined a stage whose other jobs are still under way.
            match jobs.iter().find(|job| !job.status.is_final()) {
                Some(unfinished) => _ = self.wait(&unfinished.id, state, cancels_sent).await?,
                None if jobs.last().is_none_or(|last| last.id == job.id) => return Ok(Sequel::End(run)),
                None => {}
            }
        }
    }

    fn show(&mut self, job: &Job) {
        self.printer.begin(job);
        self.shown = Some(job.clone());
    }

    /// Returns the job once it has ended.
    async fn wait(&mut self, id: &JobId, state: &StateDir, cancels_sent: &mut u32) -> Result<Job> {
        let mut client = Client::connect(state).await?.ok_or(ConnectionLost)?;
        let mut ended = pin!(client.request::<Job>(Request::Wait(id.clone())));
        let mut explain_at = Some(Instant::now() + Duration::from_millis(500));
        loop {
            // A second Ctrl-C forces the cancel.
            if *cancels_sent < self.interruptions {
                *cancels_sent = self.interruptions;
                let mut canceller = Client::connect(state).await?.ok_or(ConnectionLost)?;
                let request = Request::CancelRun { job: id.clone(), force: *cancels_sent > 1 };
                tokio::spawn(async move { canceller.request::<()>(request).map(drop).await });
            }
            tokio::select! {
                job = &mut ended => return Some(job?).filter(|job| job.status.is_final()).ok_or(stays_queued(id).into()),
                _ = self.signals.next_stop() => self.interruptions += 1,
                () = sleep(POLL) => {}
            }
            if self.printer.has_begun() {
                explain_at = None;
            }
            self.approval_prompt.update(state, id, self.printer.saw_approval()).await;
            if explain_at.take_if(|at| *at <= Instant::now()).is_some()
                && let Some(reason) = why_waiting(state, id).await
            {
                output::note(format_args!("{id} is waiting: {reason}"));
            }
        }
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

async fn why_waiting(state: &StateDir, id: &JobId) -> Option<String> {
    let status: Status = Client::connect(state).await.ok()??.request(Request::Status).await.ok()?;
    status.agents.into_iter().flat_map(|agent| agent.waiting).find(|job| job.job_id == *id)?.reason
}

fn has_succeeded(last: &Job, run: Option<&Run>) -> Result<bool, Refusal> {
    match run {
        Some(run) => Ok(run.status == JobStatus::Completed),
        None if last.schedule.is_none() => Ok(last.status == JobStatus::Completed),
        None => Err(RefusalCode::JobNotFound.because(format!(
            "the run {} was pruned before its end was read; raise `history.keep`",
            last.run_id
        ))),
    }
}

fn stays_queued(id: &JobId) -> Refusal {
    RefusalCode::NotRunning
        .because(format!("the supervisor is gone; {id} stays queued, and runs at the next start"))
}

fn note_known_key(request: &JobRequest, job: &Job) {
    if request.idempotency_key.is_some()
        && job.created_at.as_millisecond() != request.created_at.as_millisecond()
    {
        output::note(format_args!("{} already has that idempotency key, so nothing new is queued", job.id));
    }
}
