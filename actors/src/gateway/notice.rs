//! What the gateway reports about a job's traffic.

use drover_config::EgressRule;

/// An event in a job's traffic that goes on its record.
pub(crate) enum Notice {
    /// A host was blocked. The text says how to allow it.
    Blocked(EgressRule, String),
    Warning(String),
    /// A call was refused because the job's budget is spent.
    OverBudget,
}
