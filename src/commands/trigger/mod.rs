//! `drover trigger`

mod printer;

use std::io::Read;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use drover_actors::{
    Changes, History, HookStatus, Job, JobId, JobRequest, JobStatus, LogReader, Refusal, RefusalCode,
    SessionRequest, Status,
};
use futures_util::FutureExt;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::printer::{OUTPUT_GRACE, PrintOptions, Printer};
use super::approvals::ApprovalPrompt;
use crate::control::{Client, ConnectionLost, Owner, Request};
use crate::location::{Location, sandbox_is_switched_off};
use crate::logging::{self, Format};
use crate::output;
use crate::signals::{INTERRUPTED, Signals};

const POLL: Duration = Duration::from_millis(40);

#[derive(clap::Args)]
pub struct Args {
    /// The agent's qualified name
    agent: String,

    /// The prompt, or `-` to read it from stdin [default: the schedule's or the agent's]
    #[arg(short, long, allow_hyphen_values = true)]
    prompt: Option<String>,

    /// Use this schedule's prompt
    #[arg(short = 'S', long)]
    schedule: Option<String>,

    /// The piece of work that the job belongs to: its jobs run in order, in one session and on one branch
    #[arg(long, value_name = "KEY")]
    subject: Option<String>,
    /// Queue the job with the supervisor, and return
    #[arg(short, long, conflicts_with = "wait")]
    detach: bool,

    /// Start a new session, instead of resuming the agent's latest
    #[arg(long, conflicts_with_all = ["resume", "fork"])]
    fresh: bool,

    /// Resume this session, or the one that this job ran in
    #[arg(long, value_name = "ID")]
    resume: Option<String>,

    /// Branch off the session, and leave the original as it is
    #[arg(long)]
    fork: bool,

    /// Run a Docker agent on the host, with no sandbox
    #[arg(long)]
    no_sandbox: bool,

    /// Print only how the job ended
    #[arg(short, long)]
    quiet: bool,

    /// Accepted as in herdctl; waiting is the default
    #[arg(short, long)]
    wait: bool,
}

