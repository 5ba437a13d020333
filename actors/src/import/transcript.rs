//! The transcript of a session that ran in one of herdctl's containers.

use std::{fs, io};

use uuid::Uuid;

use crate::store::StateDir;

/// herdctl's containers share one folder, which they can write to. Here each agent has its own.
pub(super) fn copy_for_container(state: &StateDir, agent: &str, session: Uuid) -> io::Result<()> {
    let (shared, name) = (state.docker_sessions(), format!("{session}.jsonl"));
    let is_file = shared.join(&name).symlink_metadata().is_ok_and(|found| found.is_file());
    if !is_file || agent.contains('/') || agent.starts_with('.') {
        return Ok(());
    }
    let own = shared.join(agent);
    fs::create_dir_all(&own)?;
    // The agent may have put a link in the copy's place.
    let _ = fs::remove_file(own.join(&name));
    io::copy(&mut fs::File::open(shared.join(&name))?, &mut fs::File::create_new(own.join(&name))?).map(drop)
}
