//! What each part of one status is made from.

use std::collections::HashMap;
use std::sync::Arc;

use drover_config::{AgentName, Fleet};
use jiff::Timestamp;

use super::host::Host;
use super::live::LiveAgent;
use crate::chat::ChatStatus;
use crate::job::Approval;
use crate::policy::usage_limit::UsagePause;
use crate::store::{SpentByAgent, Tables};

pub(super) struct Facts<'a> {
    pub fleet: &'a Arc<Fleet>,
    pub host: &'a Host,
    /// Only those of which there is something to say.
    pub agents: &'a HashMap<AgentName, LiveAgent>,
    pub chat: &'a [ChatStatus],
    pub approvals: &'a [Approval],
    pub tables: &'a Tables<'a>,
    pub spent: SpentByAgent,
    pub pauses: Vec<UsagePause>,
    pub now: Timestamp,
}
