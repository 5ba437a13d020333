//! `/metrics`, for Prometheus. The counters come from the store, so they outlast a restart.

use std::collections::BTreeMap;
use std::fmt;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use drover_actors::{AgentState, AgentStatus, FleetHandle, Status, Tally};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::error::HttpError;
use super::history::read;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Snapshot {
    status: Status,
    tallies: Vec<Tally>,
    costs: BTreeMap<String, f64>,
}

pub(super) async fn scrape(State(fleet): State<FleetHandle>) -> Result<impl IntoResponse, HttpError> {
    let status = fleet.status().await?;
    let snapshot = read(&fleet, move |history| {
        Ok(Snapshot { status, tallies: history.tallies()?, costs: history.booked_costs()? })
    });
    let mut registry = Registry::with_prefix("drover");
    let mut body = String::new();
    registry.register_collector(Box::new(snapshot.await?));
    text::encode(&mut body, &registry).map_err(HttpError::internal)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body))
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.durations(&mut encoder)?;
        let mut family = |name: &str, kind: MetricType, help: &str, samples: Vec<(Labels, f64)>| {
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            samples.iter().try_for_each(|(labels, value)| match kind {
                Counter => metric.encode_family(labels)?.encode_counter::<NoLabelSet, _, f64>(value, None),
                _ => metric.encode_family(labels)?.encode_gauge(value),
            })
        };
        let label = |agent: &AgentStatus| ("agent", agent.qualified_name.to_string());
        let agents = &self.status.agents;
        let each = |value: &dyn Fn(&AgentStatus) -> f64| {
            agents.iter().map(|agent| (vec![label(agent)], value(agent))).collect()
        };

        let mut outcomes = BTreeMap::new();
        for Tally { agent, exit_reason, jobs, .. } in &self.tallies {
            let labels = [
                ("agent", agent.to_string()),
                ("status", exit_reason.status().to_string()),
                ("exit_reason", exit_reason.to_string()),
            ];
            *outcomes.entry(labels.into()).or_default() += f64::from(*jobs);
        }
        family("jobs", Counter, "Jobs that have ended.", outcomes.into_iter().collect())?;
        family("jobs_running", Gauge, "Jobs that are running.", each(&|agent| agent.running.len() as f64))?;
        family(
            "queue_depth",
            Gauge,
            "Jobs that wait in the queue.",
            each(&|agent| agent.waiting.len() as f64),
        )?;
        family(
            "approvals_waiting",
            Gauge,
            "Tool calls that wait for a person.",
            vec![(Vec::new(), self.status.approvals.len() as f64)],
        )?;
        let cost = |agent: &AgentStatus| self.costs.get(&*agent.qualified_name).copied().unwrap_or(0.0);
        family("cost_usd", Counter, "What jobs have cost.", each(&cost))?;
        family(
            "spent_today_usd",
            Gauge,
            "What counts against today's budget.",
            each(&|agent| agent.payment.spent_today_usd),
        )?;
        family(
            "agent_restarts",
            Counter,
            "Restarts of the agent's actor since drover started.",
            each(&|agent| agent.restarts.into()),
        )?;
        let is_quarantined = |agent: &AgentStatus| (agent.status == AgentState::Quarantined).into();
        family("agent_quarantined", Gauge, "1 if the agent is quarantined.", each(&is_quarantined))?;
        let containers = agents.iter().flat_map(|agent| {
            let busy = agent.running.iter().filter(|job| job.container_id.is_some()).count();
            let idle = agent.idle_containers.len()
                + usize::from(agent.standby && agent.sandbox == drover_actors::Place::Docker);
            [("busy", busy), ("idle", idle)]
                .map(|(state, count)| (vec![label(agent), ("state", state.into())], count as f64))
        });
        family("containers", Gauge, "Running containers.", containers.collect())
    }
}

impl Snapshot {
    fn durations(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let mut metric =
            encoder.encode_descriptor("job_duration_seconds", "How long jobs took.", None, Histogram)?;
        for tallies in self.tallies.chunk_by(|one, next| one.agent == next.agent) {
            let jobs_within = |step| {
                tallies.iter().filter(|tally| tally.within == step).map(|tally| u64::from(tally.jobs)).sum()
            };
            let buckets = Tally::STEPS.map(|step| (step, jobs_within(step)));
            let seconds = tallies.iter().map(|tally| tally.seconds).sum();
            let jobs = buckets.iter().map(|(_, jobs)| jobs).sum();
            let labels = [("agent", tallies[0].agent.to_string())];
            metric.encode_family(&labels)?.encode_histogram::<NoLabelSet>(seconds, jobs, &buckets, None)?;
        }
        Ok(())
    }
}
