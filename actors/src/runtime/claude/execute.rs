//! Runs `claude` for a job, and judges the result.

use std::sync::Arc;

use drover_config::Login;
use tokio_util::sync::CancellationToken;

use super::calls::OpenCalls;
use super::invocation::Conversation;
use super::pump::{ActorLink, Pump};
use super::run::{Run, Runtime};
use super::verdict::{self, Evidence};
use crate::job::{Event, ExitReason, Failure, Outcome, Progress, SessionPlan};
use crate::launcher::{Launcher, credential, settings};
use crate::process::Leftovers;
use crate::runtime::order::{Order, PromptSource};
use crate::store::JobLog;
use crate::support::clock::now;

/// How a run went. The RuntimeActor has the last word, as it knows whether it stopped the job.
#[derive(Default)]
pub(crate) struct RunReport {
    pub outcome: Outcome,
    /// Its end, redacted.
    pub stderr: String,
    pub leftovers: Option<Leftovers>,
}

/// The RuntimeActor's ways to end a run.
#[derive(Clone, Default)]
pub(crate) struct StopTokens {
    pub interrupt: CancellationToken,
    /// The process cannot be stopped, so the job is judged by what it has said so far.
    pub abandon: CancellationToken,
}

pub(crate) async fn execute(
    order: Arc<Order>,
    runtime: &dyn Runtime,
    launcher: &dyn Launcher,
    actor: ActorLink,
    StopTokens { interrupt, abandon }: StopTokens,
) -> Result<RunReport, Failure> {
    let login = Login::read(&order.fleet.environment);
    let log = redacting(&order.log, login.clone())?;
    let place = launcher.place();
    let credential = credential::choose(&order.fleet, &order.agent, place, login.as_ref());
    order.guard.report(Progress::Launching {
        place,
        billing: credential.billing(),
        credential: credential.to_string(),
    });
    credential::check(&credential, &order.agent, place, now())?;
    settings::check(&order.fleet, &order.agent, &order.workspace, place, &credential)?;
    let is_brokered = launcher.placeholder().is_some() && credential.secret().is_some();

    let (conversation, evidence) = (Conversation::new(order.session), Evidence::default());
    let pump = Pump {
        order: order.clone(),
        feed: (!is_brokered).then(|| order.meter.feed(log.secrets.clone())),
        prompt: match &order.prompt_source {
            PromptSource::Given(prompt) => Some(prompt.clone()),
            PromptSource::Standby(_) => None,
        },
        log,
        credential,
        place,
        conversation,
        actor,
        evidence,
        has_given_up: false,
        calls: OpenCalls::new(&order.agent, launcher),
    };
    let mut run = Run { launcher, pump, interrupt };
    let mut exit = run.until_exit(runtime, &abandon).await?;
    if run.pump.prompt.is_none() {
        // It has done nothing, so its container is as good as after a success.
        return Ok(RunReport::default());
    }
    if let Some(id) = order.session.existing().filter(|_| run.pump.evidence.refused_to_begin()) {
        let said = run.pump.evidence.result.take().map(|result| result.errors.join("; ")).unwrap_or_default();
        let why = format!("session {id} cannot be resumed, as its transcript is gone or unreadable ({said})");
        if order.session != SessionPlan::Continue(id) || run.interrupt.is_cancelled() {
            return Err(ExitReason::Error.because(format!("{why}; start a new one with --fresh")));
        }
        run.pump.record(vec![Event::notice(format!("starting a fresh session: {why}"))])?;
        (run.pump.conversation, run.pump.evidence) =
            (Conversation::new(SessionPlan::Fresh), Evidence::default());
        exit = run.until_exit(runtime, &abandon).await?;
    }

    let pump = run.pump;
    let stderr = verdict::end_of_stderr(&exit, &pump.log.secrets);
    let mut outcome = pump.evidence.judge(exit.code, &stderr, &order, &pump.credential);
    let health = pump.evidence.health_of_session(outcome.reason());
    outcome.session = health.map(|health| (pump.conversation.id, health));
    if is_brokered {
        verdict::drop_what_the_broker_did_not_see(&mut outcome, &order.meter);
    }
    outcome.failure.iter_mut().for_each(|failure| name_the_real_api(failure, launcher));
    outcome.redact(&pump.log.secrets);
    let warnings_on_success =
        if outcome.failure.is_none() { pump.evidence.warnings_on_success() } else { Vec::new() };
    let _ = pump
        .log
        .append(warnings_on_success.iter().chain(&outcome.shorten()).filter_map(|text| pump.warning(text)));
    Ok(RunReport { outcome, stderr, leftovers: exit.leftovers })
}

/// `claude` tells the user to check the address that it knows, which means nothing outside the container.
fn name_the_real_api(failure: &mut Failure, launcher: &dyn Launcher) {
    let host = |url: &str| {
        let url = url.parse::<hyper::Uri>().ok()?;
        Some(url.authority()?.as_str().rsplit('@').next()?.to_owned())
    };
    if let Some((relay, real)) = host(&launcher.api()).zip(launcher.relayed_api().and_then(host)) {
        failure.message = failure.message.replace(&relay, &real);
    }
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
