//! A transaction. Each file that owns a table adds its queries to [`Tables`].

use rusqlite::Connection;

use super::error::{Cause, StoreError};
use super::state_dir::StateDir;

/// The result of a query. Only the store makes or reads its error, and [`transact`] explains it.
pub(crate) type QueryResult<T> = rusqlite::Result<T>;

/// The tables, within one transaction.
pub(crate) struct Tables<'a> {
    pub(super) sql: &'a Connection,
    pub(super) state: &'a StateDir,
}

pub(super) fn transact<T>(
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
