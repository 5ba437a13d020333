//! Gathers what has been said of a pull request, and that no job has dealt with yet.

use std::collections::BTreeSet;

use drover_config::Secrets;

use super::link::PollError;
use super::memory::{IssueMemory, PullMemory};
use super::prompt::{self, MAX_TEXT_BYTES};
use super::tracker::Tracker;
use super::trust::Trust;
use crate::forge::{FailedCheck, ForgeError, Mergeability, PullState, Remark, RemarkKind};
use crate::git::{Commit, Mirror, Remote};
use crate::job::Assignment;
use crate::launcher::LaunchContext;

/// The start of a conflict's key. Only a new commit deals with one, whatever a job has said.
pub(super) const CONFLICT: &str = "conflict:";
/// How many failed checks get their logs read.
const MAX_LOGS: usize = 5;

pub(super) struct Feedback {
    /// Each has a key, by which it starts only one job.
    pieces: Vec<(String, Piece)>,
    /// Whether there is a conflict that a job has been given, and has left.
    pub conflict_remains: bool,
}

enum Piece {
    Conflict,
    Remark(Remark),
    FailedCheck(FailedCheck),
}

impl Feedback {
    pub async fn gather(
        tracker: &Tracker,
        memory: &mut IssueMemory,
        assignment: &Assignment,
        (number, pull): (u64, &PullState),
    ) -> Result<Self, PollError> {
        let (client, agent) = (tracker.pulls()?, &tracker.agent.name);
        let is_new = |key: &String| !assignment.handled.contains(key);
        let mut remarks = client.reviews(number).await?;
        remarks.extend(client.comments(number).await?);
        remarks.retain(|remark| is_new(&remark.key) && !memory.pull.untrusted.contains(&remark.key));
        let (mut remarks, ignored) = Trust::new(client, &tracker.source.allow).sort(remarks).await?;
        remarks.retain(says_something);
        memory.pull.untrusted.extend(ignored.iter().map(|remark| remark.key.clone()));
        ignored
            .into_iter()
            .next_back()
            .into_iter()
            .for_each(|last| memory.ignore(agent, assignment.number, last.why));

        let mut pieces: Vec<_> =
            remarks.into_iter().map(|remark| (remark.key.clone(), Piece::Remark(remark))).collect();
        let Some(head) = pull.head.commit() else { return Ok(Self { pieces, conflict_remains: false }) };
        let conflict = format!("{CONFLICT}{head}");
        let has_conflict = has_conflict(tracker, &mut memory.pull, pull).await?;
        let conflict_remains = has_conflict && assignment.attempted.contains(&conflict);
        if has_conflict {
            pieces.insert(0, (conflict, Piece::Conflict));
        }
        for check in failed_checks(tracker, memory, &head).await? {
            // By its name, so that a check which is run again on the same commit starts no other job.
            let key = format!("check:{head}:{:.200}", check.name);
            pieces.extend(is_new(&key).then_some((key, Piece::FailedCheck(check))));
        }
        // What is new must fit, or it would start one job after another.
        pieces.sort_by_key(|(key, _)| assignment.attempted.contains(key));
        Ok(Self { pieces, conflict_remains })
    }

    pub fn keys(&self) -> BTreeSet<String> {
        self.pieces.iter().map(|(key, _)| key.clone()).collect()
    }

    pub fn has_conflict(&self) -> bool {
        self.pieces.iter().any(|(_, piece)| matches!(piece, Piece::Conflict))
    }

    /// The text for the model, and the keys of what is in it. What does not fit is left for the next job.
    pub async fn into_text(self, tracker: &Tracker) -> Result<(String, Vec<String>), PollError> {
        let (secrets, mut logs_read) = (&tracker.fleet.secrets, 0);
        let (mut text, mut keys) = (String::new(), Vec::new());
        for (key, piece) in self.pieces {
            if text.len() > MAX_TEXT_BYTES {
                break;
            }
            text += &match piece {
                Piece::Conflict => "--- The branch cannot be merged, as it conflicts with its base.".into(),
                Piece::Remark(remark) => prompt::remark(&remark, secrets),
                Piece::FailedCheck(check) => {
                    let mut log = None;
                    if let Some(job) = check.actions_job.filter(|_| logs_read < MAX_LOGS) {
                        logs_read += 1;
                        log = tracker.pulls()?.actions_log(job).await?;
                    }
                    prompt::failed_check(&check, log.as_deref(), secrets)
                }
            };
            text += "\n\n";
            keys.push(key);
        }
        Ok((text.trim_end().to_owned(), keys))
    }
}

/// A bot's comment may be nothing but hidden markup.
fn says_something(remark: &Remark) -> bool {
    matches!(remark.kind, RemarkKind::ChangeRequest)
        || !prompt::body_of(remark, &Secrets::default()).is_empty()
}

/// A token may lack the right to either kind, which must not keep reviews from being answered.
async fn failed_checks(
    tracker: &Tracker,
    memory: &mut IssueMemory,
    head: &Commit,
) -> Result<Vec<FailedCheck>, PollError> {
    let mut unless_refused = |kind: &str, result: Result<_, ForgeError>| match result {
        Err(error) if error.has_status(&[403, 404]) => {
            let why = format!("the {kind} of its pull request cannot be read; let the token read them");
            memory.problem = Some(why);
            Ok(Vec::new())
        }
        other => other,
    };
    let mut failed = unless_refused("commit statuses", tracker.pulls()?.failed_statuses(head).await)?;
    failed.extend(unless_refused("checks", tracker.pulls()?.failed_check_runs(head).await)?);
    Ok(failed)
}

async fn has_conflict(
    tracker: &Tracker,
    memory: &mut PullMemory,
    pull: &PullState,
) -> Result<bool, PollError> {
    let tips = [pull.head.commit(), pull.base.commit()];
    Ok(match (tracker.pulls()?.mergeability(pull), &memory.trial_merge) {
        (Mergeability::Clear, _) => false,
        (Mergeability::Conflict, _) => true,
        (Mergeability::Doubtful, Some((tried, conflicts))) if *tried == tips => *conflicts,
        (Mergeability::Doubtful, _) => {
            memory.trial_merge.insert((tips, merge_on_trial(tracker, pull).await?)).1
        }
    })
}

/// Whether the two branches conflict in the mirror.
async fn merge_on_trial(tracker: &Tracker, pull: &PullState) -> Result<bool, PollError> {
    let Some(spec) = &tracker.agent.checkout else { return Ok(false) };
    let state = tracker.link.store.state().clone();
    let context = LaunchContext::interactive(tracker.fleet.clone(), tracker.agent.clone(), state);
    let mirror = Mirror::of(Remote::new(&context, spec));
    let refs = mirror.fetch().await.map_err(|failure| PollError::Config(failure.message))?;
    let Some((head, base)) = refs.tip(&pull.head.branch).zip(refs.tip(&pull.base.branch)) else {
        return Ok(false);
    };
    // Under an old git, the forge's word has to do.
    Ok(mirror.would_conflict(head, base).await.unwrap_or(!pull.is_draft))
}