/// Sees a job to its end, through any change of the fleet's owner.
struct AttachedJob<'a> {
    location: &'a Location,
    request: JobRequest,
    options: PrintOptions,
    /// Set once the job is accepted, and so has its id for good.
    printer: Option<Printer>,
    signals: Signals,
    /// Set while this process runs the fleet itself.
    owner: Option<Owner>,
    interruptions: u32,
    approval_prompt: ApprovalPrompt,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<ExitCode> {
    logging::start(Format::Text, "drover=error,drover_actors::fleet::outbox=off");
    let (detach, quiet) = (args.detach, args.quiet);
    let request = args.into_request()?;
    if detach {
        let job: Job =
            Client::supervisor(location, "--detach").await?.request(Request::Submit(request)).await?;
        if json { output::json(&json!({"success": true, "job": job})) } else { output::line(job.id) }?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut attached = AttachedJob {
        location,
        request,
        options: PrintOptions { json, quiet },
        printer: None,
        signals: Signals::listen()?,
        owner: None,
        interruptions: 0,
        approval_prompt: ApprovalPrompt::default(),
    };
    let ended = attached.follow().await;
    attached.finish_printing(ended.as_ref().ok().cloned()).await;
    attached.release_ownership().await?;
    let job = ended?;
    if !job.hooks.is_empty() {
        let hooks = History::open(&location.state()?)?.job(&job.id)?.map(|job| job.hooks).unwrap_or_default();
        for hook in hooks.into_iter().filter(|hook| hook.status == HookStatus::Failed) {
            output::note(format_args!("the hook {} failed: {}", hook.name, hook.detail.unwrap_or_default()));
        }
    }
    Ok(match job.status {
        JobStatus::Completed => ExitCode::SUCCESS,
        _ if attached.interruptions > 0 => ExitCode::from(INTERRUPTED),
        _ => ExitCode::FAILURE,
    })
}

impl Args {
    fn into_request(self) -> Result<JobRequest> {
        let session = SessionRequest::from_flags(self.fresh, self.resume, self.fork);
        let prompt = if self.prompt.as_deref() == Some("-") { Some(read_stdin()?) } else { self.prompt };
        let no_sandbox = self.no_sandbox || sandbox_is_switched_off();
        let mut request = JobRequest::new(&self.agent);
        request.schedule = self.schedule;
        request.prompt = prompt;
        request.subject = self.subject;
        request.session = session;
        request.no_sandbox = no_sandbox;
        Ok(request)
    }
}

fn read_stdin() -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(JobRequest::MAX_PROMPT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .context("cannot read the prompt")?;
    if bytes.len() > JobRequest::MAX_PROMPT_BYTES {
        return Err(Refusal::prompt_too_long().into());
    }
    Ok(String::from_utf8(bytes)
        .map_err(|_| RefusalCode::InvalidPrompt.because("the prompt on stdin is not UTF-8"))?)
}

impl AttachedJob<'_> {
    async fn follow(&mut self) -> Result<Job> {
        let mut told = false;
        loop {
            let client = Owner::connect_or_start(self.location, &mut self.owner).await?;
            let supervised = client.is_supervisor();
            let error = match self.follow_with(client).await {
                Ok(job) => return Ok(job),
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
            let id = &self.request.id;
            if supervised
                && History::open(&self.location.state()?)?
                    .job(id)?
                    .is_some_and(|job| job.status == JobStatus::Pending)
            {
                let why = format!("the supervisor is gone; {id} stays queued, and runs at the next start");
                return Err(RefusalCode::NotRunning.because(why).into());
            }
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

    async fn follow_with(&mut self, mut client: Client) -> Result<Job> {
        let state = self.location.state()?;
        // Another `trigger` owns the fleet, and read its files before this command was given.
        if !client.is_supervisor() && self.owner.is_none() {
            client.request::<Changes>(Request::Reload).await?;
            client = Client::connect(&state).await?.ok_or(ConnectionLost)?;
        }
        let id = client.request::<Job>(Request::Submit(self.request.clone())).await?.id;
        self.request.was_accepted = true;
        self.request.id = id.clone();
        let printer =
            self.printer.get_or_insert_with(|| Printer::start(LogReader::new(&state, &id), self.options));
        let mut client = Client::connect(&state).await?.ok_or(ConnectionLost)?;
        let mut ended = pin!(client.request(Request::Wait(id.clone())));
        let mut explain_at = Some(Instant::now() + Duration::from_millis(500));
        let mut cancels_sent = 0;
        loop {
            // A second Ctrl-C forces the cancel.
            if cancels_sent < self.interruptions {
                cancels_sent = self.interruptions;
                let mut canceller = Client::connect(&state).await?.ok_or(ConnectionLost)?;
                let request = Request::Cancel { job: id.clone(), force: cancels_sent > 1 };
                tokio::spawn(async move { canceller.request::<Job>(request).map(drop).await });
            }
            tokio::select! {
                job = &mut ended => return job,
                _ = self.signals.next_stop() => self.interruptions += 1,
                () = sleep(POLL) => {}
            }
            if printer.has_begun() {
                explain_at = None;
            }
            self.approval_prompt.update(&state, &id, printer.saw_approval()).await;
            if explain_at.take_if(|at| *at <= Instant::now()).is_some()
                && let Some(reason) = why_waiting(&state, &id).await
            {
                output::note(format_args!("{id} is waiting: {reason}"));
            }
        }
    }

    async fn finish_printing(&mut self, job: Option<Job>) {
        let Some(printer) = self.printer.take() else { return };
        let give_up = async {
            if self.interruptions > 0 { sleep(OUTPUT_GRACE).await } else { self.signals.next_stop().await }
        };
        printer.finish(job, give_up).await;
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

async fn why_waiting(state: &drover_actors::StateDir, id: &JobId) -> Option<String> {
    let status: Status = Client::connect(state).await.ok()??.request(Request::Status).await.ok()?;
    status.agents.into_iter().flat_map(|agent| agent.waiting).find(|job| job.job_id == *id)?.reason
}
