//! `drover containers`

use anyhow::{Result, anyhow};
use serde_json::json;

use crate::location::Location;
use crate::output::{self, Cell, Table};

pub async fn run(location: &Location, json: bool) -> Result<()> {
    let containers = drover_actors::containers(&location.environment(), &location.state()?)
        .await
        .map_err(|why| anyhow!(why))?;
    if json {
        return output::json(&json!({"containers": containers}));
    }
    if containers.is_empty() {
        return output::line("No containers.");
    }
    let mut table = Table::with_header(&["CONTAINER", "AGENT", "STATE", "IMAGE", "CREATED", "LAST JOB"]);
    for container in containers {
        table.row([
            Cell::new(format_args!("{:.12}", container.id)),
            Cell::new(container.agent),
            Cell::new(container.state),
            Cell::new(format_args!("{:.40}", container.image)),
            Cell::or_dash(container.created_at.map(output::date_time)),
            Cell::or_dash(container.job.map(|job| format!("{}, {}", job.id, output::outcome(&job)))),
        ]);
    }
    table.print()
}
