//! Keeps a job's session files on the host, as `claude` writes them on its node. The cli runtime reads them there, and
//! a later job resumes from them on any node, also after this one's was lost.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use drover_worker::{Changes, Client, Destination, Folder, Kind, MAX_FOLLOWED_FILES, Writer};
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, watch};

use crate::actor::Task;
use crate::launcher::container::ContainerOwner;
use crate::support::text::fingerprint;

/// The most that one job can write.
const MAX_BYTES: u64 = 1 << 30;

/// What `claude` remembers about the project.
pub(super) const MEMORY: &str = "memory";

pub(super) struct Sessions {
    folder: PathBuf,
    worker: Client,
    /// With how many flushes have been asked for.
    requests: Mutex<(Writer, u64)>,
    flushes: watch::Receiver<Flushes>,
    _task: Task,
}

#[derive(Default)]
struct Flushes {
    done: u64,
    /// The first reason why the host lacks something.
    gap: Option<String>,
}

impl Sessions {
    pub async fn follow(owner: &ContainerOwner, worker: Client) -> io::Result<Self> {
        let (folder, limit) = (owner.sessions(), owner.state.room_for(MAX_BYTES));
        let ((requests, changes), (flushed, flushes)) =
            (worker.follow().await?, watch::channel(Flushes::default()));
        let path = folder.clone();
        let _task = Task::spawn(async move {
            let Err(error) = store(changes, &path, limit, &flushed).await;
            note_gap(&flushed, &error);
        });
        Ok(Self { folder, worker, requests: (requests, 0).into(), flushes, _task })
    }

    /// Copies the files and folders with this stem to the container.
    pub async fn bring(&self, stem: &str) -> io::Result<()> {
        let Ok(mut folder) = Folder::open(&self.folder) else { return Ok(()) };
        let wanted = |path: &Path| {
            path.iter().next().and_then(|top| Path::new(top).file_stem()).is_some_and(|top| top == stem)
        };
        let mut entries = folder
            .list(&wanted, MAX_FOLLOWED_FILES)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        entries.retain(|entry| matches!(entry.kind, Kind::File(_)));
        if !entries.is_empty() {
            self.worker.put(&mut folder, entries, Destination::Followed).await?;
        }
        Ok(())
    }

    /// Returns when the host has all that has been written so far, or says why it lacks some.
    pub async fn flush(&self) -> Result<(), String> {
        let asked = {
            let (requests, count) = &mut *self.requests.lock().await;
            // If this fails, the task says why.
            let _ = requests.write_u8(0).await;
            *count += 1;
            *count
        };
        let mut flushes = self.flushes.clone();
        // The wait also ends with the task.
        let _ = flushes.wait_for(|flushes| flushes.done >= asked).await;
        flushes.borrow().gap.clone().map_or(Ok(()), Err)
    }
}

/// Applies the changes, which are the agent's word, until they end or pass a limit.
async fn store(
    mut changes: Changes,
    path: &Path,
    limit: u64,
    flushed: &watch::Sender<Flushes>,
) -> io::Result<std::convert::Infallible> {
    std::fs::create_dir_all(path)?;
    let (mut folder, mut bytes, mut files) = (Folder::open(path)?, 0, HashSet::new());
    loop {
        let Some(change) = changes.next().await? else {
            flushed.send_modify(|flushes| flushes.done += 1);
            continue;
        };
        bytes += change.bytes();
        files.insert(fingerprint(&change.path().to_string_lossy()));
        if bytes > limit || files.len() > MAX_FOLLOWED_FILES || change.is_link() {
            let limit = ByteSize(limit);
            return Err(io::Error::other(format!(
                "a job can write {limit} in {MAX_FOLLOWED_FILES} plain files"
            )));
        }
        // One file that cannot be written must not cost the transcript.
        folder.apply(change).unwrap_or_else(|error| note_gap(flushed, &error));
    }
}

fn note_gap(flushed: &watch::Sender<Flushes>, error: &io::Error) {
    flushed.send_modify(|flushes| _ = flushes.gap.get_or_insert_with(|| error.to_string()));
}
