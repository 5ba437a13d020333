//! Jobs for labelled issues, and for the feedback on their pull requests.

use drover_config::AgentName;

use super::batch::Batch;
use super::requests::Requests;
use super::submission::{OutsideText, Source, Submission, WantedSession};
use crate::job::{Assignment, SessionChoice};
use crate::refusal::{Refusal, RefusalCode};
use crate::sources::IssueJob;
use crate::support::clock::now;

impl Requests<'_> {
    /// Refuses unless a job of the agent could start at once. An issue waits on its forge, and not in the queue.
    pub async fn check_room_for_issue(&mut self, name: &AgentName) -> Result<(), Refusal> {
        let agent = self.open_agent(name)?;
        if agent.work_source.is_none() {
            return Err(RefusalCode::InvalidConfig.because("the agent no longer has a work source"));
        }
        let name = name.clone();
        if self.context.store().transact(move |tables| tables.is_paused(&name, "")).await? {
            return Err(RefusalCode::SchedulePaused.because("the agent is paused"));
        }
        if let Some(refusal) = Batch::new(self.context, self.jobs).refusal(&agent).await? {
            return Err(refusal);
        }
        let slots = agent.instances.max_concurrent;
        if self.jobs.count_of(&agent.name) >= slots.get() as usize {
            return Err(
                RefusalCode::QueueFull.because(format!("the agent is at its `max_concurrent` of {slots}"))
            );
        }
        Ok(self.context.store().check_room().await?)
    }

    /// False if the assignment is out of date. Then neither it nor its job is stored.
    pub async fn save_assignment(
        &mut self,
        assignment: Assignment,
        job: Option<IssueJob>,
    ) -> Result<bool, Refusal> {
        let Some(IssueJob { id, prompt, outside_text: (tag, text), reference }) = job else {
            return Ok(self
                .context
                .store()
                .transact(move |tables| tables.save_assignment(&assignment))
                .await?);
        };
        self.check_room_for_issue(&assignment.agent).await?;
        let submission = Submission {
            id,
            created_at: now(),
            agent: self.context.agent(&assignment.agent)?.clone(),
            schedule: None,
            subject: Some(assignment.subject.clone()),
            source: Source::Issue { assignment: Box::new(assignment), reference },
            prompt,
            outside_text: Some(OutsideText { tag, text }),
            session: WantedSession::Choice(SessionChoice::Latest),
            no_sandbox: false,
            idempotency_key: None,
        };
        let mut batch = Batch::new(self.context, self.jobs);
        batch.add(submission);
        Ok(!batch.commit().await?.is_empty())
    }
}
