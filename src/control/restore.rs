//! Restores a backup into a state directory that nothing owns.

use std::path::PathBuf;

use drover_actors::{Refusal, RefusalCode, Restored, StateDir, Unfinished};
use drover_config::Environment;
use serde::Deserialize;

use super::Lock;
use super::owner::refuse_live_herdctl;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Restore {
    pub path: PathBuf,
    pub state: PathBuf,
    #[serde(default)]
    pub keep_queue: bool,
    #[serde(default)]
    pub force: bool,
}

impl Restore {
    pub async fn run(self, environment: Environment) -> anyhow::Result<Restored> {
        let state = StateDir::at(&self.state)?;
        crate::user::refuse_root_in(state.path())?;
        refuse_live_herdctl(&state)?;
        let (lock, _) = Lock::try_take(&state)?.ok_or_else(|| in_use(&state))?;
        let unfinished = if self.keep_queue { Unfinished::Keep } else { Unfinished::Cancel };
        let runtime = tokio::runtime::Handle::current();
        let restore =
            move || runtime.block_on(lock.state.restore(&self.path, unfinished, self.force, &environment));
        Ok(tokio::task::spawn_blocking(restore).await??)
    }
}

fn in_use(state: &StateDir) -> Refusal {
    RefusalCode::AlreadyRunning.because(format!(
        "drover is running for {}; stop it first, or restore into another state directory",
        state.path().display()
    ))
}
