//! Runs one job. A [`Runtime`] decides how `claude` is spoken to, a [`Launcher`] decides where it
//! runs, and the RuntimeActor decides when it has to stop.

mod actor;
pub(crate) mod claude;
mod order;
mod standby;

pub(crate) use actor::{Assignment, Prepared, RuntimeActor, RuntimeMsg};
pub(crate) use order::{Offer, Offers, Order, Prompt, PromptSource, UsedBeforeWait};
