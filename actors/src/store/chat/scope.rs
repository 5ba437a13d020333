//! Which rows are one connector's.

use drover_config::{AgentName, ChatService};
use serde::Serialize;

/// The condition for the rows of the scope that is given, as JSON, in the first parameter.
pub(super) const IN_SCOPE: &str =
    "address ->> 'service' = ?1 ->> 'service' AND own.agent IN (SELECT value FROM json_each(?1, '$.agents'))";

#[derive(Clone, Serialize)]
pub(crate) struct ChatScope {
    pub service: ChatService,
    pub agents: Vec<AgentName>,
}
