//! `drover nodes`

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use serde_json::json;

use crate::location::Location;
use crate::output::{self, Cell, Table};

pub async fn run(location: &Location, json: bool) -> Result<()> {
    let nodes = drover_actors::nodes(&location.load()?.fleet, &location.state()?)
        .await
        .map_err(|why| anyhow!(why))?;
    if json {
        return output::json(&json!({"nodes": nodes}));
    }
    if nodes.is_empty() {
        return output::line("No nodes: the fleet file has no `cluster`.");
    }
    let mut table = Table::with_header(&["NODE", "STATE", "ROLE", "CPUS", "MEMORY", "FREE", "JOBS"]);
    for node in nodes {
        let mut agents: Vec<_> = node.jobs.iter().map(|job| job.agent.as_str()).collect();
        agents.sort_unstable();
        agents.dedup();
        let jobs = format!("{} ({})", node.jobs.len(), output::excerpt(&agents.join(", "), 60));
        table.row([
            Cell::new(&node.name),
            Cell::new(node.state),
            Cell::new(if node.manager { "manager" } else { "worker" }),
            Cell::new(node.cpus),
            Cell::new(ByteSize(node.memory_bytes)),
            Cell::new(ByteSize(node.free_memory_bytes)),
            Cell::or_dash(Some(jobs).filter(|_| !agents.is_empty())),
        ]);
    }
    table.print()
}
