//! One poll: lists the labelled issues, advances the assignments, and takes new issues while the agent has room.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::advance::advance;
use super::link::{Link, PollError};
use super::memory::Memory;
use super::report::Activity;
use super::show::show;
use super::take::take;
use super::tracker::{ConnectorSetup, Tracker};
use crate::forge::{ForgeError, Listing};
use crate::job::{Assignment, JobId, LabelState, Phase};
use crate::policy::polling::PollResult;
use crate::refusal::RefusalCode;
use crate::status::PollStatus;
use crate::support::clock::now;

/// These two bound a poll's requests, however many issues and pull requests there are. The rest get their turn later.
const MAX_PULLS_LOOKED_AT: usize = 10;
const MAX_ISSUES_SCREENED: usize = 100;
/// How many issues may get no answer from the forge before it counts as down.
const MAX_UNANSWERED: usize = 3;
/// How many issues may fail to show their state before no more are taken, as with a token that can only read.
const MAX_UNSHOWN: usize = 3;
const MAX_NOTES: usize = 20;

pub(crate) struct Poller {
    setup: ConnectorSetup,
    link: Link,
    /// It is made by the first poll under a config.
    tracker: Option<Tracker>,
    listing: Listing,
    memory: Memory,
    last_error: Option<String>,
    last_success_at: Option<jiff::Timestamp>,
}

pub(crate) struct Polled {
    pub(super) poller: Box<Poller>,
    pub(super) result: PollResult,
    pub(super) status: PollStatus,
}

/// The state of one poll.
struct Poll<'a> {
    tracker: &'a Tracker,
    memory: &'a mut Memory,
    status: &'a mut PollStatus,
    /// The jobs that had not ended when it began, and those that it has started for new issues.
    jobs: Vec<JobId>,
    unanswered: usize,
    unshown: usize,
}

impl Poller {
    pub(super) fn new(setup: ConnectorSetup, link: Link) -> Self {
        let (listing, memory) = Default::default();
        Self { setup, link, tracker: None, listing, memory, last_error: None, last_success_at: None }
    }

    pub(super) fn interval(&self) -> Duration {
        self.setup.source.poll.0
    }

    pub(super) fn configure(&mut self, setup: ConnectorSetup) {
        match Assignment::repo_of(&setup.source) == Assignment::repo_of(&self.setup.source) {
            true => self.memory.reconsider(),
            false => self.memory = Memory::default(),
        }
        (self.setup, self.tracker, self.listing) = (setup, None, Listing::default());
    }

    pub(super) async fn poll(mut self: Box<Self>) -> Box<Polled> {
        let mut status = PollStatus::default();
        let error = self.take_steps(&mut status).await.err();
        let result = match &error {
            None => PollResult::Done,
            Some(PollError::Forge(ForgeError::Transient { wait: Some(wait), .. })) => {
                PollResult::Limited(*wait.min(&ForgeError::LONGEST_WAIT))
            }
            Some(_) => PollResult::Failed,
        };
        let (agent, secrets) = (&self.setup.agent.name, &self.setup.fleet.secrets);
        status.error = error.map(|error| secrets.redact(&error.with_advice()).into_owned());
        match (&status.error, &self.last_error) {
            (Some(error), last) if last.as_ref() != Some(error) => {
                tracing::warn!(%agent, "cannot poll for issues: {error}")
            }
            (None, Some(_)) => tracing::info!(%agent, "polling for issues works again"),
            _ => {}
        }
        self.last_error.clone_from(&status.error);
        self.last_success_at = status.error.is_none().then(now).or(self.last_success_at);
        status.last_poll_at = self.last_success_at;
        status.notes = self.notes();
        Box::new(Polled { poller: self, result, status })
    }

    async fn take_steps(&mut self, status: &mut PollStatus) -> Result<(), PollError> {
        let tracker = match &mut self.tracker {
            Some(tracker) => tracker,
            none => none.insert(Tracker::new(self.setup.clone(), self.link.clone())?),
        };
        // This comes first. Once it has worked, an issue that is not found is gone, and not just out of the token's sight.
        tracker.issues.list_labelled(&tracker.source.labels.ready, &mut self.listing).await?;
        let open = tracker.open_assignments().await?;
        let labelled: Vec<_> = self.listing.issues.iter().map(|issue| issue.number).collect();
        let known: BTreeSet<_> = open.iter().map(|assignment| &assignment.number).chain(&labelled).collect();
        self.memory.issues.retain(|number, _| known.contains(number));
        self.listing.issues.iter().for_each(|listed| self.memory.of(listed.number).see(listed));

        let jobs = self.link.unfinished(open.iter().filter_map(Assignment::job).cloned().collect()).await?;
        let mut poll = Poll { tracker, memory: &mut self.memory, status, jobs, unanswered: 0, unshown: 0 };
        poll.advance_assignments(&open).await?;
        poll.take_issues(&open, labelled).await
    }

