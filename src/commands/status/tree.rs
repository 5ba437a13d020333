//! `drover status --tree`

use anyhow::Result;
use drover_actors::{FleetState, Status};

use super::words::state_style;
use crate::output::{self, BOLD, WARNING, count, excerpt, styled};

pub(super) fn print(status: &Status) -> Result<()> {
    if status.fleet.state == FleetState::Stopped && status.fleet.counts.running_jobs == 0 {
        return output::line("No actors are running.");
    }
    output::line(format_args!("FleetSupervisor  {} queued", status.fleet.counts.queued_jobs))?;
    for service in &status.fleet.services {
        let restarts = restarts(service.restarts, service.last_crash.as_deref());
        output::line(format_args!("├─ {}  {restarts}", service.name))?;
    }
    let branch =
        |index: usize, of: usize| if index + 1 == of { ("└─", "   ") } else { ("├─", "│  ") };
    for (index, agent) in status.agents.iter().enumerate() {
        let (fork, stem) = branch(index, status.agents.len());
        let name = styled(BOLD, &agent.qualified_name);
        let state = styled(state_style(agent.status), agent.status);
        let restarts = restarts(agent.restarts, agent.last_crash.as_deref());
        output::line(format_args!("{fork} AgentActor {name}  {state}, {restarts}"))?;
        let mut children = Vec::new();
        for job in &agent.running {
            children.push(format!("RuntimeActor {} ({})", job.job_id, agent.runtime));
            if let Some(id) = &job.container_id {
                let node =
                    job.node.as_ref().map(|node| format!(" on {}", excerpt(node, 80))).unwrap_or_default();
                children.push(format!("ContainerActor {id:.12}{node} (for {})", job.job_id));
            }
        }
        if agent.standby {
            children.push("RuntimeActor (standby)".into());
        }
        children.extend(agent.idle_containers.iter().map(|id| format!("ContainerActor {id:.12} (idle)")));
        for (index, child) in children.iter().enumerate() {
            output::line(format_args!("{stem}{} {child}", branch(index, children.len()).0))?;
        }
    }
    Ok(())
}

fn restarts(restarts: u32, last_crash: Option<&str>) -> String {
    let crash =
        last_crash.map(|crash| styled(WARNING, format_args!(", last crash: {}", excerpt(crash, 200))));
    count(restarts as usize, "restart") + &crash.unwrap_or_default()
}
