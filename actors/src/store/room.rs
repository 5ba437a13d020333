//! Room on the state directory's disk: enough for a job to start, and a reserve for storing how jobs end.

use std::path::PathBuf;
use std::{fs, io};

use super::state_dir::StateDir;

/// The free space that a job needs. One that is started with less would only be lost.
const ROOM_FOR_A_JOB: u64 = 1 << 20;

/// The largest reserve. Below this, it is a sixteenth of the disk.
const MAX_RESERVE_BYTES: u64 = 4 << 20;

/// One file from a job may take this fraction of the free space, so that no job leaves the others without room.
const FREE_SPACE_FACTOR: u64 = 4;

struct Disk {
    free: u64,
    size: u64,
}

impl StateDir {
    /// Fails unless there is room for a job. Sets the reserve aside first, if that is missing.
    pub(super) fn check_room(&self) -> io::Result<()> {
        let Some(disk) = self.disk()? else { return Ok(()) };
        let missing = if self.reserve().exists() { 0 } else { (disk.size / 16).min(MAX_RESERVE_BYTES) };
        if disk.free < ROOM_FOR_A_JOB + missing {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is full"));
        }
        if missing > 0 {
            fs::write(self.reserve(), vec![0; missing as usize])
                .inspect_err(|_| _ = fs::remove_file(self.reserve()))?;
        }
        Ok(())
    }

    /// Makes room for storing an outcome, or for pruning.
    pub(super) fn free_reserve_if_full(&self) {
        if self.free_bytes() < ROOM_FOR_A_JOB {
            let _ = fs::remove_file(self.reserve());
        }
    }

    /// How large a file from a job may be: `limit`, or less if the disk is short of room.
    pub(crate) fn room_for(&self, limit: u64) -> u64 {
        limit.min(self.free_bytes() / FREE_SPACE_FACTOR)
    }

    /// The free space, which has no limit if the file system does not say.
    fn free_bytes(&self) -> u64 {
        self.disk().ok().flatten().map_or(u64::MAX, |disk| disk.free)
    }

    fn disk(&self) -> io::Result<Option<Disk>> {
        let facts = rustix::fs::statvfs(self.path())?;
        let [free, size] =
            [facts.f_bavail, facts.f_blocks].map(|blocks| blocks.saturating_mul(facts.f_frsize));
        Ok((size > 0).then_some(Disk { free, size }))
    }

    fn reserve(&self) -> PathBuf {
        self.path().join("drover.reserve")
    }
}
