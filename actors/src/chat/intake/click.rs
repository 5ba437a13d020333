//! A click on a button of an approval.

use crate::chat::link::{ChatEvent, Link};
use crate::job::{Answer, SignedAnswer};

pub(in crate::chat) struct Click {
    answer: Answer,
    approval: String,
    user: String,
}

impl Click {
    /// `None` if the button is not one of drover's.
    pub fn new(action: &str, approval: &str, user: &str) -> Option<Self> {
        let answer = match action {
            "approve" => Answer::Approve,
            "deny" => Answer::Deny(None),
            _ => return None,
        };
        Some(Self { answer, approval: approval.into(), user: user.into() })
    }

    /// Passes the answer on. The error is for the person who has clicked.
    pub async fn decide(self, link: &Link) -> Result<(), &'static str> {
        const TOO_LATE: &str = "That call no longer waits for an answer.";
        let connection = link.connection();
        let scope = connection.scope();
        let shown = link.read(move |tables| tables.shown_approvals(&scope)).await;
        let shown = shown.into_iter().find(|shown| shown.id == self.approval).ok_or(TOO_LATE)?;
        // The reload that took an agent off the bot may have been meant to remove an approver.
        if !connection.serves(&shown.agent) {
            return Err("This agent is off the chat, so only `drover approve` or `drover deny` can answer.");
        }
        if !connection.bot_of(&shown.agent).is_some_and(|bot| bot.approvers.contains(&self.user)) {
            tracing::warn!(agent = %shown.agent, job = %shown.job, "{} has clicked a button, and is not among the `approvers`", self.user);
            return Err("You are not among this agent's approvers.");
        }
        let answer =
            SignedAnswer { answer: self.answer, by: Some(format!("{}:{}", connection.service, self.user)) };
        link.ask(|reply| ChatEvent::Decide(self.approval, answer, reply)).await.map_err(|_| TOO_LATE)
    }
}
