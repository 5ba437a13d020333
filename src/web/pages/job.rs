//! `/jobs/ID`

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use drover_actors::{FleetHandle, History, Job, JobStatus, Status, View};
use drover_config::RuntimeKind;

use super::alerts::Alerts;
use super::html::{Reply, render};
use super::markdown::Markdown;
use super::patch::{Patch, Position};
use super::run::RunDrawing;
use super::show::*;
use super::transcript::Entries;
use crate::output;
use crate::web::error::HttpError;
use crate::web::history::{find_job, read};
use crate::web::query::Parameters;
use crate::web::role::Role;

/// How many lines of its diff the job's own page has.
const DIFF_LINES: usize = 200;

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage<'a> {
    role: Role,
    alerts: Alerts,
    job: &'a Job,
    /// False once its agent has left the fleet.
    has_agent: bool,
    waits_for: Option<String>,
    run: Option<RunDrawing>,
    patch: Option<Patch>,
    /// A refresh leaves the transcript alone, and so is sent none.
    entries: Option<Entries>,
}

pub(super) async fn page(
    State(fleet): State<FleetHandle>,
    Extension(role): Extension<Role>,
    Path(id): Path<String>,
    query: Parameters,
) -> Reply {
    let job = find_job(&fleet, id).await?;
    let status = fleet.view(View::Agent(job.agent.to_string())).await.ok();
    let (state, is_refresh, query) =
        (fleet.state().clone(), query.get("refresh").is_some(), query.without("refresh"));
    let page = move |history: &History| {
        let path = format!("/jobs/{}", job.id);
        render(JobPage {
            role,
            alerts: Alerts::new(status.as_ref(), |approval| approval.job_id == job.id, role, (&path, &query)),
            has_agent: status.is_some(),
            waits_for: status.and_then(|status| reason_to_wait(status, &job)),
            run: history.run(&job.run_id)?.and_then(|run| RunDrawing::new(run, job.id.clone())),
            patch: Patch::read(&state, &job, Position::default(), DIFF_LINES).unwrap_or_default(),
            entries: (!is_refresh)
                .then(|| Entries::last(&job, 0..u64::MAX))
                .transpose()
                .map_err(HttpError::internal)?,
            job: &job,
        })
    };
    Ok(read(&fleet, page).await?)
}

fn reason_to_wait(status: Status, job: &Job) -> Option<String> {
    status.agents.into_iter().flat_map(|agent| agent.waiting).find(|waiting| waiting.job_id == job.id)?.reason
}

impl JobPage<'_> {
    /// Whether a message reaches the job itself. Otherwise it makes a job of its own.
    fn can_steer(&self) -> bool {
        self.job.status == JobStatus::Running && self.job.runtime == RuntimeKind::Sdk
    }

    fn structured_output(&self) -> Option<String> {
        self.job.output.as_ref().map(|output| format!("{output:#}").clipped())
    }

    /// The answer as HTML. With an output, it only repeats that.
    fn answer(&self) -> Option<String> {
        let answer =
            self.job.summary.as_ref().filter(|text| self.job.output.is_none() && !text.trim().is_empty());
        answer.map(|text| Markdown::default().render(&text.clipped()))
    }
}
