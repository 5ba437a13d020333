//! Checks a change, pushes it, and proposes it.

use std::time::Duration;

use drover_config::{Checkout, Publish};

use super::checked::CheckedChange;
use super::description;
use super::rules::{Breach, Rules};
use crate::forge::{self, Client, ForgeError, Proposal};
use crate::git::{Branch, Commit, Mirror, PushError, Quarantine, Remote};
use crate::job::{ExitReason, Failure, JobChanges, OpenPullRequest, Progress};
use crate::launcher::{LaunchContext, credential};
use crate::support::clock::now;

const PUSH_RETRIES: u32 = 5;
const FORGE_RETRIES: u32 = 6;

/// Fails if the job's change could not be published for want of a token, before any money is spent on it.
pub(crate) fn check_token(context: &LaunchContext) -> Result<(), Failure> {
    if context.agent.publish.as_ref().is_some_and(|publish| publish.opens_pull_request()) {
        Client::for_pulls(&context.agent, &context.fleet.environment)
            .map_err(|why| ExitReason::Setup.because(why))?;
    }
    Ok(())
}

pub(crate) async fn publish(context: &LaunchContext, checked: &CheckedChange) -> Result<(), Failure> {
    let CheckedChange { branch, changes, verification, .. } = checked;
    // A crash may have come before these were stored.
    context.job.record(Progress::Changes(changes.clone()));
    verification.iter().for_each(|result| context.job.record(Progress::Verification(result.clone())));

    let head = changes.head_commit.as_deref().and_then(Commit::parse).filter(|_| !changes.is_empty());
    if head.is_none() {
        context.job.notice("the job changed nothing, so nothing is pushed".into());
    }
    let Some((checkout, spec)) = context.agent.checkout.as_deref().zip(context.agent.publish.as_deref())
    else {
        return Ok(());
    };
    let failed = |failure: Failure| {
        let kept = head.as_ref().map(|_| format!(". `drover diff {}` shows the change", context.job.id()));
        Failure {
            reason: ExitReason::Publish,
            message: failure.message + &kept.unwrap_or_default(),
            ..failure
        }
    };
    if checkout.repo != branch.repo {
        return Err(failed(cannot("`checkout.repo` has changed since the job ran")));
    }
    if let Some(head) = &head {
        check_and_push(context, checkout, spec, branch, head).await.map_err(failed)?;
        context.job.record(Progress::Changes(JobChanges { published: true, ..changes.clone() }));
        context.job.notice(format!("pushed {:.12} to {}", head.as_str(), branch.name));
    }
    // An earlier job may have pushed the branch, and then have failed to propose it.
    if spec.opens_pull_request() && (head.is_some() || branch.was_ahead_of_base()) {
        propose(context, spec, checked).await.map_err(|failure| {
            let message = format!("{} is pushed, but its pull request failed: {failure}", branch.name);
            failed(Failure { message, ..failure })
        })?;
    }
    Ok(())
}

async fn check_and_push(
    context: &LaunchContext,
    checkout: &Checkout,
    spec: &Publish,
    branch: &Branch,
    head: &Commit,
) -> Result<(), Failure> {
    let (remote, files) = (Remote::new(context, checkout), context.state.change_files(context.job.id()));
    let rules = Rules { spec, secrets: credential::all_secrets(context), state: &context.state };
    let unchecked = |error| cannot(format!("the change cannot be checked: {error}"));
    let quarantine = Quarantine::new(remote, branch).await.map_err(unchecked)?;
    quarantine.receive(&files.bundle, head).await.map_err(unchecked)?;
    if let Some(breach) = rules.first_breach(&quarantine, branch, head).await.map_err(unchecked)? {
        if let Breach::Secret(_) = breach {
            let _ = tokio::fs::remove_file(files.bundle).await;
        }
        return Err(cannot(format!("the change is refused: {breach}")));
    }

    let mut pauses = remote.pauses(PUSH_RETRIES);
    loop {
        match (quarantine.push(head).await, pauses.next()) {
            (Ok(()), _) => return Ok(()),
            (Err(PushError::NoAnswer(why)), Some(pause)) => retry_after(context, pause, &why).await,
            (Err(PushError::Behind), _) => {
                // An earlier try may have got through, and someone has built on it.
                let mirror = Mirror::of(remote);
                return match mirror.fetch().await?.tip(&branch.name) {
                    // git fails if the mirror lacks `head`, which then has not got through.
                    Some(tip) if mirror.is_ancestor(head, tip).await.unwrap_or(false) => Ok(()),
                    _ => Err(cannot(format!(
                        "someone has just pushed to {}, which stays as they left it",
                        branch.name
                    ))),
                };
            }
            (Err(error), _) => {
                let is_transient = matches!(error, PushError::NoAnswer(_)) && !remote.is_local();
                return Err(
                    cannot(format!("cannot push {}: {error}", branch.name)).transient_if(is_transient)
                );
            }
        }
    }
}

async fn propose(context: &LaunchContext, spec: &Publish, checked: &CheckedChange) -> Result<(), Failure> {
    let branch = &checked.branch;
    let Some((base, _)) = branch.base.as_ref().filter(|(base, _)| *base != branch.name) else {
        context
            .job
            .warn("there is no pull request, since the repository has no other branch to merge into".into());
        return Ok(());
    };
    let client = Client::for_pulls(&context.agent, &context.fleet.environment).map_err(cannot)?;
    let proposal = Proposal {
        branch: &branch.name,
        base,
        title: &description::title(context, checked.summary.as_deref(), checked.output.as_ref()),
        draft: spec.draft,
        has_new_commits: !checked.changes.is_empty(),
        section: &description::section(context, checked),
        marker: &description::marker(context),
    };
    let mut pauses = (0..FORGE_RETRIES).map(|retry| Duration::from_secs(1 << retry));
    loop {
        match (client.propose(&proposal).await, pauses.next()) {
            (Ok(url), _) => {
                context.job.notice(format!("pull request: {url}"));
                context.job.record(Progress::PullRequest(Box::new(OpenPullRequest {
                    url: context.job.log.secrets.redact(&url).into(),
                    title: forge::without_breaks(proposal.title),
                    branch: branch.name.clone(),
                    agent: context.agent.name.clone(),
                    job_id: Some(context.job.id().clone()),
                    opened_at: now(),
                })));
                return Ok(());
            }
            (Err(ForgeError::Transient { why, wait }), Some(pause))
                if wait.is_none_or(|wait| wait <= ForgeError::LONGEST_WAIT) =>
            {
                retry_after(context, pause.max(wait.unwrap_or_default()), &why).await
            }
            (Err(error), _) => {
                return Err(
                    cannot(error.to_string()).transient_if(matches!(error, ForgeError::Transient { .. }))
                );
            }
        }
    }
}

fn cannot(why: impl Into<String>) -> Failure {
    ExitReason::Publish.because(why)
}

async fn retry_after(context: &LaunchContext, pause: Duration, why: &str) {
    context.job.notice(format!("trying again in {} s, after: {why}", pause.as_secs()));
    tokio::time::sleep(pause).await;
}
