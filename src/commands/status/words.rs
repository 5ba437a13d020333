//! What several views of the status say about an agent.

use anstyle::Style;
use drover_actors::{AgentState, AgentStatus, ChatStatus, ConnectionState};

use crate::output::{self, ACTIVE, ERROR, count};

const WAITING_SHOWN: usize = 5;

pub(super) fn spent_today(agent: &AgentStatus) -> String {
    output::spent(agent.payment.spent_today_usd, agent.payment.daily_budget_usd)
}

/// What its jobs and issues wait for, as plain lines.
pub(super) fn waits(agent: &AgentStatus) -> Vec<String> {
    let mut notes = Vec::new();
    for job in agent.waiting.iter().take(WAITING_SHOWN) {
        notes.push(output::plain(&format!(
            "{} waits: {}",
            job.job_id,
            job.reason.as_deref().unwrap_or_default()
        )));
    }
    if let Some(source) = &agent.work_source
        && let Some(why) = source.poll.waits_for.as_ref().filter(|_| source.poll.waiting > 0)
    {
        notes
            .push(output::plain(&format!("{} waiting: {why}", count(source.poll.waiting, "labelled issue"))));
    }
    let hidden = agent.waiting.len().saturating_sub(WAITING_SHOWN);
    if hidden > 0 {
        notes.push(format!("{hidden} more wait"));
    }
    notes
}

pub(super) fn load(agent: &AgentStatus) -> String {
    let queued =
        if agent.waiting.is_empty() { String::new() } else { format!(" +{} queued", agent.waiting.len()) };
    format!("{}/{}{queued}", agent.running_count, agent.max_concurrent)
}

pub(super) fn state_style(state: AgentState) -> Style {
    match state {
        AgentState::Idle => Style::new(),
        AgentState::Running => ACTIVE,
        _ => ERROR,
    }
}

pub(super) fn connection(chat: &ChatStatus) -> String {
    let bot = chat
        .bot
        .as_ref()
        .filter(|_| chat.state == ConnectionState::Connected)
        .map(|bot| format!(" as {bot}"));
    format!("{}: {}{}", chat.service.title(), chat.state, bot.unwrap_or_default())
}
