//! What running jobs report.

use super::State;
use super::writer::Write;
use crate::job::{JobId, Progress};
use crate::launcher::JobEvent;

impl State {
    pub(super) async fn on_job_event(&mut self, run: JobId, event: JobEvent) {
        let Some((id, job)) = self.running.iter_mut().find(|(_, job)| job.run == run) else {
            return self.on_standby_event(&run, event);
        };
        let id = id.clone();
        match (job.offered.take(), event) {
            (None, event) => self.on_running_job_event(id, event).await,
            (Some(offered), JobEvent::Accepted) => {
                for event in offered.reported {
                    self.on_running_job_event(id.clone(), event).await;
                }
            }
            (Some(_), JobEvent::Ended(_)) if job.fallback.is_some() => self.job_ended(id, None).await,
            (Some(offered), JobEvent::Ended(_)) => {
                self.send_to_agent(id.clone(), offered.work);
                self.running.entry(id.clone()).and_modify(|job| job.run = id);
            }
            (Some(offered), event) => job.offered.insert(offered).reported.push(event),
        }
    }

    async fn on_running_job_event(&mut self, id: JobId, event: JobEvent) {
        match event {
            JobEvent::Accepted => {}
            JobEvent::Progress(progress) => self.record_progress(id, progress).await,
            JobEvent::Metered(meter) => self.metered(id, meter).await,
            JobEvent::Login(login) => self.pauses.set_login(login),
            JobEvent::Overdrawn => self.overdrawn(&id),
            JobEvent::Pass(pass) => {
                self.running.entry(id).and_modify(|job| job.pass = Some(pass.clone()));
                self.services.serve(pass);
            }
            JobEvent::Asks(approval, reply) => self.hold_for_approval(id, *approval, reply).await,
            JobEvent::NoLongerAsks(settled) => {
                self.running
                    .entry(id)
                    .and_modify(|job| job.approvals.retain(|(approval, _)| approval.id != settled));
            }
            JobEvent::Ended(outcome) => self.job_ended(id, outcome).await,
        }
    }

    pub(super) async fn record_progress(&mut self, id: JobId, progress: Progress) {
        let Some(job) = self.running.get_mut(&id) else { return };
        match &progress {
            Progress::Container(container) => job.container = Some(container.clone()),
            Progress::Session(session) => job.claim.session = Some(session.id),
            _ => {}
        }
        self.write(Write::Progress(id, progress)).await;
    }
}
