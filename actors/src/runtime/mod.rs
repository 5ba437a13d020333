//! Runs one job. A [`Runtime`] decides how `claude` is spoken to, a [`Launcher`] decides where it
//! runs, and the RuntimeActor decides when it has to stop.

pub(crate) mod actor;
mod approvals;
mod calls;
pub(crate) mod cli;
pub(crate) mod credential;
pub(crate) mod invocation;
pub(crate) mod launcher;
mod message;
pub(crate) mod order;
mod pump;
pub(crate) mod sdk;
mod stamp;
mod standby;
pub(crate) mod transcript;
mod verdict;

use std::sync::Arc;

use async_trait::async_trait;
use drover_config::Login;
use tokio_util::sync::CancellationToken;

use self::calls::OpenCalls;
use self::invocation::Conversation;
use self::launcher::processes::JOB_ID;
use self::launcher::{Command, Exit, Launcher, Leftovers, Process};
use self::order::{Brief, Order};
use self::pump::{Feedback, Pump};
use self::verdict::Evidence;
use crate::event::Event;
use crate::job::{ExitReason, Failure, Outcome};
use crate::policy::session::Plan;
use crate::store::{JobLog, Progress};
use crate::support::now;

#[async_trait]
pub(crate) trait Runtime: Send + Sync {
    /// Starts `claude`, gives it the prompt, and feeds the pump until the process has exited.
    async fn run(&self, run: &mut Run<'_>) -> Result<Exit, Failure>;
}

pub(crate) struct Run<'a> {
    launcher: &'a dyn Launcher,
    pump: Pump,
    /// Asks `claude` to stop in good order, which lets it report what it has spent.
    interrupt: CancellationToken,
}

/// How a run went. The RuntimeActor has the last word, as it knows whether it stopped the job.
#[derive(Default)]
pub(crate) struct Report {
    outcome: Outcome,
    /// Its end, redacted.
    stderr: String,
    leftovers: Option<Leftovers>,
}

/// The RuntimeActor's ways to end a run.
#[derive(Clone, Default)]
struct Stops {
    interrupt: CancellationToken,
    /// The process cannot be stopped, so the job is judged by what it has said so far.
    abandon: CancellationToken,
}

impl Run<'_> {
    async fn until_exit(
        &mut self,
        runtime: &dyn Runtime,
        abandon: &CancellationToken,
    ) -> Result<Exit, Failure> {
        let lost = Exit { leftovers: Some(Leftovers::Unknown), ..Exit::default() };
        abandon.run_until_cancelled(runtime.run(self)).await.unwrap_or(Ok(lost))
    }

    async fn spawn(&self, flags: &[&str], variable: Option<(&str, &str)>) -> Result<Process, Failure> {
        let mut args: Vec<_> = flags.iter().map(ToString::to_string).collect();
        args.extend(invocation::unattended(&self.pump.order));
        args.extend(invocation::arguments(&self.pump.order, self.launcher, &self.pump.credential)?);
        args.extend(self.pump.conversation.arguments());
        let job = (JOB_ID, self.pump.order.ticket.id().as_str());
        let variables: Vec<_> = invocation::VARIABLES.into_iter().chain([job]).chain(variable).collect();
        self.launcher.spawn(Command { args, variables: &variables, credential: &self.pump.credential }).await
    }
}

async fn execute(
    order: Arc<Order>,
    runtime: &dyn Runtime,
    launcher: &dyn Launcher,
    feedback: Feedback,
    Stops { interrupt, abandon }: Stops,
) -> Result<Report, Failure> {
    let login = Login::read(&order.fleet.environment);
    let log = redacting(&order.log, login.clone())?;
    let place = launcher.place();
    let credential = credential::choose(&order.fleet, &order.agent, place, login.as_ref());
    order.ticket.report(Progress::Launching {
        place,
        billing: credential.billing(),
        credential: credential.to_string(),
    });
    credential::check(&credential, &order.agent, place, now())?;

    let (conversation, evidence) = (Conversation::new(order.session), Evidence::default());
    let pump = Pump {
        order: order.clone(),
        log,
        credential,
        place,
        conversation,
        feedback,
        evidence,
        tap: order.meter.tap(),
        calls: OpenCalls::new(&order.agent, launcher),
    };
    let mut run = Run { launcher, pump, interrupt };
    let mut exit = run.until_exit(runtime, &abandon).await?;
    if matches!(order.brief, Brief::ToCome(_)) && !run.pump.evidence.was_prompted {
        // It has done nothing, so its container is as good as after a success.
        return Ok(Report::default());
    }
    if let Some(id) = order.session.existing().filter(|_| run.pump.evidence.refused_to_begin()) {
        let said = run.pump.evidence.ending.take().map(|ending| ending.errors.join("; ")).unwrap_or_default();
        let why = format!("session {id} cannot be resumed, as its transcript is gone or unreadable ({said})");
        if order.session != Plan::Continue(id) || run.interrupt.is_cancelled() {
            return Err(ExitReason::Error.because(format!("{why}; start a new one with --fresh")));
        }
        run.pump.record(vec![Event::notice(format!("starting a fresh session: {why}"))])?;
        (run.pump.conversation, run.pump.evidence) = (Conversation::new(Plan::Fresh), Evidence::default());
        exit = run.until_exit(runtime, &abandon).await?;
    }

    let Pump { evidence, credential, log, .. } = run.pump;
    let stderr = verdict::end_of_stderr(&exit, &log.secrets);
    let mut outcome = evidence.judge(exit.code, &stderr, &order, &credential);
    outcome.redact(&log.secrets);
    Ok(Report { outcome, stderr, leftovers: exit.leftovers })
}

/// The login file changes between jobs, so its tokens cannot be known when the config loads.
fn redacting(log: &JobLog, login: Option<Login>) -> Result<JobLog, Failure> {
    let mut log = log.clone();
    if let Some(login) = login {
        log.secrets = log
            .secrets
            .with(credential::secrets_of(login))
            .map_err(|error| ExitReason::Error.because(error.to_string()))?
            .into();
    }
    Ok(log)
}
