//! The AgentActor: keeps one agent's schedules, and supervises the actors of its jobs and containers.

mod actor;
mod containers;
mod factory;
mod gates;
mod jobs;
mod message;
mod schedules;

pub(crate) use actor::{AgentActor, Setup};
pub(crate) use gates::GateLimit;
pub(crate) use message::{AgentEvent, AgentMsg, Config, DueAction, IdleContainer, IdleReport, ScheduledRun};
