//! Jobs, launches and events to put into a table.

use std::sync::Arc;
use std::time::Instant;

use drover_config::Agent;
use jiff::civil::Date;

use crate::fleet::jobs::active::Launch;
use crate::fleet::jobs::work::Work;
use crate::job::{
    ExitReason, JobId, LaunchOptions, Outcome, QueuedJob, SessionChoice, SessionPlan, UsageLimit,
};
use crate::launcher::{JobEvent, backends};
use crate::runtime::{Prompt, PromptSource, RunSpec};
use crate::store::JobLog;
use crate::testing::at;
use crate::usage::Account;
use crate::workspace::Workspace;

/// An agent's settings that make the table read its jobs' metadata.
pub(super) const WITH_HOOK: &str = "hooks: {after_run: [{type: shell, command: 'true'}]}";

pub(super) fn id(name: impl std::fmt::Display) -> JobId {
    format!("job-{name}").try_into().unwrap()
}

pub(super) fn queued(id: JobId, agent: &Agent) -> QueuedJob {
    QueuedJob {
        run: id.clone(),
        id,
        agent: agent.name.clone(),
        schedule: None,
        subject: None,
        options: LaunchOptions::new(SessionChoice::Fresh),
    }
}

pub(super) fn launch(queued: QueuedJob, agent: &Arc<Agent>) -> Launch {
    Launch {
        queued,
        agent: agent.clone(),
        workspace: Workspace::of(agent),
        started_at: at(0),
        launched: Instant::now(),
        day: Date::ZERO,
        allowance: None,
        probes: None,
    }
}

pub(super) fn work(agent: &Arc<Agent>) -> Box<Work> {
    let prompt = PromptSource::Given(Prompt { text: "do it".into(), verbatim: false });
    Box::new(Work {
        issue: None,
        chat: None,
        first_attempt: None,
        agent: agent.clone(),
        workspace: Workspace::of(agent),
        subject: None,
        log: JobLog::buffered(Default::default()),
        backend: backends::for_agent(agent, false),
        allowance: None,
        run: RunSpec::new(SessionPlan::Fresh, prompt),
    })
}

/// The end of a job for `reason`. `None` is a crash that has taken the outcome along.
pub(super) fn ended(reason: Option<ExitReason>) -> JobEvent {
    let outcome = |reason| match reason {
        ExitReason::Success => Outcome::default(),
        ExitReason::UsageLimit => Outcome {
            usage_limit: Some(UsageLimit { account: Account("a".into()), model: None, reset: at(60) }),
            ..reason.because("used up").into()
        },
        _ => reason.because("it failed").into(),
    };
    JobEvent::Ended(reason.map(outcome).map(Box::new))
}
