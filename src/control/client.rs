//! The client's side of the socket.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use drover_actors::{Mode, Refusal, RefusalCode, StateDir};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use super::lock::{self, Lock};
use super::protocol::{Connection, Envelope, Hello, PROTOCOL, Request, VERSION, mismatch};
use crate::location::Location;
use crate::output;

/// How long to wait for the owner's hello. One that is starting answers only once it has recovered the state
/// directory.
const HELLO_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection to the owner, good for one request.
pub struct Client {
    connection: Connection,
    pub owner: Hello,
}

#[derive(Debug, thiserror::Error)]
#[error("the running drover went away before it answered")]
pub struct ConnectionLost;

impl Client {
    /// Connects to the owner, or returns `None` if nothing owns the state directory.
    pub async fn connect(state: &StateDir) -> Result<Option<Self>> {
        let client = Self::connect_within(state, HELLO_TIMEOUT, PROTOCOL).await?;
        if let Some(Hello { version, .. }) = client.as_ref().map(|client| &client.owner)
            && version != VERSION
        {
            output::note(format_args!(
                "note: this is drover {VERSION}, but the running one is version {version}; restart it to match"
            ));
        }
        Ok(client)
    }

    /// Connects for [`Request::Stop`], which every earlier version understands too.
    pub async fn connect_to_stop(state: &StateDir) -> Result<Option<Self>> {
        Self::connect_within(state, Duration::from_secs(5), 1).await
    }

    /// Connects to the owner, provided that it runs the fleet which `location` names.
    pub async fn connect_to_fleet(location: &Location) -> Result<Option<Self>> {
        let state = location.state()?;
        let client = Self::connect(&state).await?;
        if let Some(client) = &client {
            client.check_fleet(location, &state)?;
        }
        Ok(client)
    }

    /// Refuses an owner that runs another fleet. Two fleet files in one folder share a state directory by
    /// default, and must not be taken for each other.
    pub fn check_fleet(&self, location: &Location, state: &StateDir) -> Result<()> {
        let names_a_fleet = location.config.is_some() || location.state.is_none();
        if names_a_fleet
            && let Ok(named) = location.fleet_file()
            && let Some(running) = &self.owner.fleet_file
            && named != *running
        {
            let (state, named, running) = (state.path().display(), named.display(), running.display());
            let message =
                format!("{state} is in use by the fleet in {running}; give {named} a --state of its own");
            return Err(RefusalCode::AlreadyRunning.because(message).into());
        }
        Ok(())
    }

    /// Connects to a supervisor, which `command` cannot do without.
    pub async fn supervisor(location: &Location, command: &str) -> Result<Self> {
        let missing = RefusalCode::NotRunning
            .because(format!("{command} needs a running supervisor; run `drover start`"));
        Ok(Self::connect_to_fleet(location).await?.filter(Self::is_supervisor).ok_or(missing)?)
    }

    async fn connect_within(
        state: &StateDir,
        timeout: Duration,
        oldest_protocol: u32,
    ) -> Result<Option<Self>> {
        let socket = lock::socket(state)?;
        let mut connection = match UnixStream::connect(&socket).await {
            Ok(stream) => Connection::new(stream),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset
                ) =>
            {
                return Ok(None);
            }
            Err(error) => {
                return Err(error).with_context(|| format!("cannot connect to {}", socket.display()));
            }
        };
        let owner: Hello = match tokio::time::timeout(timeout, connection.receive()).await {
            Ok(Ok(hello)) => hello,
            Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                return Err(RefusalCode::VersionMismatch
                    .because("the running drover speaks another protocol; restart it")
                    .into());
            }
            Ok(Err(_)) => return Ok(None),
            Err(_) => {
                let pid = Lock::holder(state).map(|pid| format!(" (pid {pid})")).unwrap_or_default();
                return Err(anyhow!(
                    "the running drover{pid} does not answer; `drover stop --force` ends it"
                ));
            }
        };
        if !(oldest_protocol..=PROTOCOL).contains(&owner.protocol) {
            return Err(mismatch(&owner, PROTOCOL).into());
        }
        Ok(Some(Self { connection, owner }))
    }

    pub fn is_supervisor(&self) -> bool {
        self.owner.mode == Some(Mode::Supervisor)
    }

    /// Sends a request and reads its answer. Fails with a [`Refusal`] from the owner, or with [`ConnectionLost`].
    pub async fn request<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        let envelope = Envelope { protocol: self.owner.protocol, request };
        self.connection.send(&envelope).await.map_err(|_| ConnectionLost)?;
        match self.connection.receive::<Result<T, Refusal>>().await {
            Ok(answer) => Ok(answer?),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(error).context("cannot read the answer")
            }
            Err(_) => Err(ConnectionLost.into()),
        }
    }

    /// Returns when the owner closes the connection.
    pub async fn closed(mut self) {
        let _ = self.connection.receive::<()>().await;
    }
}
