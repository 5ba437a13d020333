//! Takes over the history in a state directory of herdctl's. Its files are only ever read.

mod conversations;
mod files;
mod herdctl;
mod transcript;

pub(crate) use conversations::import_conversations;
pub use herdctl::Imported;
