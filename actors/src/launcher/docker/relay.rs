//! A container's end of the gateway.
//!
//! The relay is drover's own binary, lent with the host's loader and libraries, so that it needs
//! nothing of the image.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bollard::container::{AttachContainerResults, LogOutput};
use drover_config::{ContainerPath, Docker};
use futures_util::StreamExt;
use uuid::Uuid;

use super::mounts::SCRATCH;
use super::owner::ContainerOwner;
use crate::actor::Reporter;
use crate::gateway::{Broker, Notice, Pass, PassGuard, Proxy, relay};
use crate::job::{ExitReason, Failure};
use crate::launcher::scratch::Scratch;
use crate::support::awake;

const FOLDER: &str = "/opt/drover/relay";
const PROGRAM: &str = "drover";
const LOADER: &str = "ld.so";
const START_DEADLINE: Duration = Duration::from_secs(30);

/// Each file's name in [`FOLDER`], and its path on the host.
static PARTS: LazyLock<Vec<(String, PathBuf)>> = LazyLock::new(|| {
    // After an upgrade, the new file serves as well.
    let program = std::env::current_exe().unwrap_or_default().to_string_lossy().replace(" (deleted)", "");
    // The loader then lists the libraries, and runs nothing. A static binary has none.
    let listing = Command::new(&program)
        .arg("--version")
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .env_remove("LD_PRELOAD")
        .output();
    let listing =
        String::from_utf8_lossy(&listing.map(|output| output.stdout).unwrap_or_default()).into_owned();
    let library = |line: &str| {
        let (line, _address) = line.trim().rsplit_once(" (")?;
        let (name, path) = line.split_once(" => ").unwrap_or((line, line));
        path.starts_with('/')
            .then(|| (if name.starts_with('/') { LOADER } else { name }.to_owned(), path.into()))
    };
    listing.lines().filter_map(library).chain([(PROGRAM.into(), program.into())]).collect()
});

/// A relay that is running.
#[derive(Clone)]
pub(super) struct Relay {
    owner: ContainerOwner,
    socket_name: String,
    port: u16,
}

pub(super) fn files() -> impl Iterator<Item = (&'static Path, ContainerPath)> {
    PARTS.iter().map(|(name, path)| (path.as_path(), ContainerPath::from_root(FOLDER).join(name)))
}

/// A new name for one container's socket, which is bound for each job and is not there in between.
pub(super) fn socket_name() -> String {
    format!("{}.sock", Uuid::new_v4().simple())
}

pub(super) fn command(socket_name: &str) -> Vec<String> {
    let loader = [format!("{FOLDER}/{LOADER}"), "--library-path".into(), FOLDER.into()];
    let loader = loader.into_iter().filter(|_| PARTS.iter().any(|(name, _)| name == LOADER));
    loader
        .chain([format!("{FOLDER}/{PROGRAM}"), relay::ARGUMENT.into(), format!("{SCRATCH}/{socket_name}")])
        .collect()
}

impl Relay {
    /// Waits for the container's main process to say which port it has.
    pub async fn started(
        owner: &ContainerOwner,
        socket_name: &str,
        main: &mut AttachContainerResults,
    ) -> Result<Self, Failure> {
        let mut stderr = String::new();
        while let Some(Some(Ok(output))) = awake::timeout(START_DEADLINE, main.output.next()).await {
            match (output.to_string().trim().parse(), &output) {
                (Ok(port), LogOutput::StdOut { .. }) => {
                    return Ok(Self { owner: owner.clone(), socket_name: socket_name.to_owned(), port });
                }
                _ => stderr = format!("{stderr}{output:.500}"),
            }
        }
        Err(ExitReason::Sandbox.because(format!(
            "drover's relay did not start in the container ({:.500}); make drover's binary readable for all, \
             or write `docker.auth: env`",
            stderr.trim()
        )))
    }

    pub fn url(&self) -> String {
        format!("http://{}:{}", relay::ADDRESS, self.port)
    }

    pub fn issue_pass(
        &self,
        broker: Option<Broker>,
        notices: Reporter<Notice>,
    ) -> Result<(Arc<Pass>, PassGuard), Failure> {
        let ContainerOwner { fleet, agent, state, .. } = &self.owner;
        let proxy = agent.docker.egress.clone().map(|rules| Proxy::new(rules, &fleet.environment, notices));
        let socket = Scratch::of_agent(state, &agent.name)?.join(&self.socket_name);
        Pass::issue(&socket, broker, proxy).map_err(|error| {
            ExitReason::Sandbox.because(format!("cannot listen on {}: {error}", socket.display()))
        })
    }

    /// Shell commands that send programs to the proxy if there is one, and the model's calls past any other.
    pub fn proxy_settings(&self, docker: &Docker) -> String {
        let (url, relay) = (self.url(), relay::ADDRESS);
        let settings = match &docker.egress {
            None => format!("no_proxy=${{no_proxy:-$NO_PROXY}}; no_proxy=${{no_proxy:+$no_proxy,}}{relay}"),
            Some(rules) => {
                // A listed loopback address is the host's. Otherwise the loopback is the container's own.
                let is_listed = rules.iter().any(|rule| {
                    rule.address().is_some_and(|address| address.is_loopback())
                        || rule.to_string().split(':').next() == Some("localhost")
                });
                let own = if is_listed { "" } else { ",localhost,127.0.0.1,::1" };
                format!(
                    "export {{http_proxy,https_proxy,HTTP_PROXY,HTTPS_PROXY}}={url} NODE_USE_ENV_PROXY=1; no_proxy={relay}{own}"
                )
            }
        };
        format!("{settings}; export no_proxy NO_PROXY=$no_proxy")
    }
}
