//! `drover approvals`, `drover approve` and `drover deny`, and the same question in an attached `trigger`.

use anyhow::Result;
use drover_actors::{Answer, Approval, History, JobId, Refusal, StateDir};
use serde_json::json;

use crate::control::{Client, Request};
use crate::location::Location;
use crate::output::{self, BOLD, DIM, WARNING, styled};
use crate::terminal::Keyboard;

#[derive(clap::Args)]
pub struct Approve {
    /// The id that `drover approvals` shows
    id: String,
}

#[derive(clap::Args)]
pub struct Deny {
    /// The id that `drover approvals` shows
    id: String,

    /// What to tell the agent
    #[arg(short, long)]
    reason: Option<String>,
}

/// Puts one job's approvals to the person at the terminal, one at a time.
#[derive(Default)]
pub(super) struct ApprovalPrompt {
    keyboard: Option<Keyboard>,
    asking: Option<String>,
}

pub async fn list(location: &Location, json: bool) -> Result<()> {
    let approvals: Vec<Approval> = match Client::connect_to_fleet(location).await? {
        Some(mut client) => client.request(Request::Approvals).await?,
        None => Vec::new(),
    };
    if json {
        return output::json(&json!({"approvals": approvals}));
    }
    if approvals.is_empty() {
        return output::line("No tool call is waiting.");
    }
    for approval in &approvals {
        let Approval { id, agent, job_id, expires_at, .. } = approval;
        let about = styled(DIM, format_args!("{job_id}, runs out {}", output::relative(*expires_at)));
        output::line(format_args!("{}  {agent}  {about}\n{}\n", styled(BOLD, id), call(approval)))?;
    }
    output::line(styled(DIM, "`drover approve ID` or `drover deny ID` answers one."))
}

pub async fn approve(Approve { id }: Approve, location: &Location, json: bool) -> Result<()> {
    answer(id, Answer::Approve, location, json).await
}

pub async fn deny(Deny { id, reason }: Deny, location: &Location, json: bool) -> Result<()> {
    answer(id, Answer::Deny(reason), location, json).await
}

async fn answer(id: String, answer: Answer, location: &Location, json: bool) -> Result<()> {
    let verb = if matches!(answer, Answer::Approve) { "Approved" } else { "Denied" };
    let mut client =
        Client::connect_to_fleet(location).await?.ok_or_else(|| Refusal::no_such_approval(&id))?;
    let approval: Approval = client.request(Request::Answer { id, answer }).await?;
    if json {
        return output::json(&json!({"success": true, "approval": approval}));
    }
    output::line(output::plain(&format!("{verb} {} for {}.", approval.tool, approval.job_id)))
}

/// The whole tool call, as JSON, in which no character can hide another.
fn call(approval: &Approval) -> String {
    styled(WARNING, format_args!("  {} {}", approval.tool, output::json_text(&approval.input)))
}

impl ApprovalPrompt {
    /// Sends the answer that has been typed, if any, and then asks about the run's next approval.
    ///
    /// `changed` is whether one may have come or gone since the last call.
    pub async fn update(&mut self, state: &StateDir, run: &JobId, changed: bool) {
        if let Some(keyboard) = &mut self.keyboard
            && let Some(typed) = keyboard.answer()
            && let Some(id) = self.asking.take()
        {
            let answer = if crate::terminal::is_yes(&typed) { Answer::Approve } else { Answer::Deny(None) };
            let Ok(Some(mut client)) = Client::connect(state).await else { return };
            let _ = client.request::<Approval>(Request::Answer { id, answer }).await;
        }
        if changed {
            self.ask_next(state, run).await;
        }
    }

    async fn ask_next(&mut self, state: &StateDir, run: &JobId) {
        let Ok(Some(mut client)) = Client::connect(state).await else { return };
        let Ok(waiting) = client.request::<Vec<Approval>>(Request::Approvals).await else { return };
        let run_of = |job| Some(History::open(state).ok()?.job(job).ok()??.run_id);
        let Some(next) = waiting.iter().find(|approval| run_of(&approval.job_id).as_ref() == Some(run))
        else {
            self.asking = None;
            return;
        };
        if self.asking.as_ref() == Some(&next.id) {
            return;
        }
        self.asking = Some(next.id.clone());
        if self.keyboard.is_none() {
            self.keyboard = Keyboard::open();
        }
        if let Some(keyboard) = &mut self.keyboard {
            let asker = if next.job_id == *run { String::new() } else { format!("{} asks:\n", next.job_id) };
            keyboard.ask(&format!("{asker}{}\nAllow this call? [y/N] ", call(next)));
        }
    }
}
