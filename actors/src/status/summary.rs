//! What needs a person, and which agents to show first. It starts from the trouble, and never walks all agents.

use std::collections::HashSet;
use std::sync::Arc;

use drover_config::AgentName;

use super::facts::Facts;
use super::report::{AgentState, Summary, Warning};
use super::survey::{Survey, SurveyCache};
use super::view::{Page, Pages};
use super::warnings;
use crate::job::FailureGroup;
use crate::policy::budget::{self, Allowance};
use crate::store::{JobQuery, QueryResult};

impl Facts<'_> {
    /// The summary, and the places in the config of the agents on the page.
    pub(super) fn summarize(
        &self,
        pages: &Pages,
        surveys: &SurveyCache,
    ) -> QueryResult<(Summary, Vec<usize>)> {
        let Self { fleet, host, tables, now, .. } = self;
        let failures = tables.failure_groups(*now - Summary::FAILURE_WINDOW)?;
        let messages = self.passing_warnings()?;
        let in_trouble = self.in_trouble(&failures, messages.iter().map(|(agent, _)| *agent));

        // A login that has expired shows on any page, and a mended agent on the first.
        let with_page = |survey: Arc<Survey>| (self.page(pages, &in_trouble, &survey), survey);
        let kept = surveys.latest(fleet, host).map(with_page);
        let kept =
            kept.filter(|(page, survey)| page.iter().all(|place| survey.holds_for(*place, fleet, host)));
        let (page, survey) = kept.unwrap_or_else(|| with_page(surveys.renew(fleet, host)));

        let limits = self.pauses.iter().map(|pause| Warning::of_fleet(warnings::usage_limit(pause.until)));
        let passing: Vec<_> = limits.chain(warnings::group(messages.into_iter())).collect();
        let (items, total) = tables.open_pull_requests(&pages.pull_requests)?;
        let warned =
            JobQuery { warned: true, since: Some(*now - Summary::WARNED_WINDOW), ..JobQuery::default() };
        let (any_paused, all_paused) = tables.pauses()?;
        let summary = Summary {
            failures: Page::of(&[&failures], &pages.failures),
            failed_jobs: failures.iter().map(|group| group.job_count).sum(),
            warnings: Page::of(&[&passing, &survey.warnings], &pages.warnings),
            warned_jobs: tables.find(&warned, 0)?.total,
            pull_requests: Page { items, total },
            matching_agents: match &pages.name {
                Some(part) => fleet.agents.keys().filter(|name| has_part(name, part)).count(),
                None => fleet.agents.len(),
            },
            any_paused,
            all_paused,
        };
        Ok((summary, page))
    }

    /// The warnings that come from what has happened, each with its agent.
    fn passing_warnings(&self) -> QueryResult<Vec<(&AgentName, String)>> {
        let configured = |name: &str| self.fleet.agents.get(name);
        let mut messages = Vec::new();
        for (name, live) in self.agents {
            let Some(agent) = configured(name) else { continue };
            let polls =
                agent.work_source.iter().flat_map(|source| warnings::of_poll(&source.repo, &live.poll));
            messages.extend(live.quarantine.clone().into_iter().chain(polls).map(|text| (&agent.name, text)));
        }
        for (connection, problem) in
            self.chat.iter().flat_map(|one| one.problems().map(move |problem| (one, problem)))
        {
            messages.extend(connection.agents.iter().map(|agent| (agent, problem.clone())));
        }
        for (name, schedule, why) in self.tables.broken_gates()? {
            let agent = configured(&name).filter(|agent| agent.schedules.contains_key(&schedule));
            messages.extend(agent.map(|agent| (&agent.name, warnings::broken_gate(&schedule, &why))));
        }
        for agent in self.spent.agents().filter_map(|name| configured(name)) {
            let left = budget::for_today(self.fleet, agent, self.spent.of(&agent.name));
            messages.extend(left.filter(Allowance::is_spent).map(|spent| (&agent.name, spent.to_string())));
        }
        messages.sort();
        Ok(messages)
    }

    /// The places of the agents in trouble, worst first. One may come several times.
    fn in_trouble<'a>(
        &'a self,
        failures: &'a [FailureGroup],
        warned: impl Iterator<Item = &'a AgentName>,
    ) -> Vec<usize> {
        let is_down = |state| matches!(state, AgentState::Quarantined | AgentState::Restarting);
        let down = self.agents.iter().filter(|(_, live)| is_down(live.state)).map(|(name, _)| name);
        let asking = self.approvals.iter().map(|approval| &approval.agent);
        let failed = failures.iter().flat_map(|group| &group.agents);
        [self.places(down), self.places(asking), self.places(failed), self.places(warned)].concat()
    }

    fn page(&self, pages: &Pages, in_trouble: &[usize], survey: &Survey) -> Vec<usize> {
        let all = 0..self.fleet.agents.len();
        // Where all fit on one page, a row need not move each time that a job starts.
        let is_paged = all.len() > pages.agents.len();
        let busy =
            self.agents.iter().filter(|(_, live)| is_paged && live.running.len() + live.waiting.len() > 0);
        let busy = self.places(busy.map(|(name, _)| name));
        let is_wanted = |place: &usize| {
            pages.name.as_ref().is_none_or(|part| has_part(&self.fleet.agents[*place].name, part))
        };
        let mut seen = HashSet::new();
        (in_trouble.iter().copied().chain(survey.agents()).chain(busy).chain(all))
            .filter(|place| is_wanted(place) && seen.insert(*place))
            .skip(pages.agents.start)
            .take(pages.agents.len())
            .collect()
    }

    /// The places of these agents in the config, in order.
    fn places<'a>(&self, names: impl Iterator<Item = &'a AgentName>) -> Vec<usize> {
        let mut places: Vec<_> = names.filter_map(|name| self.fleet.agents.get_index_of(name)).collect();
        places.sort_unstable();
        places
    }
}

fn has_part(name: &str, part: &str) -> bool {
    name.to_lowercase().contains(&part.to_lowercase())
}
