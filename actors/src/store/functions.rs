//! drover's own SQL functions, which every connection needs.

use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, Result};

use crate::job::cause;
use crate::support::invisible::visible;

pub(super) fn define(connection: &Connection) -> Result<()> {
    let pure = FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    connection.create_scalar_function("cause", 1, pure, |call| {
        Ok(cause(&call.get::<Option<String>>(0)?.unwrap_or_default()))
    })?;
    connection.create_scalar_function("visible", 1, pure, |call| {
        Ok(call.get::<Option<String>>(0)?.as_deref().map(visible))
    })
}
