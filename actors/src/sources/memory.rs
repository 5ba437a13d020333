//! What a connector remembers from one poll to the next. Losing it costs requests, and never a job.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::forge::Listed;
use crate::git::Commit;
use crate::job::ExitReason;
use crate::policy::backoff::Backoff;
use crate::support::clock::now;

/// How many jobs in a row may fail for something that would fail the next one too, before issues are taken slowly.
const MAX_FAILURES_IN_A_ROW: u32 = 3;

/// What is known of one issue that is labelled or assigned.
#[derive(Default)]
pub(super) struct IssueMemory {
    seen: Option<Seen>,
    /// Whether it has been passed over, and needs no other look until it changes.
    pub is_settled: bool,
    /// Whom or what drover has ignored on it, and why.
    pub ignored: Option<String>,
    /// Why the last step for it has failed.
    pub problem: Option<String>,
    pub pull: PullMemory,
}

/// The issue as it was last listed.
struct Seen {
    listed: Listed,
    /// When drover first saw it so.
    since: Instant,
    /// A time on the forge since which its title and its body have not changed.
    text_since: Timestamp,
}

#[derive(Default)]
pub(super) struct PullMemory {
    pub looked_at: Option<Instant>,
    /// The keys of the feedback that waits for a job, and since when there has been no more.
    pub pending: Option<(BTreeSet<String>, Instant)>,
    /// The keys of the remarks whose authors are not trusted.
    pub untrusted: HashSet<String>,
    /// The last head and base that were merged on trial, and whether they conflict.
    pub trial_merge: Option<([Option<Commit>; 2], bool)>,
}

#[derive(Default)]
pub(super) struct Memory {
    pub issues: BTreeMap<u64, IssueMemory>,
    failures_in_a_row: u32,
    backoff: Option<Backoff>,
}

impl IssueMemory {
    pub fn see(&mut self, listed: &Listed) {
        let text_since = match &self.seen {
            // A listing can lag behind the issue itself.
            Some(seen) if seen.listed == *listed || seen.listed.updated_at > listed.updated_at => return,
            Some(seen) if seen.listed.text_digest == listed.text_digest => seen.text_since,
            // A forge counts whole seconds, and this change is known to be the later one.
            Some(seen) => listed.updated_at.max(
                seen.listed.updated_at.saturating_add(SignedDuration::from_secs(1)).unwrap_or(Timestamp::MAX),
            ),
            None => listed.updated_at,
        };
        self.seen = Some(Seen { listed: listed.clone(), since: Instant::now(), text_since });
        self.is_settled = false;
    }

    /// Whether this text is known to be the one that the issue had at `time`.
    pub fn had_text_at(&self, text_digest: &str, time: Timestamp) -> bool {
        self.seen
            .as_ref()
            .is_some_and(|seen| seen.listed.text_digest == text_digest && seen.text_since <= time)
    }

    pub fn unchanged_for(&self) -> Duration {
        self.seen.as_ref().map_or(Duration::ZERO, |seen| seen.since.elapsed())
    }

    /// Logs it, unless it is what was said last.
    pub fn ignore(&mut self, agent: &str, issue: u64, why: String) {
        if self.ignored.as_ref() != Some(&why) {
            tracing::warn!(%agent, issue, "{why}");
            self.ignored = Some(why);
        }
    }
}

impl Memory {
    pub fn of(&mut self, issue: u64) -> &mut IssueMemory {
        self.issues.entry(issue).or_default()
    }

    /// Forgets all that a new config may judge differently.
    pub fn reconsider(&mut self) {
        for issue in self.issues.values_mut() {
            *issue = IssueMemory { seen: issue.seen.take(), ..IssueMemory::default() };
        }
        (self.failures_in_a_row, self.backoff) = (0, None);
    }

    pub fn note_ending(&mut self, reason: Option<ExitReason>) {
        use ExitReason::{Auth, Error, Publish, Sandbox, Setup, UsageLimit};
        let is_general = matches!(reason, Some(Auth | Error | Publish | Sandbox | Setup | UsageLimit));
        self.failures_in_a_row = if is_general { self.failures_in_a_row + 1 } else { 0 };
        let next = || self.backoff.map_or(Backoff::first(now()), |last| last.next(now()));
        self.backoff = (self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW).then(next);
    }

    /// Why no issue is to be taken yet. An engine that is down would otherwise fail them all within minutes.
    pub fn reason_to_wait(&self) -> Option<String> {
        let until = self.backoff?.until(now())?;
        Some(format!(
            "the last {} jobs have failed, so the next is not taken before {until:.0}",
            self.failures_in_a_row
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    /// Whether the last of these texts, each listed with its time of update, is known to be the one of second 10.
    fn is_as_labelled(listings: &[(&str, i64)]) -> bool {
        let mut memory = IssueMemory::default();
        for (text, second) in listings {
            memory.see(&Listed { number: 1, updated_at: at(*second), text_digest: (*text).into() });
        }
        memory.had_text_at(listings[listings.len() - 1].0, at(10))
    }

    #[test]
    fn a_text_counts_as_labelled_only_if_it_was_seen_before_anything_else_happened() {
        assert!(is_as_labelled(&[("a", 10)]));
        assert!(is_as_labelled(&[("a", 10), ("a", 50)]));
        assert!(is_as_labelled(&[("a", 5), ("b", 10)]));
        assert!(!is_as_labelled(&[("a", 11)]));
        assert!(!is_as_labelled(&[("a", 10), ("b", 10)]));
        assert!(!is_as_labelled(&[("a", 10), ("b", 20), ("b", 30)]));
    }

    #[test]
    fn issues_wait_after_three_failures_that_are_not_their_own() {
        let waits = |endings: &[ExitReason]| {
            let mut memory = Memory::default();
            endings.iter().for_each(|reason| memory.note_ending(Some(*reason)));
            memory.reason_to_wait().is_some()
        };
        use ExitReason::{Sandbox, Success, Verify};
        assert!(waits(&[Sandbox; 3]));
        assert!(
            !waits(&[Sandbox; 2]) && !waits(&[Verify; 3]) && !waits(&[Sandbox, Sandbox, Sandbox, Success])
        );
    }
}
