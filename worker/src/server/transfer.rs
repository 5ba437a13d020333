//! Takes folders in, and sends the followed one out as it changes.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;

use crate::channel::{Reader, Writer};
use crate::folder::{Change, Folder, Kind};
use crate::protocol::{Identity, MAX_FOLLOWED_FILES, Reply, receive, send};

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// A folder of the job's user. Its files are private to that user, so the worker takes on the user's rights for them.
pub(super) struct Followed {
    /// Locked for a whole transfer, so that half a file which comes in is not sent back.
    folder: Mutex<Folder>,
    user: Identity,
}

/// Applies the changes on a stream to a folder of the worker's own.
pub(super) async fn take_in(path: &Path, reader: &mut Reader) -> io::Result<()> {
    let mut folder = Folder::open(path);
    take_all(reader, |change| folder.as_mut().map_err(|error| io::Error::from(error.kind()))?.apply(change))
        .await
}

impl Followed {
    pub fn open(path: &Path, user: Identity) -> io::Result<Self> {
        Ok(Self { folder: Folder::open(path)?.into(), user })
    }

    pub async fn take_in(&self, reader: &mut Reader) -> io::Result<()> {
        let mut folder = self.folder.lock().await;
        take_all(reader, |change| self.as_user(|| folder.apply(change))).await
    }

    /// Sends changes as they are made. Each byte from the supervisor is answered with `None`, once all are out.
    pub async fn send_out(&self, reader: &mut Reader, writer: &mut Writer) -> io::Result<()> {
        loop {
            let is_asked =
                tokio::time::timeout(LOOK_EVERY, reader.read_u8()).await.ok().transpose()?.is_some();
            self.send_changes(writer).await?;
            if is_asked {
                send(writer, &Reply::<Option<Change>>::Ok(None)).await?;
            }
        }
    }

    async fn send_changes(&self, writer: &mut Writer) -> io::Result<()> {
        let mut folder = self.folder.lock().await;
        let entries = self.as_user(|| folder.list(&|_| true, MAX_FOLLOWED_FILES))?;
        for removal in folder.removals(&entries) {
            send(writer, &Reply::Ok(Some(removal))).await?;
        }
        for entry in entries.into_iter().filter(|entry| matches!(entry.kind, Kind::File(_))) {
            let path = entry.path.clone();
            // A file that the job removes or cuts at this moment is seen to at the next look.
            for change in self.as_user(|| folder.changes(entry)).into_iter().flatten() {
                let Ok(change) = change else {
                    folder.forget(&path);
                    break;
                };
                send(writer, &Reply::Ok(Some(change))).await?;
            }
        }
        Ok(())
    }

    fn as_user<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: these calls take and return plain numbers. They change only whose files this thread may use.
        let assume =
            |uid, gid| unsafe { (libc::setfsuid(uid).cast_unsigned(), libc::setfsgid(gid).cast_unsigned()) };
        let (uid, gid) = assume(self.user.uid, self.user.gid);
        let done = work();
        assume(uid, gid);
        done
    }
}

/// Reads to the end even after an error, since the supervisor hears of it only then.
async fn take_all(reader: &mut Reader, mut apply: impl FnMut(Change) -> io::Result<()>) -> io::Result<()> {
    let mut result = Ok(());
    while let Some(change) = receive(reader, u32::MAX).await? {
        result = result.and_then(|()| apply(change));
    }
    result
}