    /// Problems come first, and then the latest issues.
    fn notes(&self) -> Vec<String> {
        let issues = || self.memory.issues.iter().rev();
        let problems = issues().filter_map(|(number, memory)| Some((number, memory.problem.as_ref()?)));
        let ignored = issues().filter_map(|(number, memory)| Some((number, memory.ignored.as_ref()?)));
        let note =
            |(number, text)| self.setup.fleet.secrets.redact(&format!("issue {number}: {text}")).into_owned();
        problems.chain(ignored).take(MAX_NOTES).map(note).collect()
    }
}

impl Poll<'_> {
    async fn advance_assignments(&mut self, open: &[Assignment]) -> Result<(), PollError> {
        let (mut quiet, busy): (Vec<_>, Vec<_>) = open.iter().partition(|assignment| is_quiet(assignment));
        quiet.sort_by_key(|assignment| self.memory.of(assignment.number).pull.looked_at);
        let mut later = quiet.split_off(quiet.len().min(MAX_PULLS_LOOKED_AT));
        later.retain(|assignment| self.memory.of(assignment.number).pull.pending.is_some());
        later.truncate(MAX_PULLS_LOOKED_AT);
        for assignment in busy.into_iter().chain(later).chain(quiet) {
            let memory = self.memory.of(assignment.number);
            memory.pull.looked_at = Some(Instant::now());
            let before = memory.problem.take();
            let result = advance(self.tracker, self.memory, assignment.clone()).await;
            self.unshown += usize::from(result.is_err() && !is_quiet(assignment));
            self.note(assignment.number, before, result)?;
        }
        Ok(())
    }

    /// `open` is as it was when `labelled` was listed. An issue that was busy then is left for a fresh listing.
    async fn take_issues(&mut self, open: &[Assignment], mut labelled: Vec<u64>) -> Result<(), PollError> {
        let is_busy = |number: &u64| {
            open.iter().any(|known| known.number == *number && known.labels.state != LabelState::Removed)
        };
        labelled.retain(|number| !is_busy(number) && !self.memory.of(*number).is_settled);
        self.status.waiting = labelled.len();
        for (index, number) in labelled.into_iter().take(MAX_ISSUES_SCREENED).enumerate() {
            self.status.waits_for = self.reason_to_wait().await;
            if self.status.waits_for.is_some() || self.has_a_job_ended().await? {
                break;
            }
            if index == 0 {
                self.tracker.issues.check_not_archived().await?;
            }
            let before = self.memory.of(number).problem.take();
            let result = self.take_issue(number).await;
            self.note(number, before, result)?;
            self.status.waiting -= 1;
        }
        Ok(())
    }

    async fn reason_to_wait(&self) -> Option<String> {
        if self.unshown >= MAX_UNSHOWN {
            return Some(format!(
                "drover cannot update the labels or the comment of {} earlier issues",
                self.unshown
            ));
        }
        self.tracker
            .link
            .check_room()
            .await
            .err()
            .map(|refusal| refusal.message)
            .or(self.memory.reason_to_wait())
    }

    /// If one has, no more issues are taken until its end is counted, since it may be one failure too many. A job's
    /// end starts the next poll at once.
    async fn has_a_job_ended(&self) -> Result<bool, PollError> {
        Ok(self.tracker.link.unfinished(self.jobs.clone()).await? != self.jobs)
    }

    async fn take_issue(&mut self, number: u64) -> Result<(), PollError> {
        let shown = match take(self.tracker, self.memory.of(number), number).await? {
            Some(mut assignment) if assignment.job().is_some() => {
                self.jobs.extend(assignment.job().cloned());
                show(self.tracker, &mut assignment, None, Activity::default()).await
            }
            Some(refused) => advance(self.tracker, self.memory, refused).await,
            None => Ok(()),
        };
        shown.inspect_err(|_| self.unshown += 1)
    }

    /// Keeps a failure to its own issue, unless the next would meet it too. `before` is that issue's last problem.
    fn note(
        &mut self,
        issue: u64,
        before: Option<String>,
        result: Result<(), PollError>,
    ) -> Result<(), PollError> {
        let error = match result {
            Err(PollError::Refused(refusal)) if refusal.code == RefusalCode::StoreError => {
                return Err(refusal.into());
            }
            // The next poll sees how things stand.
            Ok(()) | Err(PollError::Outdated | PollError::Refused(_)) => None,
            Err(
                error @ (PollError::Store(_) | PollError::Forge(ForgeError::Transient { wait: Some(_), .. })),
            ) => {
                return Err(error);
            }
            Err(error) => Some(error),
        };
        self.unanswered += usize::from(matches!(error, Some(PollError::Forge(ForgeError::Transient { .. }))));
        let problem = &mut self.memory.of(issue).problem;
        *problem = error.as_ref().map(ToString::to_string).or(problem.take());
        if let Some(new) = problem.as_ref().filter(|_| *problem != before) {
            tracing::warn!(agent = %self.tracker.agent.name, issue, "{new}");
        }
        error.filter(|_| self.unanswered >= MAX_UNANSWERED).map_or(Ok(()), Err)
    }
}

/// Whether it only waits for something to happen on its pull request.
fn is_quiet(assignment: &Assignment) -> bool {
    assignment.phase == Phase::Following && assignment.labels.state == LabelState::Removed
}
