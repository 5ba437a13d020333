//! What a backup needs of the store.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use super::columns::word;
use super::database::Store;
use super::error::StoreError;
use super::state_dir::{RESTORING, StateDir};
use super::tables::{QueryResult, Tables};
use crate::job::JobId;

/// Enough of a job to find its files.
pub(crate) struct StoredJob {
    pub id: JobId,
    pub imported: bool,
    pub was_launched: bool,
}

impl StateDir {
    /// The files and folders that make up its history, the database first. All else in it can be made again.
    pub(crate) fn history_parts(&self) -> [PathBuf; 7] {
        let [wal, shm] = ["db-wal", "db-shm"].map(|extension| self.database().with_extension(extension));
        [self.database(), wal, shm, self.logs(), self.imported_logs(), self.changes(), self.docker_sessions()]
    }

    /// Where a backup is unpacked.
    pub(crate) fn restoring(&self) -> PathBuf {
        self.path().join(RESTORING)
    }

    /// The path of one of its files, from within it.
    pub(crate) fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.path()).unwrap_or(path).to_owned()
    }

    /// Waits for any pruning to end, and keeps more from starting while the result is held.
    pub(crate) fn lock_against_pruning(&self) -> Option<File> {
        File::open(self.logs()).ok().filter(|folder| folder.lock_shared().is_ok())
    }
}

impl Store {
    /// Fails while a backup is being made, and keeps one from starting while the result is held.
    pub async fn lock_for_pruning(&self) -> Result<Option<File>, StoreError> {
        self.blocking(|state| match File::open(state.logs()).map(|folder| (folder.try_lock(), folder)) {
            Ok((Err(TryLockError::WouldBlock), _)) => {
                Err(StoreError::busy("a backup is being made; prune when that is done".into()))
            }
            opened => Ok(opened.ok().map(|(_, folder)| folder)),
        })
        .await
    }
}

impl Tables<'_> {
    pub fn stored_jobs(&self) -> QueryResult<Vec<StoredJob>> {
        let mut query =
            self.sql.prepare("SELECT id, imported, started_at IS NOT NULL FROM jobs ORDER BY seq")?;
        query
            .query_map([], |row| {
                Ok(StoredJob { id: word(row, "id")?, imported: row.get(1)?, was_launched: row.get(2)? })
            })?
            .collect()
    }
}
