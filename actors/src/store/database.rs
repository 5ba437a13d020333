//! The connection through which the owner of a state directory writes.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rusqlite::Connection;
use tokio::sync::Mutex;

use super::error::StoreError;
use super::schema;
use super::state_dir::StateDir;
use super::tables::{Tables, transact};

/// The database, for the process that owns the state directory.
#[derive(Clone)]
pub(crate) struct Store {
    /// The connection. It is locked before a thread is taken, so that a thousand waiting agents take one thread
    /// between them.
    connection: Arc<Mutex<Connection>>,
    /// The inode of the file that was opened.
    inode: Option<u64>,
    state: StateDir,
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

    pub fn state(&self) -> &StateDir {
        &self.state
    }

    /// Fails if the database is no longer the file that was opened. SQLite would carry on with one that has been
    /// deleted, by `git clean` for one, while a second owner made a new one.
    pub async fn check_in_place(&self) -> Result<(), StoreError> {
        let opened = self.inode;
        self.blocking(move |state| check_in_place(state, opened)).await
    }

    /// Moves the write-ahead log into the database, so that a stopped fleet's is one whole file.
    pub async fn checkpoint(&self) {
        let connection = self.connection.clone().lock_owned().await;
        let run = move || connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        let _ = tokio::task::spawn_blocking(run).await;
    }

    /// Returns once all who are waiting for the store now have had their turn.
    pub async fn wait_for_turn(&self) {
        drop(self.connection.lock().await);
    }

    /// Runs `work` as one transaction, which is on disk by the time this returns.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tables) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (connection, opened) = (self.connection.clone().lock_owned().await, self.inode);
        self.blocking(move |state| {
            check_in_place(state, opened)?;
            transact(&connection, state, work)
        })
        .await
    }

    /// Runs `work` off the actors' threads.
    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StateDir) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let state = self.state.clone();
        tokio::task::spawn_blocking(move || work(&state))
            .await
            .map_err(|error| StoreError::new(error.to_string()))?
    }
}

fn check_in_place(state: &StateDir, opened: Option<u64>) -> Result<(), StoreError> {
    if inode(state) == opened {
        return Ok(());
    }
    let path = state.database();
    Err(StoreError::new(format!("the database {} was removed or replaced while drover ran", path.display())))
}

fn inode(state: &StateDir) -> Option<u64> {
    state.database().metadata().ok().map(|file| file.ino())
}
