//! How a container's jobs get to the model, and how they get their credential.

use std::net::IpAddr;

use drover_config::{Agent, Credential, DockerAuth, Environment, Network};

use crate::job::{ExitReason, Failure};
use crate::launcher::api::{BASE_URL, DEFAULT_API};

/// OCI runtimes whose containers run on the host's kernel, and so can use its sockets.
const PLAIN_RUNTIMES: [&str; 4] = ["runc", "crun", "youki", "io.containerd.runc.v2"];

/// How a container reaches the API, and how its credential gets in.
#[derive(Debug)]
pub(crate) struct ApiAccess {
    /// How the credential gets in. It is never `auto`.
    pub auth: DockerAuth,
    /// Why `auto` did not choose the broker.
    pub reason: Option<String>,
    pub upstream: String,
    pub through_gateway: bool,
}

impl ApiAccess {
    pub fn decide(agent: &Agent, environment: &Environment, shares_kernel: bool) -> Result<Self, Failure> {
        let docker = &agent.docker;
        let upstream =
            docker.variable(BASE_URL).or(environment.get(BASE_URL)).unwrap_or(DEFAULT_API).to_owned();
        let other_kernel =
            (!shares_kernel).then(|| "the Docker engine runs on another kernel, as in a VM".to_owned());
        let own_route = match Credential::choose(agent, true, environment, None) {
            provider @ Credential::Provider(_) => {
                Some(format!("claude signs its own requests to {provider}"))
            }
            _ => docker
                .variable("ANTHROPIC_UNIX_SOCKET")
                .map(|_| "`docker.env` sets ANTHROPIC_UNIX_SOCKET".into()),
        };
        let runtime = docker.oci_runtime.as_deref().filter(|name| !PLAIN_RUNTIMES.contains(name));
        let unknown_runtime =
            runtime.map(|name| format!("the OCI runtime {name} may not pass on the host's sockets"));
        let unavailable = |what: &str, why: &str, advice: &str| {
            Err(ExitReason::Sandbox.because(format!("{what} cannot work here, as {why}; {advice}")))
        };
        if let (Some(why), Some(_)) = (&other_kernel, &docker.egress) {
            return unavailable("`docker.egress`", why, "use a local engine, or remove the key");
        }
        let (auth, reason) = match (docker.auth, other_kernel.or(own_route.clone()), unknown_runtime) {
            (DockerAuth::Broker, Some(why), _) => {
                return unavailable("the broker", &why, "write `docker.auth: env`");
            }
            (DockerAuth::Auto, Some(why), _) | (DockerAuth::Auto, _, Some(why)) => {
                (DockerAuth::Env, Some(why))
            }
            (DockerAuth::Auto, ..) => (DockerAuth::Broker, None),
            (written, ..) => (written, None),
        };
        // Without this check `claude` would retry for three minutes, and then not say why.
        let is_cut_off = own_route.is_none()
            && !docker.host_config.contains_key("NetworkMode")
            && (docker.network == Network::None
                || docker.network == Network::Bridge && is_loopback(&upstream));
        if is_cut_off && !shares_kernel {
            return Err(ExitReason::Sandbox.because(format!(
                "the container cannot reach the API at {upstream} with `network: {}`, and its engine is on another \
                 kernel; change `docker.network`, or set an address that it can reach in `docker.env.{BASE_URL}`",
                docker.network
            )));
        }
        let through_gateway = auth == DockerAuth::Broker || docker.egress.is_some() || is_cut_off;
        Ok(Self { auth, reason, upstream, through_gateway })
    }
}

fn is_loopback(url: &str) -> bool {
    let url = url.parse::<hyper::Uri>().unwrap_or_default();
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {

    #[test]
    fn loopback_addresses() {
        for url in ["http://127.0.0.1:80/x", "http://localhost", "http://[::1]:80", "http://[::1]"] {
            assert!(super::is_loopback(url), "{url}");
        }
        for url in ["https://api.anthropic.com", "http://192.0.2.1:80", "http://localhost.example"] {
            assert!(!super::is_loopback(url), "{url}");
        }
    }
}
