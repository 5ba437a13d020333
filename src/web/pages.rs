//! The dashboard's pages. A script fetches a page again when the fleet changes, and swaps its parts in.

use std::time::Duration;

use askama::Template;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use drover_actors::{
    AgentStatus, Approval, ContainerSummary, CostFilter, FleetHandle, Job, JobFilter, JobStatus, Place,
    ScheduleState, Status,
};
use jiff::Timestamp;

use super::charts::{self, Column, Timeline};
use super::error::HttpError;
use super::history::{find_job, read};
use super::html::render;
use super::show::*;
use super::transcript::Entries;

const FAILURES_SHOWN: u32 = 5;
const RECENT_JOBS: u32 = 12;
const JOBS_OF_AN_AGENT: u32 = 50;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/app.css", "text/css; charset=utf-8", include_str!("assets/app.css")),
    ("/app.js", "text/javascript; charset=utf-8", include_str!("assets/app.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

#[derive(Template)]
#[template(path = "fleet.html")]
struct FleetPage<'a> {
    status: &'a Status,
    approvals: Vec<&'a Approval>,
    can_pause: bool,
    can_resume: bool,
    ended: usize,
    failed: usize,
    failures: Vec<Job>,
    jobs: Vec<Job>,
    timeline: Timeline,
    columns: Vec<Column>,
    period_usd: f64,
}

#[derive(Template)]
#[template(path = "agent.html")]
struct AgentPage<'a> {
    status: &'a Status,
    approvals: Vec<&'a Approval>,
    agent: &'a AgentStatus,
    jobs: Vec<Job>,
    total: u32,
    containers: Result<Vec<ContainerSummary>, String>,
}

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage<'a> {
    status: &'a Status,
    approvals: Vec<&'a Approval>,
    job: &'a Job,
    waits_for: Option<&'a String>,
    entries: Entries,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage {
    message: String,
}

/// An error that is shown as a page.
struct PageError(HttpError);

type Page = Result<Html<String>, PageError>;

pub(super) fn routes() -> Router<FleetHandle> {
    let pages = Router::new()
        .route("/", get(fleet))
        .route("/agents/{name}", get(agent))
        .route("/jobs/{id}", get(job));
    let with_asset = |routes: Router<_>, (path, kind, body)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, kind)], body)))
    };
    ASSETS
        .into_iter()
        .fold(pages, with_asset)
        .fallback(async || PageError(HttpError::new(StatusCode::NOT_FOUND, "there is no such page")))
}

async fn fleet(State(fleet): State<FleetHandle>) -> Page {
    let status = fleet.status().await?;
    let zone = fleet.config().await?.settings.timezone.0.clone();
    let now = Timestamp::now();
    let page = read(&fleet, move |history| {
        let spans = history.spans_since(now - charts::DAY)?;
        let days = CostFilter::last_days(charts::DAYS_OF_COST, zone.clone(), None);
        let (mut failures, _) = history
            .jobs(&JobFilter { status: Some(JobStatus::Failed), ..JobFilter::default() }, FAILURES_SHOWN)?;
        failures.retain(|job| job.finished_at > Some(now - charts::DAY));
        let costs = history.costs(&days)?;
        render(FleetPage {
            status: &status,
            approvals: status.approvals.iter().collect(),
            can_pause: status
                .agents
                .iter()
                .flat_map(|agent| &agent.schedules)
                .any(|schedule| matches!(schedule.status, ScheduleState::Idle | ScheduleState::Running))
                || status.agents.iter().flat_map(|agent| &agent.work_source).any(|source| !source.paused),
            can_resume: status.agents.iter().any(AgentStatus::is_paused),
            ended: spans.iter().filter(|span| span.status.is_final()).count(),
            failed: spans.iter().filter(|span| span.status == JobStatus::Failed).count(),
            jobs: history.jobs(&JobFilter::default(), RECENT_JOBS)?.0,
            timeline: charts::timeline(&spans, &zone, now),
            columns: charts::cost_per_day(&costs, &days),
            period_usd: costs.total.cost_usd,
            failures,
        })
    });
    Ok(page.await?)
}

async fn agent(State(fleet): State<FleetHandle>, Path(name): Path<String>) -> Page {
    let status = fleet.status().await?;
    let config = fleet.config().await?;
    let agent = status.agent(&name)?;
    let filter = JobFilter { agent: Some(name.clone()), ..JobFilter::default() };
    let (jobs, total) = read(&fleet, move |history| Ok(history.jobs(&filter, JOBS_OF_AN_AGENT)?)).await?;
    let mut containers = Ok(Vec::new());
    if agent.sandbox == Place::Docker {
        let listed = tokio::time::timeout(
            Duration::from_secs(2),
            drover_actors::containers(&config.environment, fleet.state()),
        );
        containers = listed.await.unwrap_or_else(|_| Err("Docker does not answer".into()));
        if let Ok(all) = &mut containers {
            all.retain(|container| container.agent == name);
        }
    }
    let approvals = status.approvals.iter().filter(|approval| *approval.agent == name).collect();
    Ok(render(AgentPage { status: &status, approvals, agent, jobs, total, containers })?)
}

async fn job(State(fleet): State<FleetHandle>, Path(id): Path<String>) -> Page {
    let status = fleet.status().await?;
    let job = find_job(&fleet, id).await?;
    let waiting =
        status.agents.iter().flat_map(|agent| &agent.waiting).find(|waiting| waiting.job_id == job.id);
    Ok(render(JobPage {
        status: &status,
        approvals: status.approvals.iter().filter(|approval| approval.job_id == job.id).collect(),
        waits_for: waiting.and_then(|waiting| waiting.reason.as_ref()),
        entries: Entries::last(job.clone(), 0..u64::MAX).await?,
        job: &job,
    })?)
}

impl<E: Into<HttpError>> From<E> for PageError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let HttpError { status, message, .. } = self.0;
        (status, render(ProblemPage { message })).into_response()
    }
}
