//! The state of a fleet, in herdctl's shape with additions. It is put together from the config, the
//! store and, if the fleet is running, what only its FleetSupervisor knows.

mod compose;
mod live;
mod report;
mod work_source;

pub(crate) use compose::Host;
pub(crate) use live::{Live, LiveAgent};
pub use report::{
    AgentState, AgentStatus, FleetState, JobInFlight, ScheduleState, ScheduleStatus, ServiceStatus, Status,
};
pub(crate) use work_source::PollStatus;
