//! Fleet and agent files in, checked and immutable specs out.
//!
//! [`load`] works in three steps:
//!
//! 1. `yaml` turns each file into a `tree` whose nodes remember where they were written.
//! 2. `load` walks the fleet and its sub-fleets, and merges each agent's layers: defaults, its own
//!    file, overrides.
//! 3. The types in `spec` read themselves from the merged tree. Only now are defaults filled in, so
//!    a layer never overrides a key that it does not name.
//!
//! No step stops at a mistake: all of them go to one report, which comes back as [`Problem`]s.

mod discover;
mod dotenv;
mod edit;
mod environment;
mod keychain;
mod load;
mod macros;
mod outline;
mod paths;
mod problem;
mod read;
mod schema;
mod schema_parts;
mod secrets;
mod spec;
mod text;
mod tree;
mod units;
mod yaml;

pub use discover::{NotFound, discover};
pub use edit::{add_agent, remove_agent};
pub use environment::Environment;
pub use load::{Loaded, load};
pub use outline::AgentOutline;
pub use problem::{Problem, Problems, Severity};
pub use schema::{FileKind, json_schema};
pub use secrets::{SealedText, Secrets, escape_sequence};
pub use spec::*;
pub use units::{Period, Retention, Size, Timeout};
pub use yaml::parse_yaml;
