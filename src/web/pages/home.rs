//! `/`: what needs a person, and then what the fleet has done.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use drover_actors::{
    CostFilter, FleetHandle, History, Job, JobQuery, JobStatus, Pages, Status, Summary, View,
};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::alerts::Alerts;
use super::charts::{self, Column, Timeline};
use super::html::{Reply, render};
use super::paging::{Pager, Paging};
use super::show::*;
use crate::output;
use crate::web::error::HttpError;
use crate::web::history::read;
use crate::web::query::Parameters;
use crate::web::role::Role;

const AGENTS_ON_A_PAGE: usize = 10;
/// The size of a page of the lists that share the first screen.
const SHORT_PAGE: usize = 3;
const RECENT_JOBS: u32 = 6;

#[derive(Template)]
#[template(path = "home.html")]
struct HomePage<'a> {
    role: Role,
    status: &'a Status,
    summary: &'a Summary,
    alerts: Alerts,
    /// What the agents' names are searched for.
    name: &'a str,
    pagers: Lists<Pager>,
    activity: Activity,
}

struct Lists<T> {
    agents: T,
    failures: T,
    warnings: T,
    pulls: T,
}

/// What the fleet has done.
struct Activity {
    jobs_of_the_day: u32,
    changes_of_the_day: u32,
    recent: Vec<Job>,
    timeline: Timeline,
    costs: Vec<Column>,
    cost_usd: f64,
}

pub(super) async fn page(
    State(fleet): State<FleetHandle>,
    Extension(role): Extension<Role>,
    query: Parameters,
) -> Reply {
    let paging = |list, size| Paging::new("/", &query, list, size);
    let Lists { agents, failures, warnings, pulls } = Lists {
        agents: paging("agents", AGENTS_ON_A_PAGE),
        failures: paging("failures", SHORT_PAGE),
        warnings: paging("warnings", SHORT_PAGE),
        pulls: paging("pulls", SHORT_PAGE),
    };
    let name = query.get("name");
    let mut pages = Pages::default();
    (pages.agents, pages.name) = (agents.places(), name.map(Into::into));
    (pages.failures, pages.warnings, pages.pull_requests) =
        (failures.places(), warnings.places(), pulls.places());
    let status = fleet.view(View::Pages(pages)).await?;
    let summary = status.summary.as_ref().ok_or_else(|| HttpError::internal("the status has no summary"))?;

    let zone = fleet.config().await?.settings.timezone.0.clone();
    let shown: Vec<_> = status.agents.iter().map(|agent| agent.qualified_name.clone()).collect();
    Ok(render(HomePage {
        role,
        summary,
        status: &status,
        alerts: Alerts::new(Some(&status), |_| true, role, ("/", &query)),
        name: name.unwrap_or_default(),
        pagers: Lists {
            agents: agents.pager(summary.matching_agents),
            failures: failures.pager(summary.failures.total),
            warnings: warnings.pager(summary.warnings.total),
            pulls: pulls.pager(summary.pull_requests.total),
        },
        activity: read(&fleet, move |history| Activity::read(history, &shown, zone)).await?,
    })?)
}

impl HomePage<'_> {
    fn warning_count(&self) -> usize {
        self.summary.warnings.total + usize::from(self.summary.warned_jobs > 0)
    }
}

impl Activity {
    fn read(
        history: &History,
        agents: &[drover_config::AgentName],
        zone: TimeZone,
    ) -> Result<Self, HttpError> {
        let now = Timestamp::now();
        let mut query = JobQuery::default();
        let recent = history.brief_jobs(&history.find(&query, RECENT_JOBS)?.ids)?;
        query.since = Some(now - charts::DAY);
        let jobs_of_the_day = history.find(&query, 0)?.total;
        query.changed = true;
        let days = CostFilter::last_days(charts::DAYS_OF_COST, zone.clone(), None);
        let costs = history.costs(&days)?;
        Ok(Self {
            changes_of_the_day: history.find(&query, 0)?.total,
            timeline: charts::timeline(&history.spans_of(agents, now - charts::DAY)?, &zone, now),
            costs: charts::cost_per_day(&costs, &days),
            cost_usd: costs.total.cost_usd,
            jobs_of_the_day,
            recent,
        })
    }
}
