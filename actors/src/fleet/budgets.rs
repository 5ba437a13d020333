//! Reads what is left of the daily budgets.

use drover_config::Agent;
use jiff::civil::Date;

use super::context::Context;
use crate::policy::budget::{self, Allowance};
use crate::store::{SpentByAgent, StoreError};
use crate::support::clock::now;

pub(crate) fn today(context: &Context) -> Date {
    budget::day(context.config(), now())
}

/// What the agent may still spend today. `None` if it has no daily limit.
pub(crate) async fn left_today(context: &Context, agent: &Agent) -> Result<Option<Allowance>, StoreError> {
    if !budget::has_daily_limit(context.config(), agent) {
        return Ok(None);
    }
    let spent = spent_on(context, today(context)).await?;
    Ok(budget::for_today(context.config(), agent, spent.of(&agent.name)))
}

pub(crate) async fn spent_on(context: &Context, day: Date) -> Result<SpentByAgent, StoreError> {
    context.store().transact(move |tables| tables.spent_by_agent(day)).await
}
