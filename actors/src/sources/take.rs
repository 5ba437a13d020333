//! Decides whether a labelled issue gets a job.

use std::time::Duration;

use jiff::SignedDuration;

use super::link::{IssueJob, PollError};
use super::memory::IssueMemory;
use super::tracker::Tracker;
use super::trust::Trust;
use super::{prompt, report};
use crate::forge::{Author, EventKind, Issue, IssueEvent, LastEdit, Listed, is_same_label};
use crate::job::{Assignment, JobId, Phase};

/// A forge counts whole seconds, so an issue can change again without a new time of update.
const SAME_UPDATE: Duration = Duration::from_secs(2);
/// How long GitHub may take to list an event.
const EVENT_LAG: Duration = Duration::from_secs(120);
/// What a person does this soon after setting the label, such as setting another, is part of the same act.
const SAME_ACT: SignedDuration = SignedDuration::from_secs(1);

/// Why an issue is passed over.
enum PassedOver {
    /// It needs no word.
    Silently,
    Because(String),
    NoEvent,
}

/// An issue whose label a trusted person has set.
struct Labelled {
    issue: Issue,
    /// Its history from that event on.
    events: Vec<IssueEvent>,
    earlier: Option<Assignment>,
}

/// Returns the assignment, if the issue has got one.
pub(super) async fn take(
    tracker: &Tracker,
    memory: &mut IssueMemory,
    number: u64,
) -> Result<Option<Assignment>, PollError> {
    let Tracker { agent, source, issues, .. } = tracker;
    let (mut trust, unchanged_for) = (Trust::new(issues, &source.allow), memory.unchanged_for());
    let Labelled { issue, events, earlier } = match screen(tracker, &mut trust, number).await? {
        Ok(labelled) => labelled,
        Err(reason) => {
            memory.is_settled =
                unchanged_for >= if let PassedOver::NoEvent = reason { EVENT_LAG } else { SAME_UPDATE };
            match reason {
                PassedOver::Silently => memory.ignored = None,
                PassedOver::Because(why) => memory.ignore(&agent.name, number, why),
                PassedOver::NoEvent => {
                    let why =
                        "ignored, as the forge does not say who set its label; remove that, and add it again";
                    memory.ignore(&agent.name, number, why.into());
                }
            }
            return Ok(None);
        }
    };
    memory.ignored = None;
    let mut assignment = Assignment::new(&agent.name, source, (number, issue.id), events[0].id, earlier);
    if assignment.version == 0 && tracker.has_had_another_issue(number).await? {
        assignment.set_apart();
    }
    let job = if is_as_labelled(tracker, memory, &mut trust, &issue, &events).await? {
        let (comments, mut ignored) = trust.sort(issues.comments(number).await?).await?;
        ignored.pop().into_iter().for_each(|last| memory.ignore(&agent.name, number, last.why));
        let author = match trust.objection_to(&issue.author).await? {
            None => Author::Trusted,
            Some(_) => Author::Outsider(source.forge),
        };
        let id = JobId::mint();
        assignment.begin(id.clone());
        Some(IssueJob {
            id,
            prompt: prompt::for_issue(agent, source, number),
            outside_text: ("issue", prompt::issue_text(&issue, author, &comments, &tracker.fleet.secrets)),
            reference: tracker.reference_to(number),
        })
    } else {
        memory.ignore(
            &agent.name,
            number,
            "not taken, as it may have been edited after it was labelled".into(),
        );
        assignment.end_with(report::of_edited_issue(&source.labels.ready));
        None
    };
    tracker.link.save(&mut assignment, job).await?;
    Ok(Some(assignment))
}

/// The latest event for a label, if that one has set it. It is given with all that follow.
pub(super) fn from_labelling<'a>(events: &'a [IssueEvent], label: &str) -> Option<&'a [IssueEvent]> {
    let is_about_it = |event: &IssueEvent| match &event.kind {
        EventKind::Labelled(name) | EventKind::Unlabelled(name) => is_same_label(name, label),
        _ => false,
    };
    let since = &events[events.iter().rposition(is_about_it)?..];
    matches!(since[0].kind, EventKind::Labelled(_)).then_some(since)
}

