//! `/agents/NAME`

use std::time::Duration;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use drover_actors::{
    AgentStatus, ContainerSummary, FleetHandle, History, Job, JobQuery, Place, ScheduleState, View,
};

use super::alerts::Alerts;
use super::html::{Reply, render};
use super::show::*;
use crate::web::history::read;
use crate::web::query::Parameters;
use crate::web::role::Role;

const RECENT_JOBS: u32 = 10;

#[derive(Template)]
#[template(path = "agent.html")]
struct AgentPage<'a> {
    role: Role,
    alerts: Alerts,
    agent: &'a AgentStatus,
    jobs: Vec<Job>,
    total: u32,
    containers: Result<Vec<ContainerSummary>, String>,
}

pub(super) async fn page(
    State(fleet): State<FleetHandle>,
    Extension(role): Extension<Role>,
    Path(name): Path<String>,
    query: Parameters,
) -> Reply {
    let status = fleet.view(View::Agent(name.clone())).await?;
    let agent = status.agent(&name)?;
    let mut own = JobQuery::default();
    own.agent = Some(name.clone());
    let recent = move |history: &History| {
        let list = history.find(&own, RECENT_JOBS)?;
        Ok((history.brief_jobs(&list.ids)?, list.total))
    };
    let (jobs, total) = read(&fleet, recent).await?;
    let mut containers = Ok(Vec::new());
    if agent.sandbox == Place::Docker {
        let config = fleet.config().await?;
        let listed = tokio::time::timeout(
            Duration::from_secs(2),
            drover_actors::containers(&config.environment, fleet.state()),
        );
        containers = listed.await.unwrap_or_else(|_| Err("Docker does not answer".into()));
        if let Ok(all) = &mut containers {
            all.retain(|container| container.agent == name);
        }
    }
    let path = format!("/agents/{name}");
    let alerts = Alerts::new(Some(&status), |approval| *approval.agent == name, role, (&path, &query));
    Ok(render(AgentPage { role, alerts, agent, jobs, total, containers })?)
}
