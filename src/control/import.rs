//! Imports herdctl's history. The first command that finds its files does so.

use anyhow::Result;
use drover_actors::RefusalCode;

use super::owner::refuse_live_herdctl;
use super::{Client, Ownership};
use crate::location::Location;
use crate::output::{self, count};

pub async fn import_herdctl(location: &Location) -> Result<()> {
    let Some(state) = location.state().ok().filter(|state| state.awaits_import().unwrap_or(false)) else {
        return Ok(());
    };
    refuse_live_herdctl(&state)?;
    // Until the config loads, its owner may well go on using herdctl.
    let fleet = match location.load() {
        Err(refusal) if refusal.code == RefusalCode::InvalidConfig => {
            output::note("note: herdctl's history will be imported once the config is valid");
            return Ok(());
        }
        loaded => loaded.ok().map(|loaded| loaded.fleet),
    };
    // A drover that is importing at this moment answers nobody, and lets go when it is done.
    let Ownership::Acquired(lock, _listener) =
        Ownership::acquire(&state, async || Client::connect(&state).await).await?
    else {
        return Ok(());
    };
    if !lock.state.awaits_import()? {
        return Ok(());
    }
    let imported = lock.state.import(fleet.as_ref()).await?;
    for (file, why) in &imported.skipped {
        output::note(format_args!("skipped {}: {why}", file.display()));
    }
    output::note(format_args!(
        "Imported {}, {} and the times of {} from herdctl. Its files are as they were.",
        count(imported.jobs, "job"),
        count(imported.sessions, "session"),
        count(imported.schedules, "schedule")
    ));
    Ok(())
}
