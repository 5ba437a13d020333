//! The tool calls that wait for a person. They are not stored, since none outlasts its job's process.

use tokio::sync::oneshot;

use super::State;
use super::writer::Write;
use crate::job::{Answer, Approval, JobId};
use crate::refusal::Refusal;

impl State {
    pub(super) async fn hold_for_approval(
        &mut self,
        id: JobId,
        approval: Approval,
        reply: oneshot::Sender<Answer>,
    ) {
        let Some(job) = self.running.get_mut(&id) else { return };
        let approval = Approval { job_id: id.clone(), ..approval };
        tracing::info!(agent = %approval.agent, job = %id, "{} waits for `drover approve {}`", approval.tool, approval.id);
        job.approvals.push((approval.clone(), reply));
        let (agent, workspace) = (job.agent.clone(), job.workspace.clone());
        self.write(Write::ApprovalHooks(agent, workspace, approval)).await;
    }

    /// Oldest first.
    pub(super) fn approvals(&self) -> Vec<Approval> {
        let mut all: Vec<_> = self
            .running
            .values()
            .flat_map(|job| &job.approvals)
            .map(|(approval, _)| approval.clone())
            .collect();
        all.sort_by_key(|approval| approval.requested_at);
        all
    }

    pub(super) fn answer_approval(&mut self, id: &str, answer: Answer) -> Result<Approval, Refusal> {
        let found = self
            .running
            .values_mut()
            .find_map(|job| job.approvals.extract_if(.., |(approval, _)| approval.id == id).next());
        found
            .and_then(|(approval, reply)| reply.send(answer).ok().map(|()| approval))
            .ok_or_else(|| Refusal::no_such_approval(id))
    }
}
