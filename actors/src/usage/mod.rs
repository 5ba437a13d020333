//! What jobs use: tokens, and what they cost.

mod account;
mod meter;
mod prices;
mod reply;
mod tokens;
mod totals;

pub(crate) use account::Account;
pub(crate) use meter::{Meter, MeterFeed};
pub(crate) use reply::{ApiEvent, Reply};
pub use tokens::Spending;
pub use totals::Usage;
