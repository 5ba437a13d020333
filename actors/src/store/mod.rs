//! What survives a restart: one SQLite database, and a log file for each job.

mod columns;
mod herdctl;
mod history;
mod identity;
mod jobs;
mod log;
mod outbox;
mod page;
mod prune;
mod room;
mod schedules;
mod schema;
mod sessions;
mod spending;
mod state_dir;
mod tallies;

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::{Connection, ErrorCode};
use tokio::sync::Mutex;

use crate::refusal::{Refusal, RefusalCode};
pub use herdctl::Imported;
pub use history::{History, JobFilter, JobSpan};
pub(crate) use jobs::{Follows, LaunchOptions, NewJob, Progress, Queued};
pub(crate) use log::JobLog;
pub use log::LogReader;
pub(crate) use outbox::{Delivery, NewHook, Parcel};
pub use page::LogPage;
pub use prune::Pruned;
pub use schedules::PauseScope;
pub(crate) use schedules::{Advance, BROKEN_GATE, ScheduleRecord};
pub use sessions::SessionSummary;
pub(crate) use spending::SpentByAgent;
pub use spending::{Cost, CostFilter, Costs};
pub use state_dir::StateDir;
pub use tallies::Tally;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    message: String,
    /// Another program holds the database.
    is_busy: bool,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Damaged(String),
    #[error("format {0}")]
    Newer(usize),
    #[error("it needs a migration, and the copy {path} cannot be made first: {1}", path = .0.display())]
    NoBackup(PathBuf, Box<Cause>),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The database, for the process that owns the state directory.
#[derive(Clone)]
pub(crate) struct Store {
    /// Locked before a thread is taken, so that a thousand waiting agents take one thread between them.
    connection: Arc<Mutex<Connection>>,
    /// Of the file that was opened.
    inode: Option<u64>,
    state: StateDir,
}

/// The tables, within one transaction.
pub(crate) struct Tables<'a> {
    sql: &'a Connection,
    state: &'a StateDir,
}

impl Store {
    pub fn open(state: &StateDir, verify: bool) -> Result<Self, StoreError> {
        state.free_reserve_if_full();
        let connection = schema::open_for_writing(&state.database()).map_err(|cause| cause.explain(state))?;
        if verify {
            schema::verify(&connection).map_err(|cause| cause.explain(state))?;
        }
        Ok(Self { connection: Arc::new(Mutex::new(connection)), inode: inode(state), state: state.clone() })
    }

    /// SQLite would carry on with a file that has been deleted, by `git clean` for one, while a second
    /// owner made a new one.
    pub fn check_in_place(&self) -> Result<(), StoreError> {
        let gone = || {
            StoreError::new(format!(
                "the database {} was removed or replaced while drover ran",
                self.state.database().display()
            ))
        };
        if inode(&self.state) == self.inode { Ok(()) } else { Err(gone()) }
    }

    /// Moves the write-ahead log into the database, so that a stopped fleet's is one whole file.
    pub async fn checkpoint(&self) {
        let connection = self.connection.clone().lock_owned().await;
        let run = move || connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        let _ = tokio::task::spawn_blocking(run).await;
    }

    /// Runs `work` as one transaction, which is on disk by the time this returns.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tables) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.check_in_place()?;
        let (connection, state) = (self.connection.clone().lock_owned().await, self.state.clone());
        let run = move || transact(&connection, &state, work);
        tokio::task::spawn_blocking(run).await.map_err(|error| StoreError::new(error.to_string()))?
    }
}

fn inode(state: &StateDir) -> Option<u64> {
    state.database().metadata().ok().map(|file| file.ino())
}

fn transact<T>(
    connection: &Connection,
    state: &StateDir,
    work: impl FnOnce(&Tables) -> rusqlite::Result<T>,
) -> Result<T, StoreError> {
    let run = || {
        let transaction = connection.unchecked_transaction()?;
        let result = work(&Tables { sql: &transaction, state })?;
        transaction.commit().map(|()| result)
    };
    run().map_err(|error| Cause::from(error).explain(state))
}

impl StoreError {
    fn new(message: String) -> Self {
        Self { message, is_busy: false }
    }

    pub(crate) fn unwritable(state: &StateDir, error: io::Error) -> Self {
        Self::new(format!("cannot write to {}: {error}", state.path().display()))
    }
}

impl Cause {
    fn explain(self, state: &StateDir) -> StoreError {
        let path = state.database();
        let path = path.display();
        let code = if let Self::Sqlite(error) = &self { error.sqlite_error_code() } else { None };
        let message = match (&self, code) {
            (Self::Damaged(_), _) | (_, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) => {
                format!(
                    "the database {path} is damaged ({self}). It has been left as it is: restore it from a backup, \
                 or move it and its -wal file aside to start with an empty history"
                )
            }
            (Self::Newer(_), _) => {
                format!("the database {path} was written by a newer drover ({self}); upgrade")
            }
            _ => format!("cannot use the database {path}: {self}"),
        };
        StoreError { message, is_busy: code == Some(ErrorCode::DatabaseBusy) }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self { is_transient: error.is_busy, ..RefusalCode::StoreError.because(error.message) }
    }
}
