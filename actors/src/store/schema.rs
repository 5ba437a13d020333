//! Opens the database, and brings it up to date.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rusqlite::backup::Backup;
use rusqlite::{Connection, OpenFlags};

use super::error::Cause;
use super::functions;
use super::state_dir::RESTORING;

/// The migrations. `user_version` counts how many a database has had. Never edit one: add another.
const MIGRATIONS: [&str; 10] = [
    include_str!("001_initial.sql"),
    include_str!("002_recovery.sql"),
    include_str!("003_broken_gates.sql"),
    include_str!("004_credential_problems.sql"),
    include_str!("005_checkouts.sql"),
    include_str!("006_assignments.sql"),
    include_str!("007_runs.sql"),
    include_str!("008_search.sql"),
    include_str!("009_chat.sql"),
    include_str!("010_cluster.sql"),
];

pub(super) fn open_for_writing(path: &Path) -> Result<Connection, Cause> {
    if !exists(path)? {
        create(path)?;
    }
    let mut connection = open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    sync_fully(&connection)?;
    if let format = version(&connection)?
        && format < MIGRATIONS.len()
    {
        let copy = path.with_extension(format!("format-{format}.db"));
        back_up(&connection, &copy).map_err(|cause| Cause::NoBackup(copy, Box::new(cause)))?;
    }
    migrate(&mut connection)?;
    // The FleetSupervisor answers nobody while it waits, and tries again later anyway.
    connection.busy_timeout(Duration::from_secs(1))?;
    Ok(connection)
}

/// Opens the database without changing it. One of an older format is read as a migrated, temporary copy.
pub(super) fn open_for_reading(path: &Path) -> Result<Connection, Cause> {
    let mut temporary =
        match exists(path)?.then(|| open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)).transpose()? {
            Some(stored) if version(&stored)? == MIGRATIONS.len() => return Ok(stored),
            // With no name, SQLite makes a private file and removes it at once.
            Some(stored) => copy(&stored, Path::new(""))?,
            None => Connection::open_in_memory()?,
        };
    migrate(&mut temporary)?;
    Ok(temporary)
}

/// False only for a fleet that has no history yet.
fn exists(path: &Path) -> Result<bool, Cause> {
    match path.try_exists()? {
        false if path.with_file_name(RESTORING).exists() => Err(Cause::HalfRestored),
        exists => Ok(exists),
    }
}

/// Copies the database to `path`, where it appears whole or not at all.
pub(super) fn back_up(connection: &Connection, path: &Path) -> Result<(), Cause> {
    let draft = path.with_extension("new");
    let _ = fs::remove_file(&draft);
    // The temporary copy that a reader has of an older format is not in WAL mode.
    let copied = copy(connection, &draft).and_then(|copy| copy.pragma_update(None, "journal_mode", "WAL"));
    copied.inspect_err(|_| drop(fs::remove_file(&draft)))?;
    Ok(fs::rename(draft, path)?)
}

fn copy(from: &Connection, to: &Path) -> rusqlite::Result<Connection> {
    let mut copy = Connection::open(to)?;
    sync_fully(&copy)?;
    Backup::new(from, &mut copy)?.run_to_completion(i32::MAX, Duration::from_millis(50), None)?;
    Ok(copy)
}

/// Reads every page, so damage is found at the start and not in the night.
pub(super) fn verify(connection: &Connection) -> Result<(), Cause> {
    match connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
        result if result == "ok" => Ok(()),
        result => Err(Cause::Damaged(result.replace('\n', " "))),
    }
}

/// Creates the database. It appears whole or not at all, so an empty file is damage and never a fresh start.
fn create(path: &Path) -> Result<(), Cause> {
    let draft = path.with_extension("new");
    let _ = fs::remove_file(&draft);
    let mut connection = Connection::open(&draft)?;
    sync_fully(&connection)?;
    migrate(&mut connection)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    drop(connection);
    Ok(fs::rename(draft, path)?)
}

fn open(path: &Path, access: OpenFlags) -> Result<Connection, Cause> {
    // SQLite would take an empty file for a new database, and discard its write-ahead log.
    if fs::metadata(path)?.len() == 0 {
        return Err(Cause::Damaged("the file is empty".into()));
    }
    let connection = Connection::open_with_flags(path, access)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    functions::define(&connection)?;
    match version(&connection)? {
        0 => Err(Cause::Damaged("it holds none of drover's tables".into())),
        version if version > MIGRATIONS.len() => Err(Cause::Newer(version)),
        _ => Ok(connection),
    }
}

/// On macOS, a plain sync leaves the data in the drive's cache.
fn sync_fully(connection: &Connection) -> rusqlite::Result<()> {
    connection
        .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")
}

fn version(connection: &Connection) -> rusqlite::Result<usize> {
    connection
        .pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
        .map(|version| version as usize)
}

fn migrate(connection: &mut Connection) -> rusqlite::Result<()> {
    functions::define(connection)?;
    for (number, migration) in (1..).zip(MIGRATIONS).skip(version(connection)?) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", number)?;
        transaction.commit()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migration_3_marks_only_the_skips_of_a_broken_gate() {
        let mut connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(&MIGRATIONS[..2].concat()).unwrap();
        connection
            .execute_batch(
                "PRAGMA user_version = 2;
             INSERT INTO cursors VALUES
                 ('a', 'broken', '1m', 0, 'the gate is broken: it timed out'),
                 ('a', 'closed', '1m', 0, 'the gate said no'),
                 ('a', 'quoted', '1m', 0, 'it printed: the gate is broken'),
                 ('a', 'ran', '1m', 0, NULL);",
            )
            .unwrap();

        migrate(&mut connection).unwrap();

        let mut query = connection.prepare("SELECT gate_is_broken FROM cursors ORDER BY schedule").unwrap();
        let marks: Vec<bool> = query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        assert_eq!(marks, [true, false, false, false]);
        assert_eq!(version(&connection).unwrap(), MIGRATIONS.len());
    }
}
