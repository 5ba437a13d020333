//! Being the owner of a state directory: its lock, its actor tree and its socket.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use drover_actors::{FleetHandle, Mode, RefusalCode, StateDir};
use drover_config::{Environment, Fleet};
use serde::de::DeserializeOwned;
use tokio::net::UnixListener;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::protocol::{Hello, PROTOCOL, Request, VERSION};
use super::{Client, Lock, server};
use crate::location::Location;

/// How long the lock may be held by a process that is not listening.
const HANDOVER_DEADLINE: Duration = Duration::from_secs(30);

/// This process's hold on a state directory, with the fleet that it runs there.
pub struct Owner {
    pub fleet: FleetHandle,
    server: AbortOnDropHandle<()>,
    connections: TaskTracker,
    _lock: Lock,
}

/// Who owns a state directory: another process, or now this one.
pub enum Ownership {
    OwnedBy(Client),
    Acquired(Lock, UnixListener),
}

impl Ownership {
    /// Connects to the directory's owner, or takes its lock if there is none.
    pub async fn acquire(
        state: &StateDir,
        connect: impl AsyncFn() -> Result<Option<Client>>,
    ) -> Result<Self> {
        let start = Instant::now();
        while start.elapsed() < HANDOVER_DEADLINE {
            if let Some(client) = connect().await? {
                return Ok(Self::OwnedBy(client));
            }
            if let Some((lock, listener)) = Lock::try_take(state)? {
                return Ok(Self::Acquired(lock, listener));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let pid = Lock::holder(state).map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        bail!(
            "another drover{pid} holds {}, but is not listening; `drover stop` ends it",
            state.path().display()
        )
    }
}

impl Owner {
    pub async fn start(
        lock: Lock,
        listener: UnixListener,
        config: Fleet,
        mode: Mode,
        no_sandbox: bool,
    ) -> Result<Self> {
        refuse_live_herdctl(&lock.state)?;
        let fleet_file = config.file.to_str().map(Into::into);
        let hello = Hello {
            protocol: PROTOCOL,
            version: VERSION.into(),
            pid: std::process::id(),
            mode: Some(mode),
            fleet_file,
        };
        let fleet =
            FleetHandle::start(config, Environment::of_process(), lock.state.clone(), mode, no_sandbox)
                .await?;
        let connections = TaskTracker::new();
        let server = AbortOnDropHandle::new(tokio::spawn(server::serve(
            listener,
            fleet.clone(),
            hello,
            connections.clone(),
        )));
        Ok(Self { fleet, server, connections, _lock: lock })
    }

    /// Connects to the fleet's owner. If there is none, this process becomes a one-off owner, which
    /// is put in `owner` and must be seen to its end.
    pub async fn connect_or_start(location: &Location, owner: &mut Option<Self>) -> Result<Client> {
        loop {
            match Ownership::acquire(&location.state()?, async || Client::connect_to_fleet(location).await)
                .await?
            {
                Ownership::OwnedBy(client) => return Ok(client),
                Ownership::Acquired(lock, listener) => {
                    *owner =
                        Some(Self::start(lock, listener, location.load()?.fleet, Mode::OneOff, false).await?);
                }
            }
        }
    }

    /// Waits until no job is running, sends the last answers, and lets go of the state directory.
    pub async fn finish(self) -> Result<()> {
        self.fleet.retire();
        self.fleet.stopped().await?;
        self.server.abort();
        self.connections.close();
        let _ = tokio::time::timeout(Duration::from_secs(1), self.connections.wait()).await;
        Ok(())
    }
}

/// Makes a change through the fleet's owner, and stands in for it if there is none.
pub async fn request_change<T: DeserializeOwned>(location: &Location, request: Request) -> Result<T> {
    let mut owner = None;
    let answer = async { Owner::connect_or_start(location, &mut owner).await?.request(request).await }.await;
    if let Some(owner) = owner {
        owner.finish().await?;
    }
    answer
}

/// Refuses a state directory in which herdctl is running, since both would run the same schedules.
pub(super) fn refuse_live_herdctl(state: &StateDir) -> Result<()> {
    let Some(pid) = state.live_herdctl() else { return Ok(()) };
    let folder = state.path().display();
    let advice = "run `herdctl stop`, or remove herdctl.pid there if that process is something else";
    Err(RefusalCode::AlreadyRunning
        .because(format!("herdctl is running in {folder} (pid {pid}); {advice}"))
        .into())
}
