//! Tells a reader when the store is worth another look.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::state_dir::StateDir;

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);

/// Polls the sizes and times of the store's files, less often while nothing happens. That costs far less than opening
/// the database, and needs no watch, of which a user has few.
pub struct StateWatch {
    files: [PathBuf; 3],
    seen: [Option<(u64, SystemTime)>; 3],
    /// Whether the last look found a change. Another within the same tick of the file system's clock would not show.
    has_just_changed: bool,
    pause: Duration,
}

impl StateWatch {
    pub fn new(state: &StateDir) -> Self {
        let files = [state.database(), state.database().with_extension("db-wal"), state.logs()];
        Self { files, seen: Default::default(), has_just_changed: true, pause: SHORTEST_PAUSE }
    }

    /// Sleeps, and says whether a job may have been added, launched or ended since the last call. `was_busy` says that
    /// the caller has found something new in a log.
    pub async fn wait(&mut self, was_busy: bool) -> bool {
        let is_busy = was_busy || self.has_just_changed;
        self.pause = if is_busy { SHORTEST_PAUSE } else { self.pause.mul_f32(1.25).min(LONGEST_PAUSE) };
        tokio::time::sleep(self.pause).await;
        let now = self.files.each_ref().map(|file| {
            let file = file.metadata().ok()?;
            Some((file.len(), file.modified().ok()?))
        });
        let has_changed = std::mem::replace(&mut self.seen, now) != now;
        std::mem::replace(&mut self.has_just_changed, has_changed) || has_changed
    }
}