async fn screen(
    tracker: &Tracker,
    trust: &mut Trust<'_>,
    number: u64,
) -> Result<Result<Labelled, PassedOver>, PollError> {
    let Tracker { agent, source, issues, fleet, .. } = tracker;
    let (ready, in_progress) = (&source.labels.ready, &source.labels.in_progress);
    let is_wanted = |issue: &Issue| {
        issue.is_open()
            && issue.has_label(ready)
            && !source.exclude_labels.iter().any(|label| issue.has_label(label))
    };
    let Some(issue) = issues.issue(number).await?.filter(is_wanted) else {
        return Ok(Err(PassedOver::Silently));
    };
    let assignments = tracker.assignments_of(number).await?;
    // Of the agents that share a label, the one that has an issue keeps it.
    let is_held = |other: &Assignment| {
        let holder = fleet.agents.get(&other.agent).and_then(|holder| holder.work_source.as_deref());
        other.agent != agent.name
            && holder.is_some_and(|theirs| Assignment::repo_of(theirs) == other.repo)
            && (other.phase != Phase::Closed && is_same_label(&other.labels.ready, ready)
                || other.job().is_some() && issue.has_label(in_progress))
    };
    let is_busy = |own: &Assignment| own.agent == agent.name && own.job().is_some();
    if assignments.iter().any(|known| is_held(known) || is_busy(known)) {
        return Ok(Err(PassedOver::Silently));
    }
    if issue.has_label(in_progress) {
        let why =
            format!("ignored, as it has the label `{in_progress}`; remove that if nothing else works on it");
        return Ok(Err(PassedOver::Because(why)));
    }
    let mut events = issues.issue_events(number).await?;
    let Some(count) = from_labelling(&events, ready).map(<[_]>::len) else {
        return Ok(Err(PassedOver::NoEvent));
    };
    let events = events.split_off(events.len() - count);
    let labelling = &events[0];
    if assignments.iter().any(|known| known.labelling == labelling.id) {
        let why = "ignored, as it has had its job; to start another, remove its label and add it again";
        return Ok(Err(PassedOver::Because(why.into())));
    }
    if let Some(why) = trust.objection_to(&labelling.actor).await? {
        return Ok(Err(PassedOver::Because(format!(
            "ignored, as it was labelled by {}, {why}",
            labelling.actor
        ))));
    }
    let earlier = assignments.into_iter().find(|known| known.agent == agent.name);
    Ok(Ok(Labelled { issue, events, earlier }))
}

/// Whether nobody who is not trusted can have changed the text since the labelling, which is the first of `events`.
async fn is_as_labelled(
    tracker: &Tracker,
    memory: &mut IssueMemory,
    trust: &mut Trust<'_>,
    issue: &Issue,
    events: &[IssueEvent],
) -> Result<bool, PollError> {
    let labelling = &events[0];
    // Besides its author, only people with write access can edit an issue.
    if trust.objection_to(&issue.author).await?.is_none() {
        return Ok(true);
    }
    if events.iter().any(|event| matches!(event.kind, EventKind::Renamed) && event.actor == issue.author) {
        return Ok(false);
    }
    Ok(match tracker.issues.last_edit(issue.number).await? {
        LastEdit::Never => true,
        LastEdit::At(time) => time < labelling.at,
        // An edit leaves no trace but a new time of update, which a later comment would cover.
        LastEdit::Unknown => {
            let is_same_act = |event: &&IssueEvent| {
                event.actor == labelling.actor && event.at.duration_since(labelling.at) <= SAME_ACT
            };
            let end = events.iter().take_while(is_same_act).last().map_or(labelling.at, |event| event.at);
            let listed = Listed::from(issue);
            memory.see(&listed);
            memory.had_text_at(&listed.text_digest, end)
        }
    })
}
