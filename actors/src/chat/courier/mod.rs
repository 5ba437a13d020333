//! The courier: puts what there is to show into the outbox, and sends it.

mod answer;
mod approvals;
mod follow;
mod lanes;
mod progress;
mod send;
mod task;

pub(super) use task::run;
