//! The users of this machine.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::geteuid;

pub fn is_root() -> bool {
    geteuid().is_root()
}

/// The name of the user who owns `path`. One without a name is `#UID`, as `sudo` takes it.
pub fn owner(path: &Path) -> Option<String> {
    let uid = path.metadata().ok()?.uid();
    Some(
        uzers::get_user_by_uid(uid)
            .map_or_else(|| format!("#{uid}"), |user| user.name().display().to_string()),
    )
}

/// The same, if that is not the user who runs drover.
pub fn other_owner(path: &Path) -> Option<String> {
    (path.metadata().ok()?.uid() != geteuid().as_raw()).then(|| owner(path))?
}

/// Keeps root from making files in another user's `folder`, which that user could then not change.
pub fn refuse_root_in(folder: &Path) -> anyhow::Result<()> {
    match folder.ancestors().find(|folder| folder.exists()).and_then(other_owner).filter(|_| is_root()) {
        Some(owner) => anyhow::bail!("{} belongs to {owner}; {}", folder.display(), sudo_advice(&owner)),
        None => Ok(()),
    }
}

/// How to run this command as `user`.
pub fn sudo_advice(user: &str) -> String {
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let words: Vec<_> = ["sudo", "-u", user, "drover"].map(String::from).into_iter().chain(words).collect();
    let line = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    format!("run it as that user: `{}`", crate::output::excerpt(&line, 200))
}
