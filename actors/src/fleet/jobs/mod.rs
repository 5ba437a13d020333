//! Jobs from the queue to their outcome.
//!
//! The [`JobTable`] knows where each job stands. It does no I/O: events go in, and effects come out. The
//! [`Dispatcher`] carries those out, and launches what a `Round` over the queue admits.

mod active;
mod cancel_run;
mod dispatcher;
mod effect;
mod finish;
mod launch;
mod past;
mod queue;
mod queue_view;
mod round;
mod standbys;
mod table;
#[cfg(test)]
mod tests;
mod work;

pub(crate) use dispatcher::{Dispatcher, JobReport};
pub(crate) use queue_view::QueueView;
pub(crate) use round::Round;
pub(crate) use standbys::Standbys;
pub(crate) use table::JobTable;
