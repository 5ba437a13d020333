//! Finds and connects to the Docker engine.

use std::borrow::Borrow;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bollard::errors::Error;
use bollard::{API_DEFAULT_VERSION, ClientVersion, Docker};
use drover_config::Environment;
use rustix::fs::Access;
use rustix::io::Errno;
use serde_json::Value;

use super::traits::Traits;
use crate::job::{ExitReason, Failure};
use crate::support::text::digest;
use crate::support::{awake, files, http};

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const REQUEST_DEADLINE_SECONDS: u64 = 60;

/// What was learned of the latest engine, with the identity of its socket. It runs several programs to answer, so it
/// is asked once for each socket that it makes.
static LATEST: Mutex<Option<Known>> = Mutex::new(None);

type Known = (Option<files::Identity>, ClientVersion, Traits);

#[derive(Clone)]
pub(super) struct Engine {
    pub api: Docker,
    pub socket: PathBuf,
    pub traits: Traits,
}

impl Engine {
    /// Connects to the engine. Every job does so anew, so the engine can come and go while drover runs.
    pub async fn connect(environment: &Environment) -> Result<Self, Failure> {
        let host = host(environment)?;
        let Some(socket) = host.strip_prefix("unix://") else {
            return Err(ExitReason::Sandbox.because(format!(
                "Docker at {host} is not supported: workspaces are bind mounts, which do not cross machines; \
                 point DOCKER_HOST at a local unix:// socket"
            )));
        };
        let unavailable = |why: &dyn Display| {
            let is_denied = rustix::fs::access(socket, Access::WRITE_OK) == Err(Errno::ACCESS);
            let advice = match is_denied {
                true => "add this user to the `docker` group and log in again, or use a rootless engine",
                false => "start it, and check that this user may use its socket",
            };
            ExitReason::Sandbox
                .because(format!("cannot reach Docker at {host} ({why}); {advice}"))
                .transient_if(!is_denied)
        };
        let identity = files::identity(Path::new(socket));
        let known = LATEST.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let known = known.filter(|(asked, ..)| *asked == identity);
        let version = known.as_ref().map_or(API_DEFAULT_VERSION, |(_, version, _)| version);
        let api = Docker::connect_with_unix(socket, REQUEST_DEADLINE_SECONDS, version);
        let api = api.map_err(|error| unavailable(&describe(error)))?;
        // Only this is quick on a busy engine. One that refuses the version has answered all the same.
        match (awake::timeout(CONNECT_DEADLINE, api.ping()).await, known) {
            (None, _) => Err(unavailable(&"it does not answer")),
            (Some(Ok(_)), Some((.., traits))) => Ok(Self { api, socket: socket.into(), traits }),
            _ => Self::ask(api, socket, identity).await.map_err(|error| unavailable(&describe(error))),
        }
    }

    /// Has the next job ask the engine anew. A socket that systemd holds stays the same when the engine is
    /// restarted with other settings.
    pub fn forget() {
        *LATEST.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    async fn ask(api: Docker, socket: &str, identity: Option<files::Identity>) -> Result<Self, Error> {
        let api = api.negotiate_version().await?;
        let traits = Traits::ask(&api).await?;
        *LATEST.lock().unwrap_or_else(PoisonError::into_inner) =
            Some((identity, api.client_version(), traits.clone()));
        Ok(Self { api, socket: socket.into(), traits })
    }
}

pub(super) fn config_folder(environment: &Environment) -> Option<PathBuf> {
    environment.get("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(environment.home()?.join(".docker")))
}

/// The address that the `docker` command would use.
fn host(environment: &Environment) -> Result<String, Failure> {
    if let Some(host) = environment.get("DOCKER_HOST") {
        return Ok(host.to_owned());
    }
    let folder = config_folder(environment);
    let setting = |file: &str, pointer: &str| {
        let json: Value = serde_json::from_slice(&fs::read(folder.as_ref()?.join(file)).ok()?).ok()?;
        json.pointer(pointer)?.as_str().map(str::to_owned)
    };
    let context = environment
        .get("DOCKER_CONTEXT")
        .map(str::to_owned)
        .or_else(|| setting("config.json", "/currentContext"));
    let Some(context) = context.filter(|name| !matches!(name.as_str(), "" | "default")) else {
        return Ok(DEFAULT_HOST.into());
    };
    setting(&format!("contexts/meta/{}/meta.json", digest(&context)), "/Endpoints/docker/Host").ok_or_else(
        || {
            ExitReason::Sandbox.because(format!(
                "cannot read the Docker context `{context}`; choose another, or set DOCKER_HOST"
            ))
        },
    )
}

pub(in crate::launcher) fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

/// The error without bollard's wrapping.
pub(in crate::launcher) fn describe(error: impl Borrow<Error>) -> String {
    match error.borrow() {
        Error::DockerStreamError { error: message } | Error::DockerResponseServerError { message, .. } => {
            message.clone()
        }
        Error::HyperLegacyError { err } => http::cause(err),
        other => other.to_string(),
    }
}

/// Turns an error of the engine into a failure that says what was being tried.
pub(super) fn failed_to(action: &str) -> impl Fn(Error) -> Failure {
    move |error| {
        // The engine's own answers are not, since it gives a 500 for a bad setting too.
        let is_transient = matches!(
            error,
            Error::HyperLegacyError { .. } | Error::HyperResponseError { .. } | Error::RequestTimeoutError
        );
        ExitReason::Sandbox
            .because(format!("Docker could not {action}: {}", describe(error)))
            .transient_if(is_transient)
    }
}
