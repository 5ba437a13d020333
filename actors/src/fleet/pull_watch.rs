//! Asks the forges which of the open pull requests have been merged or closed.

use std::sync::Arc;
use std::time::Duration;

use drover_config::Fleet;

use super::context::Context;
use crate::actor::{Panicked, Reporter, Task};
use crate::forge::Client;
use crate::job::OpenPullRequest;
use crate::store::{StoreError, Tables};
use crate::support::clock::now;

/// With these, the checks take at most 600 of the 5,000 calls that GitHub allows in an hour.
const INTERVAL: Duration = Duration::from_secs(120);
const CHECKS_AT_ONCE: u32 = 20;

pub(super) struct PullWatch {
    events: Reporter<PullEvent>,
    /// The checks, or the timer for the next.
    task: Option<Task>,
}

pub(super) enum PullEvent {
    Due,
    /// Those that were checked, and whether each is over.
    Checked(Vec<(OpenPullRequest, bool)>),
}

impl PullWatch {
    pub fn new(events: Reporter<PullEvent>) -> Self {
        Self { events, task: None }
    }

    pub fn check_soon(&mut self, context: &Context) {
        if context.is_supervisor() {
            self.events.report(PullEvent::Due);
        }
    }

    pub async fn on_event(&mut self, context: &Context, event: PullEvent) {
        self.task = Some(Task::timer(&self.events, INTERVAL, PullEvent::Due));
        let result = match event {
            PullEvent::Due => self.check(context).await,
            PullEvent::Checked(results) => {
                let note = move |tables: &Tables| {
                    results.iter().try_for_each(|(pull, is_over)| tables.note_check(pull, *is_over, now()))
                };
                context.store().transact(note).await
            }
        };
        if let Err(error) = result {
            tracing::debug!("cannot follow the pull requests: {error}");
        }
    }

    async fn check(&mut self, context: &Context) -> Result<(), StoreError> {
        let pulls = context.store().transact(|tables| tables.pull_requests_to_check(CHECKS_AT_ONCE)).await?;
        if !pulls.is_empty() {
            let report = |results: Result<_, Panicked>| PullEvent::Checked(results.unwrap_or_default());
            self.task = Some(Task::run(&self.events, check_all(context.config().clone(), pulls), report));
        }
        Ok(())
    }
}

async fn check_all(fleet: Arc<Fleet>, pulls: Vec<OpenPullRequest>) -> Vec<(OpenPullRequest, bool)> {
    let mut results = Vec::new();
    for pull in pulls {
        let is_over = is_over(&fleet, &pull).await.unwrap_or_else(|why| {
            tracing::debug!(agent = %pull.agent, "cannot check {}: {why}", pull.url);
            false
        });
        results.push((pull, is_over));
    }
    results
}

/// Whether it is no longer open, or can no longer be asked about, as its agent has gone or has another repository.
async fn is_over(fleet: &Fleet, pull: &OpenPullRequest) -> Result<bool, String> {
    let agent = fleet.agents.get(&pull.agent).filter(|agent| agent.checkout.is_some());
    let Some((agent, number)) = agent.zip(pull.number()) else { return Ok(true) };
    let state = Client::for_pulls(agent, &fleet.environment)?.pull_state(number).await;
    let state = state.map_err(|error| error.to_string())?;
    Ok(!state.is_some_and(|state| state.is_open() && state.head.branch == pull.branch))
}
