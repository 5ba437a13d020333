//! What goes wrong with the store, in words for its user.

use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;

use super::state_dir::StateDir;
use crate::refusal::{Refusal, RefusalCode};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    message: String,
    /// Another program holds the database, or its files.
    is_busy: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{0}")]
    Damaged(String),
    #[error("format {0}")]
    Newer(usize),
    #[error("it needs a migration, and the copy {path} cannot be made first: {1}", path = .0.display())]
    NoBackup(PathBuf, Box<Cause>),
    #[error("a restore is under way or was cut off; wait for it, or run `drover restore --force` again")]
    HalfRestored,
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl StoreError {
    pub(super) fn new(message: String) -> Self {
        Self { message, is_busy: false }
    }

    pub(super) fn busy(message: String) -> Self {
        Self { message, is_busy: true }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(crate) fn unwritable(state: &StateDir, error: io::Error) -> Self {
        Self::new(format!("cannot write to {}: {error}", state.path().display()))
    }
}

impl Cause {
    pub(super) fn explain(self, state: &StateDir) -> StoreError {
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
