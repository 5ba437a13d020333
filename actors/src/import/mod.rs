//! Takes over the history in a state directory of herdctl's. Its files are only ever read.

mod files;
mod herdctl;

pub use herdctl::Imported;
