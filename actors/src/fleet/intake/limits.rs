//! Whether an agent may have another job.

use drover_config::{Agent, AgentName};

use crate::fleet::budgets;
use crate::fleet::context::Context;
use crate::fleet::jobs::JobTable;
use crate::policy::queue;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::StoreError;

/// Why `agent` may not. `ahead` are the agents of jobs that are about to join the queue.
pub(super) async fn refusal(
    context: &Context,
    jobs: &JobTable,
    agent: &Agent,
    ahead: &[AgentName],
) -> Result<Option<Refusal>, StoreError> {
    let owners = jobs.queue().iter().map(|job| &job.agent).chain(ahead);
    let counts = queue::Counts {
        of_agent: owners.filter(|owner| **owner == agent.name).count(),
        total: jobs.queue().len() + ahead.len(),
        agents_in_fleet: context.config().agents.len(),
    };
    let limits = context.config().settings.limits;
    if let Some(why) = queue::refusal(counts, limits.queue, limits.queue_per_agent) {
        return Ok(Some(RefusalCode::QueueFull.because(why)));
    }
    Ok(match budgets::left_today(context, agent).await? {
        Some(left) if left.is_spent() => Some(RefusalCode::BudgetSpent.because(left.to_string())),
        _ => None,
    })
}
