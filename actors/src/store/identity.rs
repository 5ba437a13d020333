//! The id on a fleet's containers. It stays with a state directory that is moved, and not with a copy.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::state_dir::{ID_FILE, StateDir};
use crate::support::text::digest;

#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    id: String,
    /// Where the directory was when it got that id.
    path: PathBuf,
    /// The ids that it had before it was moved.
    former_ids: Vec<String>,
    /// The directory that it is a copy of, until it has had its first owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    original: Option<PathBuf>,
}

impl StateDir {
    /// Tells this fleet's containers from those of any other.
    pub fn id(&self) -> String {
        self.identity().id
    }

    pub(crate) fn former_ids(&self) -> Vec<String> {
        self.identity().former_ids
    }

    /// Saves the identity. If that fails, as on a full disk, it is worked out again at each use.
    pub(super) fn save_identity(&self) {
        self.save(self.identity());
    }

    /// The directory that this is a fresh copy of, if a drover runs there and so sees to the jobs in both.
    pub(crate) fn running_original(&self) -> Option<PathBuf> {
        let original = Self::at(&self.identity().original?).ok()?;
        let lock = fs::File::open(original.lock()).ok()?.try_lock_shared();
        matches!(lock, Err(fs::TryLockError::WouldBlock)).then(|| original.path().to_owned())
    }

    pub(crate) fn forget_original(&self) {
        self.save(Identity { original: None, ..self.identity() });
    }

    fn save(&self, identity: Identity) {
        if Identity::read(self.path()).as_ref() != Some(&identity)
            && let Ok(text) = serde_json::to_string(&identity)
        {
            let draft = self.path().join(format!("{ID_FILE}.{}", std::process::id()));
            if fs::write(&draft, text).and_then(|()| fs::rename(&draft, self.path().join(ID_FILE))).is_err() {
                let _ = fs::remove_file(draft);
            }
        }
    }

    fn identity(&self) -> Identity {
        // Looked for first, because a drover that is setting the directory up saves the identity before it.
        let (path, has_database) = (self.path(), self.database().exists());
        let (id, former_ids) = match Identity::read(path) {
            Some(saved) if saved.path == path => return saved,
            Some(saved) if saved.is_copy() => {
                return Identity {
                    id: new_id(path),
                    path: path.to_owned(),
                    former_ids: Vec::new(),
                    original: Some(saved.path),
                };
            }
            Some(saved) => (new_id(path), [saved.former_ids, vec![saved.id]].concat()),
            // Format 1 saved none, and went by the path.
            None if has_database => {
                (format!("{:.16}", digest(path.as_os_str().as_encoded_bytes())), Vec::new())
            }
            None => (new_id(path), Vec::new()),
        };
        Identity { id, path: path.to_owned(), former_ids, original: None }
    }
}

impl Identity {
    fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(ID_FILE)).ok()?).ok()
    }

    /// Whether the directory that it was made for is still in its place.
    fn is_copy(&self) -> bool {
        Self::read(&self.path).is_some_and(|original| original.id == self.id)
    }
}

/// An id for `folder`. It is not random, so that two processes that set one directory up agree. A later directory
/// in the same place gets another.
fn new_id(folder: &Path) -> String {
    let birth = folder.metadata().ok().map(|facts| (facts.ino(), facts.created().ok()));
    format!("{:.16}", digest(format!("{folder:?} {birth:?}")))
}
