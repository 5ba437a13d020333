//! The files that a job finds in its home.

use std::collections::BTreeMap;

use drover_config::{Agent, ContainerPath};

use super::paths::{HOME, at};

pub(in crate::launcher) fn files(agent: &Agent) -> BTreeMap<ContainerPath, String> {
    // At the lowest rank, so that a repository's or a mounted config wins.
    let git = format!("[user]\nname = {0}\nemail = {0}@drover.invalid\n[safe]\ndirectory = *\n", agent.name);
    // What drover hides looks like an empty `.env`, which is not to be committed.
    let files = [(".config/git/config", git), (".config/git/ignore", "/.env\n".into())];
    BTreeMap::from(files.map(|(path, content)| (at(HOME).join(path), content)))
}
