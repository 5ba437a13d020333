//! The actor tree that runs a fleet.
//!
//! ```text
//! FleetSupervisor        the queue, admission, reload; the only writer of the store
//! ├─ GatewayActor        the credential broker and the egress proxy. Always restarted
//! ├─ HookActor           delivers the outbox. Always restarted
//! ├─ ConnectorActor      one per work source: polls its forge. Always restarted
//! ├─ ChatActor           one per bot token: Slack's or Discord's socket, and the replies. Always restarted
//! └─ AgentActor          one per agent: its schedules and containers. Restarted with backoff, then quarantined
//!    ├─ RuntimeActor     one per job: its deadlines and its verdict. Never restarted
//!    └─ ContainerActor   one per container, leased to one job at a time. Never restarted
//! ```
//!
//! Commands go down the tree as messages, and events come back up. No actor waits for another, and a
//! handler awaits only the store and the start of a child: all other work runs in a task that reports
//! back as a message. Only a [`FleetHandle`] calls, and it calls the root.
//!
//! A launched job has a *guard*. Whatever acts for the job (its actors, its process, its container)
//! holds a clone until it is gone. When the last clone drops, the FleetSupervisor is told, commits
//! the outcome and frees the slot. ractor runs no hook after a panic or a kill, but it does drop the
//! actor's state, so this holds however an actor ends.
//!
//! Output passes through no mailbox. It goes from the process to the job's log, where
//! [`LogReader`]s follow it at their own pace.

mod actor;
mod agent;
mod ask;
mod backup;
mod chat;
mod checkout;
mod fleet;
mod forge;
mod gateway;
mod git;
mod helpers;
mod hooks;
mod import;
mod interactive;
mod job;
mod launcher;
mod policy;
mod process;
mod publish;
mod refusal;
mod runtime;
mod sources;
mod status;
mod store;
mod support;
#[cfg(test)]
mod testing;
mod usage;
mod workspace;

pub use backup::{Backup, Restored, Unfinished};
pub use chat::{ChatCheck, ChatStatus, ConnectionState, check_chat};
pub use fleet::reload::{AgentChange, Changes};
pub use fleet::{FleetHandle, Mode};
pub use helpers::run_as_helper;
pub use import::Imported;
pub use interactive::resume_session;
pub use job::{
    Answer, Approval, ChangedFile, Denial, Event, ExitReason, FailureGroup, HookResult, HookStatus, Job,
    JobChanges, JobId, JobRequest, JobStatus, LogLine, Origin, Place, Run, RunJob, SessionRequest,
    TriggerType, Verification,
};
pub use launcher::docker::{
    ContainerState, ContainerSummary, EngineFacts, Shell, build_default_image, check_workspace, containers,
    engine_facts, has_image,
};
pub use launcher::swarm::{NodeJob, NodeSummary, nodes};
pub use launcher::{Attended, ClaudeVersion, find_claude};
pub use publish::check_repository;
pub use refusal::{Refusal, RefusalCode};
pub use sources::{WorkSourceCheck, check_work_source};
pub use status::{
    AgentState, AgentStatus, FleetState, JobInFlight, Page, Pages, ScheduleState, ScheduleStatus, Status,
    Summary, View, Warning,
};
pub use store::{
    Cost, CostFilter, Costs, History, JobFilter, JobList, JobQuery, JobSpan, LogPage, LogReader, PauseScope,
    Pruned, SessionSummary, StateDir, StateWatch, StoreError, Tally,
};
pub use support::invisible::{is_invisible, mark_invisible};
pub use usage::{Spending, Usage};
