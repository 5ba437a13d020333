//! The tables of the chat connectors. A connector reads them itself, and hands each [`ChatWrite`] to the
//! FleetSupervisor.

mod approvals;
mod connections;
mod inbox;
mod posts;
mod scope;
mod write;

pub(crate) use approvals::ShownApproval;
pub(crate) use connections::GatewaySession;
pub(crate) use inbox::{Conversation, InboxEntry, MessageKind, OpenMessage, TakenAs};
pub(crate) use posts::{NewPost, PendingPost, Tried};
pub(crate) use scope::ChatScope;
pub(crate) use write::ChatWrite;
