//! Jobs for messages on Slack and Discord.

use super::batch::Batch;
use super::requests::Requests;
use super::submission::{Source, Submission, WantedSession};
use crate::chat::ChatJob;
use crate::job::{JobId, SessionChoice};
use crate::refusal::Refusal;
use crate::support::clock::now;

impl Requests<'_> {
    /// A shutdown does not refuse it: its sender cannot try the next owner, so it waits in the queue for that.
    pub async fn submit_message(&mut self, job: ChatJob) -> Result<(), Refusal> {
        let ChatJob { prompt, subject, origin, entry, writes } = job;
        let agent = self.working_agent(&entry.agent)?;
        let mut batch = Batch::new(self.context, self.jobs);
        if let Some(refusal) = batch.refusal(&agent).await? {
            return Err(refusal);
        }
        self.context.store().check_room().await?;
        batch.add(Submission {
            id: JobId::mint(),
            created_at: now(),
            agent,
            schedule: None,
            subject: Some(subject),
            source: Source::Chat { origin: Box::new(origin), entry: Box::new(entry), writes },
            prompt,
            outside_text: None,
            session: WantedSession::Choice(SessionChoice::Latest),
            no_sandbox: false,
            idempotency_key: None,
        });
        Ok(batch.commit().await.map(drop)?)
    }
}
