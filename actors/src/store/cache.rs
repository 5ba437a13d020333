//! What is slow to find out, and can always be found out again. Each entry is a file, named after a hash of all that
//! it depends on.

use std::fmt::Debug;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::state_dir::StateDir;
use crate::support::text::digest;

/// Answers of this age go when a new one is stored. Files stay, since a container may be about to mount one.
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

pub(crate) struct CacheEntry {
    folder: PathBuf,
    name: String,
}

impl CacheEntry {
    pub fn new(state: &StateDir, kind: &str, key: impl Debug) -> Self {
        Self {
            folder: state.path().join("cache"),
            name: format!("{kind}-{:.32}", digest(format!("{key:?}"))),
        }
    }

    /// A file with this content, which all may read. It stays the same file for as long as it is there.
    pub fn file(state: &StateDir, kind: &str, content: &str) -> io::Result<PathBuf> {
        let entry = Self::new(state, kind, content);
        let path = entry.folder.join(&entry.name);
        if !path.exists() {
            let draft = entry.draft(content.as_bytes())?;
            // Nothing would show that a crash had left it empty.
            draft.as_file().sync_data()?;
            // Another job may have been quicker.
            let stored = draft.persist_noclobber(&path);
            stored.map(drop).or_else(|refused| if path.exists() { Ok(()) } else { Err(refused.error) })?;
        }
        Ok(path)
    }

    /// Where a program that was fetched is kept.
    pub fn program(state: &StateDir, id: &str) -> PathBuf {
        state.path().join("cache").join(id)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn get<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&fs::read(self.path()).ok()?).ok()
    }

    /// Stores the answer. If that fails, it is only found out again the next time.
    pub fn put(&self, answer: &impl Serialize) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age =
                entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > MAX_AGE)
                && entry.path().extension().is_some_and(|kind| kind == "json")
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        if let Ok(draft) = self.draft(&serde_json::to_vec(answer).unwrap_or_default()) {
            let _ = draft.persist(self.path());
        }
    }

    fn draft(&self, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
        fs::create_dir_all(&self.folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        draft.write_all(content)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        Ok(draft)
    }

    fn path(&self) -> PathBuf {
        self.folder.join(&self.name).with_extension("json")
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn an_answer_is_found_under_its_key_until_it_is_old_or_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::at(folder.path()).unwrap();
        let [old, damaged, new] = [1, 2, 3].map(|key| CacheEntry::new(&state, "kind", key));
        [&old, &damaged].iter().for_each(|entry| entry.put(&"answer"));
        assert_eq!([old.get(), new.get()], [Some("answer".to_owned()), None]);

        fs::File::open(old.path()).unwrap().set_modified(SystemTime::now() - MAX_AGE * 2).unwrap();
        fs::write(damaged.path(), "\"ans").unwrap();
        new.put(&"another");
        assert_eq!([old, damaged, new].map(|entry| entry.get()), [None, None, Some("another".to_owned())]);
    }
}
