//! A backup of a state directory, as one gzipped tar file.
//!
//! The database is copied first, in one transaction, and says which files belong with it. Those only grow or appear
//! whole, and nothing is pruned meanwhile, so the copy needs no help from a running supervisor.

mod archive;
mod create;
mod restore;
mod unpack;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use create::Backup;
pub use restore::{Restored, Unfinished};

/// The archive's first file.
const MANIFEST: &str = "drover-backup.json";

/// The archive's folder for what Claude Code keeps under `projects/`. All else has its path in the state directory.
const HOST_SESSIONS: &str = "host-sessions";

/// The version of that layout. The database has a version of its own.
const LAYOUT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    layout: u32,
    created_at: Timestamp,
}
