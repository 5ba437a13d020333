//! The way to the Swarm's manager.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bollard::errors::Error;
use bollard::{API_DEFAULT_VERSION, Docker, KnownHosts, SshOptions};
use drover_config::{Cluster, ManagerAddress};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::job::{ExitReason, Failure};
use crate::launcher::docker::engine::describe;
use crate::launcher::reporter::JobReporter;
use crate::support::{http, turns};

const REQUEST_DEADLINE_SECONDS: u64 = 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Fewer than the sessions that sshd allows on one connection.
const REQUESTS_AT_ONCE: usize = 8;

/// The latest manager, so that all jobs share its connections.
static LATEST: Mutex<Option<(Route, Arc<Manager>)>> = Mutex::new(None);

type Route = (ManagerAddress, Option<PathBuf>);

pub(super) struct Manager {
    api: Docker,
    turns: Semaphore,
    /// As Docker names it.
    pub architecture: String,
}

impl Manager {
    pub async fn connect(cluster: &Cluster) -> Result<Arc<Self>, Error> {
        let route = (cluster.manager.clone(), cluster.certificates.clone());
        let latest = || LATEST.lock().unwrap_or_else(PoisonError::into_inner);
        let known =
            || latest().as_ref().filter(|(asked, _)| *asked == route).map(|(_, manager)| manager.clone());
        // Jobs that wait for a manager which hangs must not add up their waits.
        let deadline = Duration::from_secs(REQUEST_DEADLINE_SECONDS);
        let _turn = tokio::time::timeout(deadline, turns::take("manager", || ()))
            .await
            .map_err(|_| Error::RequestTimeoutError)?;
        if let Some(manager) = known() {
            return Ok(manager);
        }
        let api = client(cluster)?.negotiate_version().await?;
        let architecture = api.version().await?.arch.unwrap_or_default();
        let manager = Arc::new(Self { api, turns: Semaphore::new(REQUESTS_AT_ONCE), architecture });
        *latest() = Some((route.clone(), manager.clone()));
        Ok(manager)
    }

    /// Makes a request, in its turn. The deadline covers the wait for that.
    pub async fn ask<'a, T, F>(&'a self, request: impl FnOnce(&'a Docker) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let turn =
            tokio::time::timeout(Duration::from_secs(REQUEST_DEADLINE_SECONDS), self.turns.acquire()).await;
        let _turn = turn.map_err(|_| Error::RequestTimeoutError)?;
        Box::pin(request(&self.api)).await
    }

    /// A node's name, or else its id.
    pub async fn name_of(&self, node: &str) -> String {
        let found = self.ask(|api| api.inspect_node(node)).await.ok();
        found.and_then(|node| node.description?.hostname).unwrap_or(node.into())
    }
}

fn client(cluster: &Cluster) -> Result<Docker, Error> {
    let (address, deadline, version) =
        (cluster.manager.to_string(), REQUEST_DEADLINE_SECONDS, API_DEFAULT_VERSION);
    match &cluster.manager {
        ManagerAddress::Ssh(_) => {
            // By default an unknown host would be trusted, and be given the registry's login.
            let options = SshOptions::new().with_known_hosts_check(KnownHosts::Strict);
            Docker::connect_with_ssh_options(&address, deadline, version, options)
        }
        ManagerAddress::Tls(_) => {
            http::install_cryptography();
            let folder = cluster.certificates.clone().unwrap_or_default();
            let [key, certificate, authority] =
                ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
            // Otherwise the request would go out with no certificate, and be refused with no reason.
            if let Some(path) =
                [&key, &certificate].into_iter().find(|path| std::fs::File::open(path).is_err())
            {
                return Err(Error::CertPathError { path: path.clone() });
            }
            Docker::connect_with_ssl(&address, &key, &certificate, &authority, deadline, version)
        }
        _ => Docker::connect_with_unix(&address, deadline, version),
    }
}

/// Repeats a request while the manager is away, for as long as the lease. The job shows that it waits.
pub(super) async fn patiently<T, F>(
    cluster: &Cluster,
    job: &JobReporter,
    request: impl Fn() -> F,
) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Error>>,
{
    let (start, mut result) = (Instant::now(), request().await);
    while let Some(error) =
        result.as_ref().err().filter(|error| is_away(error) && start.elapsed() < cluster.lease.0)
    {
        job.wait_for(Some(unreachable(cluster, error)));
        tokio::time::sleep(RETRY_PAUSE).await;
        result = request().await.inspect(|_| job.wait_for(None));
    }
    result.map_err(|error| failure(cluster, &error))
}

/// A manager that is starting, or has no quorum, answers with a 5xx.
fn is_away(error: &Error) -> bool {
    !matches!(
        error,
        Error::DockerResponseServerError { status_code: ..500, .. } | Error::CertPathError { .. }
    )
}

fn unreachable(cluster: &Cluster, error: &Error) -> String {
    format!("cannot use the Swarm manager at {} ({:.300})", cluster.manager, describe(error).trim())
}

pub(super) fn failure(cluster: &Cluster, error: &Error) -> Failure {
    let (is_away, advice) = match error {
        Error::CertPathError { .. } => {
            (false, "set `cluster.certificates` to a folder with ca.pem, cert.pem and key.pem")
        }
        error if is_away(error) => (true, "check `cluster.manager`, and that `docker node ls` works there"),
        _ => (false, "check the agent's `docker` keys"),
    };
    ExitReason::Sandbox.because(format!("{}; {advice}", unreachable(cluster, error))).transient_if(is_away)
}
