//! What survives a restart: one SQLite database, and a log file for each job.

mod assignments;
mod cache;
mod changes;
mod chat;
mod columns;
mod database;
mod disk;
mod error;
mod failures;
mod functions;
mod history;
mod identity;
mod imports;
mod jobs;
mod log;
mod outbox;
mod page;
mod prune;
mod pull_requests;
mod records;
mod room;
mod runs;
mod schedules;
mod schema;
mod search;
mod sessions;
mod snapshot;
mod spending;
mod state_dir;
mod subjects;
mod tables;
mod tallies;
mod trash;
mod usage_pauses;
mod watch;

pub(crate) use cache::CacheEntry;
pub(crate) use changes::{is_locked, keep};
pub(crate) use chat::{
    ChatScope, ChatWrite, Conversation, GatewaySession, InboxEntry, MessageKind, NewPost, OpenMessage,
    PendingPost, ShownApproval, TakenAs, Tried,
};
pub(crate) use database::Store;
pub use error::StoreError;
pub use history::{History, JobSpan};
pub(crate) use imports::ImportedJob;
pub(crate) use jobs::NewJob;
pub(crate) use log::JobLog;
pub use log::LogReader;
pub(crate) use outbox::{Delivery, HookTarget, NewHook};
pub use page::LogPage;
pub use prune::Pruned;
pub use schedules::PauseScope;
pub(crate) use schedules::{CursorMove, ScheduleRecord, Skip};
pub use search::{JobFilter, JobList, JobQuery};
pub use sessions::SessionSummary;
pub(crate) use snapshot::StoredJob;
pub(crate) use spending::SpentByAgent;
pub use spending::{Cost, CostFilter, Costs};
pub use state_dir::StateDir;
pub(crate) use tables::{QueryResult, Tables};
pub use tallies::Tally;
pub use watch::StateWatch;
