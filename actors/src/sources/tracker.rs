//! One agent's way to its issues and its pull requests, under one config.

use std::sync::Arc;

use drover_config::{Agent, Fleet, WorkSource};

use super::link::{Link, PollError};
use crate::forge::Client;
use crate::job::Assignment;

#[derive(Clone)]
pub(crate) struct ConnectorSetup {
    pub fleet: Arc<Fleet>,
    pub agent: Arc<Agent>,
    pub source: WorkSource,
}

pub(super) struct Tracker {
    pub fleet: Arc<Fleet>,
    pub agent: Arc<Agent>,
    pub source: WorkSource,
    pub link: Link,
    pub issues: Client,
    /// The pull requests are in the repository of `checkout`, which may be another.
    pulls: Result<Client, String>,
}

impl Tracker {
    pub fn new(
        ConnectorSetup { fleet, agent, source }: ConnectorSetup,
        link: Link,
    ) -> Result<Self, PollError> {
        let issues = Client::for_issues(&source, &fleet.environment).map_err(PollError::Config)?;
        let pulls = Client::for_pulls(&agent, &fleet.environment);
        // Every job would fail for it, and with that use up its labelling.
        if let Err(why) = &pulls
            && agent.publish.as_ref().is_some_and(|publish| publish.opens_pull_request())
        {
            return Err(PollError::Config(why.clone()));
        }
        Ok(Self { fleet, agent, source, link, issues, pulls })
    }

    pub fn pulls(&self) -> Result<&Client, PollError> {
        self.pulls.as_ref().map_err(|why| PollError::Config(why.clone()))
    }

    pub async fn open_assignments(&self) -> Result<Vec<Assignment>, PollError> {
        let (agent, repo) = (self.agent.name.clone(), Assignment::repo_of(&self.source));
        self.link.read(move |tables| tables.open_assignments(&agent, &repo)).await
    }

    /// Every agent's assignment for the issue.
    pub async fn assignments_of(&self, number: u64) -> Result<Vec<Assignment>, PollError> {
        let repo = Assignment::repo_of(&self.source);
        self.link.read(move |tables| tables.assignments_of_issue(&repo, number)).await
    }

    /// Whether the agent has had an issue of this number in another repository.
    pub async fn has_had_another_issue(&self, number: u64) -> Result<bool, PollError> {
        let agent = self.agent.name.clone();
        self.link.read(move |tables| tables.has_assignment(&agent, number)).await
    }

    /// The words by which a pull request names the issue. On the same forge, they close it at the merge.
    pub fn reference_to(&self, number: u64) -> String {
        let repo = &self.source.repo;
        let is_here = |url: &String| *url == self.source.api_url;
        match self.agent.checkout.as_ref().filter(|spec| spec.api_url.as_ref().is_some_and(is_here)) {
            Some(spec) if spec.project().is_some_and(|own| own.eq_ignore_ascii_case(repo)) => {
                format!("Closes #{number}")
            }
            Some(_) => format!("Closes {repo}#{number}"),
            None => format!("number {number} of `{repo}`"),
        }
    }
}
