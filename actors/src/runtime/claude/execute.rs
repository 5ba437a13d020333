//! Runs `claude` for a job, and judges the result.

use std::sync::Arc;

use drover_config::{Credential, Login};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::invocation::Conversation;
use super::pump::{ActorLink, Pump};
use super::run::{Run, Runtime};
use super::steering::Steering;
use super::verdict::{self, Evidence};
use crate::job::{Event, ExitReason, Failure, MESSAGE_UNREAD, Outcome, Progress, SessionPlan};
use crate::launcher::{ApiRoute, JobEvent, LaunchContext, Launcher, credential};
use crate::process::{Exit, Leftovers};
use crate::runtime::spec::PromptSource;
use crate::store::JobLog;
use crate::support::clock::now;

const STDERR_SHOWN: usize = 2000;

/// What one `claude` is to do.
pub(crate) struct Attempt {
    pub session: SessionPlan,
    pub prompt: PromptSource,
    /// What drover adds to the system prompt.
    pub briefing: Option<String>,
    /// The turns that the job has already taken.
    pub turns_used: u64,
    /// What it has spent since its launch.
    pub spent_usd: f64,
}

/// How a run went. The RuntimeActor has the last word, as it knows whether it stopped the job.
#[derive(Default)]
pub(crate) struct RunReport {
    pub outcome: Outcome,
    /// The end of `claude`'s stderr, redacted.
    pub stderr: String,
    pub leftovers: Option<Leftovers>,
    /// The session, if `claude` has done its prompt and succeeded.
    pub answered_in: Option<Uuid>,
}

impl RunReport {
    /// Takes the report of the job's next run in this one's place, and keeps what both have used.
    pub fn add(&mut self, next: Self) {
        let Outcome { usage, denials, .. } = std::mem::replace(self, next).outcome;
        if let Some(earlier) = usage {
            self.outcome.usage.get_or_insert_default().add(&earlier);
        }
        self.outcome.denials.splice(..0, denials);
        self.outcome.limit_denials();
    }
}

/// The RuntimeActor's ways to end a run.
#[derive(Clone, Default)]
pub(crate) struct StopTokens {
    pub interrupt: CancellationToken,
    /// The process cannot be stopped, so the job is judged by what it has said so far.
    pub abandon: CancellationToken,
}

/// Runs `claude` until it has exited. A session that was only continued gives way to a fresh one if it is gone.
pub(crate) async fn execute(
    context: Arc<LaunchContext>,
    Attempt { session, prompt, briefing, turns_used, spent_usd }: Attempt,
    runtime: &dyn Runtime,
    launcher: &dyn Launcher,
    actor: ActorLink,
    StopTokens { interrupt, abandon }: StopTokens,
) -> Result<RunReport, Failure> {
    let login = Login::read(&context.fleet.environment);
    let log = redacting(&context.job.log, login.clone())?;
    let credential = authenticate(&context, launcher, login)?;
    let (prompt, task, offers) = match prompt {
        PromptSource::Given(prompt) => (Some(prompt), None, None),
        PromptSource::CarryOn { prompt, task } => (Some(prompt), Some(task), None),
        PromptSource::Standby(offers) => (None, None, Some(offers)),
        PromptSource::Answered => return Err(ExitReason::Error.because("the job has run already")),
    };
    let pump = Pump::new(context, launcher, log, credential, session, prompt, actor);
    let mut run = Run { launcher, pump, interrupt, briefing, turns_used, spent_usd, offers };
    let mut exit = run.until_exit(runtime, &abandon).await?;
    if run.pump.prompt.is_none() {
        // A standby that got no job has done nothing, so its container is as good as after a success.
        return Ok(RunReport::default());
    }
    if let Some(id) = session.existing()
        && run.pump.evidence.refused_to_begin()
    {
        let errors =
            run.pump.evidence.result.take().map(|result| result.errors.join("; ")).unwrap_or_default();
        let why =
            format!("session {id} cannot be resumed, as its transcript is gone or unreadable ({errors})");
        if session != SessionPlan::Continue(id) || run.interrupt.is_cancelled() {
            return Err(ExitReason::Error.because(format!("{why}; start a new one with --fresh")));
        }
        run.pump.record(vec![Event::notice(format!("starting a fresh session: {why}"))])?;
        run.pump.conversation = Conversation::new(SessionPlan::Fresh);
        (run.pump.evidence, run.pump.steering) = (Evidence::default(), Steering::default());
        run.pump.prompt = task.or(run.pump.prompt.take());
        exit = run.until_exit(runtime, &abandon).await?;
    }
    Ok(report(&run.pump, exit, &launcher.api()))
}

/// Picks the job's credential, and fails if it cannot work.
fn authenticate(
    context: &LaunchContext,
    launcher: &dyn Launcher,
    login: Option<Login>,
) -> Result<Credential, Failure> {
    let LaunchContext { fleet, agent, job, .. } = context;
    let backend = launcher.backend();
    let credential = backend.credential(fleet, agent, login.as_ref());
    job.send(JobEvent::Login(login));
    job.record(Progress::Launching {
        place: backend.place(),
        billing: credential.billing(),
        credential: credential.to_string(),
    });
    if let Err(problem) = backend.check_credential(&credential, agent, now()) {
        job.record(Progress::CredentialProblem(problem));
        return Err(problem.into());
    }
    backend.check_settings(fleet, agent, launcher.workspace(), &credential)?;
    Ok(credential)
}

fn report(pump: &Pump, exit: Exit, api: &ApiRoute) -> RunReport {
    let stderr = exit.stderr.end(&pump.log.secrets, STDERR_SHOWN);
    let mut outcome = pump.evidence.judge(exit.code, &stderr, &pump.context, &pump.credential);
    let health = pump.evidence.health_of_session(outcome.reason());
    outcome.session = health.map(|health| (pump.conversation.id, health));
    if pump.is_brokered() {
        verdict::drop_what_the_broker_did_not_see(&mut outcome, &pump.context.budget.meter);
    }
    let mut warnings = match &mut outcome.failure {
        Some(failure) => {
            name_the_real_api(failure, api);
            Vec::new()
        }
        None => pump.evidence.warnings_on_success(),
    };
    outcome.redact(&pump.log.secrets);
    warnings.extend(outcome.shorten());
    warnings.extend(pump.steering.has_unread().then(|| MESSAGE_UNREAD.into()));
    let _ = pump.log.append(warnings.iter().filter_map(|text| pump.warning(text)));
    let answered_in = outcome.failure.is_none().then_some(pump.conversation.id);
    RunReport { outcome, stderr, leftovers: exit.leftovers, answered_in }
}

/// Replaces the gateway's address in a message. `claude` knows no other, and it means nothing outside the container.
fn name_the_real_api(failure: &mut Failure, api: &ApiRoute) {
    let host = |url: &str| {
        let url = url.parse::<hyper::Uri>().ok()?;
        Some(url.authority()?.as_str().rsplit('@').next()?.to_owned())
    };
    if let Some((gateway, real)) = host(&api.url).zip(api.upstream.as_deref().and_then(host)) {
        failure.message = failure.message.replace(&gateway, &real);
    }
}

/// The log, redacting the login's tokens too. The login file changes between jobs, so its tokens cannot be known when the config loads.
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
