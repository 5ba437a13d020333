//! The state of a fleet, in herdctl's shape with additions. It is put together from the config, the
//! store and, if the fleet is running, what only its FleetSupervisor knows.

mod compose;
mod facts;
mod host;
mod live;
mod report;
mod summary;
mod survey;
mod view;
mod warnings;
mod work_source;

pub(crate) use live::{Live, LiveAgent};
pub use report::{
    AgentState, AgentStatus, FleetState, JobInFlight, ScheduleState, ScheduleStatus, ServiceStatus, Status,
    Summary, Warning,
};
pub(crate) use survey::SurveyCache;
pub use view::{Page, Pages, View};
pub(crate) use work_source::PollStatus;
