//! Follows a session file as `claude` writes it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use crate::launcher::Transcripts;
use crate::support::lines::{Line, MAX_LINE_BYTES, Splitter};

/// The delay after a change, which lets a burst of writes settle into one read.
const DEBOUNCE: Duration = Duration::from_millis(15);

/// The time between reads with no event. It finds a file that is late, and covers for events that get lost.
const POLL: Duration = Duration::from_millis(200);

pub(super) struct Follower {
    transcripts: Transcripts,
    session: Uuid,
    file: Option<File>,
    lines: Splitter,
    changed: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
    next_read: Instant,
}

impl Follower {
    pub fn from_start(transcripts: Transcripts, session: Uuid) -> Self {
        let (lines, changed) = (Splitter::new(MAX_LINE_BYTES), Arc::default());
        Self { transcripts, session, file: None, lines, changed, watcher: None, next_read: Instant::now() }
    }

    /// Passes over whatever the file holds now.
    pub fn from_end(transcripts: Transcripts, session: Uuid) -> Self {
        let mut follower = Self::from_start(transcripts, session);
        if let Some(file) = follower.file() {
            let _ = file.seek(SeekFrom::End(0));
        }
        follower
    }

    /// Waits until a read is worthwhile. Being cancelled does not put that moment off.
    pub async fn due(&mut self) {
        loop {
            tokio::select! {
                () = sleep_until(self.next_read) => return,
                () = self.changed.notified() => self.next_read = self.next_read.min(Instant::now() + DEBOUNCE),
            }
        }
    }

    /// The lines that the next part of the file completes, or `None` at its present end.
    pub fn read(&mut self) -> Option<Vec<Line>> {
        self.next_read = Instant::now() + POLL;
        let mut chunk = vec![0; 256 << 10];
        let length = self.file()?.read(&mut chunk).ok().filter(|length| *length > 0)?;
        self.next_read = Instant::now();
        Some(self.lines.feed(&chunk[..length]))
    }

    /// A last line that has no line end, once the writer is gone.
    pub fn finish(mut self) -> Option<Line> {
        self.lines.finish()
    }

    fn file(&mut self) -> Option<&mut File> {
        if self.file.is_none() {
            let (path, file) = self.transcripts.open(self.session)?;
            let changed = self.changed.clone();
            // If the system is out of watches, the poll alone will do.
            self.watcher = notify::recommended_watcher(move |_| changed.notify_one()).ok();
            if let Some(watcher) = &mut self.watcher {
                let _ = watcher.watch(&path, RecursiveMode::NonRecursive);
            }
            self.file = Some(file);
        }
        self.file.as_mut()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn a_write_wakes_the_follower_without_the_poll() {
        let (folder, session) = (tempfile::tempdir().unwrap(), Uuid::new_v4());
        let file = folder.path().join(format!("{session}.jsonl"));
        fs::write(&file, "").unwrap();
        let mut follower = Follower::from_end(Transcripts::In(folder.path().into()), session);
        follower.next_read = Instant::now() + Duration::from_secs(3600);
        fs::write(&file, "line\n").unwrap();
        tokio::time::timeout(Duration::from_secs(60), follower.due()).await.unwrap();
        assert!(matches!(&follower.read().unwrap()[..], [Line::Whole(line)] if line == b"line"));
    }
}
