//! What the gateway reports about a job's traffic.

use drover_config::EgressRule;

/// What the job's owner should know of.
pub(crate) enum Notice {
    /// With what to do about it.
    Blocked(EgressRule, String),
    Warning(String),
    /// A call was refused because the job's budget is spent.
    Overdrawn,
}
