//! Stores where a tool call that waits is to be announced.

use std::sync::Arc;

use drover_config::{Agent, ChatService, Fleet, HookAction};

use crate::chat::Credentials;
use crate::hooks::payload;
use crate::job::{Approval, ChatAddress};
use crate::store::{Delivery, QueryResult, Tables};
use crate::workspace::Workspace;

/// A call that waits, with what its job was launched with.
pub(crate) struct Announcement {
    pub approval: Approval,
    pub agent: Arc<Agent>,
    pub workspace: Workspace,
    /// The conversation that the job answers.
    pub conversation: Option<ChatAddress>,
    /// Only a supervisor has connectors, which hear the clicks.
    pub has_connectors: bool,
}

impl Announcement {
    /// Returns the hooks that it has set off. A hook that can have buttons is left to the agent's connector.
    pub fn store(&self, tables: &Tables, fleet: &Fleet) -> QueryResult<Vec<Delivery>> {
        let Self { approval, agent, workspace, .. } = self;
        let Some(job) = tables.job(&approval.job_id)? else { return Ok(Vec::new()) };
        self.conversation.iter().try_for_each(|address| tables.show_approval(approval, address))?;
        let mut hooks = Vec::new();
        for (new, hook) in payload::for_approval(agent, workspace, &job, approval, fleet)
            .into_iter()
            .zip(&agent.hooks.on_approval)
        {
            match self.address_for_buttons(&hook.action, fleet).filter(|_| new.target.is_ok()) {
                Some(address) => tables.show_approval(approval, &address)?,
                None => hooks.push(new),
            }
        }
        tables.add_hooks(&job.id, hooks)
    }

    /// The hook's channel, if it posts as the agent's own bot, and that has `approvers`.
    fn address_for_buttons(&self, action: &HookAction, fleet: &Fleet) -> Option<ChatAddress> {
        let (service, channel, variable) = match action {
            HookAction::Slack { channel_id, bot_token_env } => {
                (ChatService::Slack, channel_id, bot_token_env)
            }
            HookAction::Discord { channel_id, bot_token_env } => {
                (ChatService::Discord, channel_id, bot_token_env)
            }
            _ => return None,
        };
        let bot = fleet.agents.get(&self.agent.name)?.bot(service).filter(|bot| !bot.approvers.is_empty())?;
        let credentials = Credentials::of(bot, &fleet.environment).ok().filter(|_| self.has_connectors)?;
        // Slack takes a channel's name for a post, and only its id for an edit.
        let is_id = channel.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit());
        (is_id && fleet.environment.get(variable)?.trim() == credentials.bot.value)
            .then(|| ChatAddress::of_channel(service, channel))
    }
}
