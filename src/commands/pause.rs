//! `drover pause` and `drover resume`

use anyhow::Result;
use drover_actors::PauseScope;
use serde_json::json;

use crate::control::{self, Request};
use crate::location::Location;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Only this agent's schedules and work source
    agent: Option<String>,

    /// Only this schedule
    schedule: Option<String>,
}

pub async fn run(
    Args { agent, schedule }: Args,
    paused: bool,
    location: &Location,
    json: bool,
) -> Result<()> {
    let (what, scope) = match (agent.clone(), schedule.clone()) {
        (Some(agent), Some(schedule)) => {
            (format!("the schedule {schedule} of {agent}"), PauseScope::Schedule(agent, schedule))
        }
        (Some(agent), None) => {
            (format!("the schedules and any work source of {agent}"), PauseScope::Agent(agent))
        }
        (None, _) => ("all schedules and work sources".to_owned(), PauseScope::Fleet),
    };
    control::request_change::<()>(location, Request::SetPaused { scope, paused }).await?;
    if json {
        return output::json(
            &json!({"success": true, "paused": paused, "agent": agent, "schedule": schedule}),
        );
    }
    output::line(format_args!("{} {}.", if paused { "Paused" } else { "Resumed" }, output::plain(&what)))
}
