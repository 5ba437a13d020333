//! Finds and connects to the Docker engine.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bollard::errors::Error;
use bollard::{API_DEFAULT_VERSION, Docker};
use drover_config::Environment;
use rustix::fs::Access;
use rustix::io::Errno;
use rustix::system::uname;
use serde_json::Value;

use crate::job::{ExitReason, Failure};
use crate::support::text::digest;
use crate::support::{awake, http};

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const REQUEST_DEADLINE_SECONDS: u64 = 60;

#[derive(Clone)]
pub(super) struct Engine {
    pub api: Docker,
    pub socket: PathBuf,
    /// Whether it runs on the host's kernel. Only then can a container use a socket of the host's.
    pub shares_kernel: bool,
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
            let advice = match rustix::fs::access(socket, Access::WRITE_OK) {
                Err(Errno::ACCESS) => {
                    "add this user to the `docker` group and log in again, or use a rootless engine"
                }
                _ => "start it, and check that this user may use its socket",
            };
            ExitReason::Sandbox.because(format!("cannot reach Docker at {host} ({why}); {advice}"))
        };
        let connect = async {
            // bollard 0.21 sends no version with its requests, so there is none to negotiate.
            let api = Docker::connect_with_unix(socket, REQUEST_DEADLINE_SECONDS, API_DEFAULT_VERSION)?;
            let shares_kernel = ask_about_kernel(&api, Path::new(socket)).await?;
            Ok(Self { api, socket: socket.into(), shares_kernel })
        };
        match awake::timeout(CONNECT_DEADLINE, connect).await {
            Some(Ok(engine)) => Ok(engine),
            Some(Err(error)) => Err(unavailable(&describe(error))),
            None => Err(unavailable(&"it does not answer")),
        }
    }
}

/// Whether the engine shares the host's kernel. It runs three programs to answer, so it is asked once for each
/// socket that it makes.
async fn ask_about_kernel(api: &Docker, socket: &Path) -> Result<bool, Error> {
    type Identity = (u64, u64, i64);
    static LATEST: Mutex<Option<(Identity, bool)>> = Mutex::new(None);
    let latest = || LATEST.lock().unwrap_or_else(PoisonError::into_inner);

    let identity = socket.metadata().ok().map(|file| (file.dev(), file.ino(), file.ctime_nsec()));
    let known = latest().filter(|(asked, _)| Some(*asked) == identity);
    if let Some((_, is_shared)) = known {
        return api.ping().await.map(|_| is_shared);
    }
    let kernel = api.version().await?.kernel_version;
    let is_shared = cfg!(target_os = "linux") && kernel.as_deref() == uname().release().to_str().ok();
    *latest() = identity.map(|identity| (identity, is_shared));
    Ok(is_shared)
}

/// Whether the engine shares the host's kernel, for display. One that does not answer at once is taken to be of the
/// usual kind.
pub(crate) async fn shares_kernel(environment: &Environment) -> bool {
    match tokio::time::timeout(Duration::from_secs(2), Engine::connect(environment)).await {
        Ok(Ok(engine)) => engine.shares_kernel,
        _ => cfg!(target_os = "linux"),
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

pub(super) fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

/// The error without bollard's wrapping.
pub(super) fn describe(error: Error) -> String {
    match error {
        Error::DockerStreamError { error: message } | Error::DockerResponseServerError { message, .. } => {
            message
        }
        Error::HyperLegacyError { err } => http::cause(&err),
        other => other.to_string(),
    }
}

/// Turns an error of the engine into a failure that says what was being tried.
pub(super) fn failed_to(action: &str) -> impl Fn(Error) -> Failure {
    move |error| ExitReason::Sandbox.because(format!("Docker could not {action}: {}", describe(error)))
}
