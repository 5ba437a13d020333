//! Which fleet a command is about.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use drover_actors::{History, Job, JobId, JobQuery, JobStatus, Refusal, RefusalCode, StateDir};
use drover_config::{Agent, Environment, Fleet, Loaded};
use rustix::fs::{Access, access};

use crate::user;

#[derive(Clone, clap::Args)]
pub struct Location {
    /// The fleet file, or a folder to search upwards from [default: $DROVER_CONFIG, or .]
    #[arg(short, long, global = true, value_name = "PATH")]
    pub config: Option<PathBuf>,

    /// The state directory [default: .herdctl beside the fleet file]
    #[arg(short, long, global = true, value_name = "PATH")]
    pub state: Option<PathBuf>,
}

impl Location {
    pub fn fleet_file(&self) -> Result<PathBuf, Refusal> {
        let inherited = std::env::var_os("DROVER_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let found = drover_config::discover(&self.config.clone().or(inherited).unwrap_or(".".into()));
        let file = found.map_err(|missing| RefusalCode::ConfigNotFound.because(missing.to_string()))?;
        check_utf8(&file).map(|()| file)
    }

    pub fn load(&self) -> Result<Loaded, Refusal> {
        let file = self.fleet_file()?;
        check_access(&file.with_file_name(".env"))?;
        Ok(drover_config::load(&file, &Environment::of_process())?)
    }

    pub fn agent(&self, name: &str) -> Result<(Arc<Fleet>, Arc<Agent>), Refusal> {
        let fleet = self.load()?.fleet;
        let agent = fleet
            .agents
            .get(name)
            .cloned()
            .ok_or_else(|| Refusal::no_such_agent(name, fleet.agents.keys()))?;
        Ok((Arc::new(fleet), agent))
    }

    /// The process's variables, with the `.env` of the fleet, or else that beside the state directory's fleet.
    pub fn environment(&self) -> Environment {
        let of_state = || drover_config::discover(self.state.as_ref()?.parent()?).ok();
        let process = Environment::of_process();
        self.fleet_file().ok().or_else(of_state).map(|file| process.with_dotenv(&file)).unwrap_or(process)
    }

    pub fn state(&self) -> Result<StateDir> {
        let path = match &self.state {
            Some(path) => path.clone(),
            None => self.fleet_file()?.with_file_name(StateDir::USUAL_NAME),
        };
        let state = StateDir::at(&path)?;
        check_utf8(state.path())?;
        check_access(state.path())?;
        Ok(state)
    }

    /// The one job whose id starts or ends with `part`.
    pub fn job(&self, part: &str) -> Result<Job> {
        Ok(History::open(&self.state()?)?.job_named(part)?)
    }

    /// Refuses a name that the fleet does not have, unless its history does.
    pub fn check_agent(&self, name: &str, has_jobs: bool) -> Result<(), Refusal> {
        if has_jobs {
            return Ok(());
        }
        match self.load() {
            Ok(Loaded { fleet, .. }) if !fleet.agents.contains_key(name) => {
                Err(Refusal::no_such_agent(name, fleet.agents.keys()))
            }
            _ => Ok(()),
        }
    }
}

/// The jobs that are recorded with this status, of one agent or of all.
pub fn jobs_that_are(status: JobStatus, state: &StateDir, agent: Option<&str>) -> Result<Vec<JobId>> {
    let mut query = JobQuery::default();
    (query.agent, query.status) = (agent.map(Into::into), Some(status));
    Ok(History::open(state)?.find(&query, u32::MAX)?.ids)
}

/// Refuses a path that is not UTF-8, since paths go into JSON, the store and Docker's requests.
pub fn check_utf8(path: &Path) -> Result<(), Refusal> {
    path.to_str().map(drop).ok_or_else(|| {
        RefusalCode::Error
            .because(format!("the path {path:?} is not UTF-8; rename the folder, or move the fleet"))
    })
}

/// Refuses a part of a fleet that is private to another user, and says who that is.
fn check_access(path: &Path) -> Result<(), Refusal> {
    match user::other_owner(path) {
        Some(owner) if access(path, Access::READ_OK).is_err() => Err(RefusalCode::Error.because(format!(
            "{} is private to the user {owner}; {}",
            path.display(),
            user::sudo_advice(&owner)
        ))),
        _ => Ok(()),
    }
}

/// Whether `DROVER_NO_SANDBOX` is on. Only the real environment counts: an agent may be able to write `.env`.
pub fn sandbox_is_switched_off() -> bool {
    std::env::var("DROVER_NO_SANDBOX").is_ok_and(|value| matches!(value.as_str(), "1" | "true"))
}
