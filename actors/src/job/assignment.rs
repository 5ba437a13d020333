//! An issue that an agent has taken. This record, and not a label, keeps an issue from being taken twice.

use std::collections::BTreeSet;

use drover_config::{AgentName, WorkSource};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::id::JobId;
use super::subject::Subject;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub agent: AgentName,
    /// The address of the repository in its forge's API.
    pub repo: String,
    pub number: u64,
    /// The forge's id of the issue. Another has its number once the repository is made anew.
    pub issue_id: u64,
    pub subject: Subject,
    /// How often it has been stored. A write that is based on an older version is refused.
    pub version: u32,
    /// The id of the event that set the label. Each gives at most one job, in the whole fleet.
    pub labelling: u64,
    pub labels: IssueLabels,
    #[serde(rename = "stage")]
    pub phase: Phase,
    pub pull: Option<PullRequest>,
    /// The follow-up jobs since the labelling.
    pub rounds: u32,
    /// Whether one of those has run out of budget.
    pub is_over_budget: bool,
    /// The keys of the feedback that a completed job was given.
    pub handled: BTreeSet<String>,
    /// Those that any other job was given. They start no job, and go along with the next that starts.
    pub attempted: BTreeSet<String>,
    /// How the last job has ended, as Markdown for the comment.
    pub outcome: String,
    pub comment: StatusComment,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// The job's end has not been noted yet.
    Working(JobId),
    Following,
    /// Nothing is left but to show that on the issue.
    Closing,
    Closed,
}

/// The labels as they were configured when the issue was taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct IssueLabels {
    pub ready: String,
    pub in_progress: String,
    pub state: LabelState,
}

/// What drover has last done about `in_progress`. `ready` is removed together with it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LabelState {
    /// A crash may have come after it was added.
    Unknown,
    Added,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PullRequest {
    pub number: u64,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StatusComment {
    /// It is stored before the comment is posted and is written in it, so that a second try finds the first.
    pub key: Uuid,
    pub id: Option<u64>,
    /// The digest of its text.
    pub shown: String,
}

impl Assignment {
    /// What stands for the source's repository in `repo`.
    pub fn repo_of(source: &WorkSource) -> String {
        format!("{}/repos/{}", source.api_url, source.repo).to_lowercase()
    }

    /// The assignment for a new labelling, which has no job yet. It carries on from the agent's `earlier` one.
    pub fn new(
        agent: &AgentName,
        source: &WorkSource,
        (number, issue_id): (u64, u64),
        labelling: u64,
        earlier: Option<Self>,
    ) -> Self {
        let (ready, in_progress) = (source.labels.ready.clone(), source.labels.in_progress.clone());
        let mut new = Self {
            agent: agent.clone(),
            repo: Self::repo_of(source),
            number,
            issue_id,
            subject: Subject::of_issue(number, None),
            version: earlier.as_ref().map_or(0, |earlier| earlier.version),
            labelling,
            labels: IssueLabels { ready, in_progress, state: LabelState::Unknown },
            phase: Phase::Closing,
            pull: None,
            rounds: 0,
            is_over_budget: false,
            handled: BTreeSet::new(),
            attempted: BTreeSet::new(),
            outcome: String::new(),
            comment: StatusComment::unposted(),
        };
        match earlier {
            Some(Self { issue_id: id, subject, pull, handled, comment, .. }) if id == issue_id => {
                new = Self { subject, pull, handled, comment, ..new };
            }
            Some(_) => new.set_apart(),
            None => {}
        }
        new
    }

    /// Gives it a session and a branch that are not those of another issue with its number.
    pub fn set_apart(&mut self) {
        self.subject = Subject::of_issue(self.number, Some(self.comment.key));
    }

    pub fn job(&self) -> Option<&JobId> {
        if let Phase::Working(job) = &self.phase { Some(job) } else { None }
    }

    pub fn begin(&mut self, job: JobId) {
        (self.phase, self.labels.state) = (Phase::Working(job), LabelState::Unknown);
    }

    /// Goes on to follow its pull request, if it has one.
    pub fn end_with(&mut self, outcome: String) {
        self.phase = if self.pull.is_some() { Phase::Following } else { Phase::Closing };
        self.outcome = outcome;
    }
}

impl StatusComment {
    pub fn unposted() -> Self {
        Self { key: Uuid::new_v4(), id: None, shown: String::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As format 6 has it. A field that is added needs a default.
    const STORED: &str = r#"{
        "agent": "a", "repo": "https://api.github.com/repos/team/app", "number": 12, "issue_id": 4711,
        "subject": "issue-12", "version": 7, "labelling": 99,
        "labels": {"ready": "ready", "in_progress": "agent-working", "state": "added"},
        "stage": {"working": "job-2027-01-01-abcdef"}, "pull": {"number": 13, "url": "https://x/13"},
        "rounds": 2, "is_over_budget": false, "handled": ["review:1"], "attempted": ["line:2"], "outcome": "Done",
        "comment": {"key": "00000000-0000-4000-8000-000000000000", "id": 5, "shown": "ab"}
    }"#;

    #[test]
    fn a_stored_record_opens_whole() {
        let opened = serde_json::to_value(serde_json::from_str::<Assignment>(STORED).unwrap()).unwrap();
        for (key, value) in serde_json::from_str::<serde_json::Map<_, _>>(STORED).unwrap() {
            assert_eq!(opened[&key], value, "{key}");
        }
    }
}
