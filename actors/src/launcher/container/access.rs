//! How a container's jobs get to the model, and how they get their credential.

use std::net::IpAddr;

use drover_config::{Agent, Credential, DockerAuth, Environment, Network};

use crate::job::{ExitReason, Failure};
use crate::launcher::api::{BASE_URL, DEFAULT_API};

/// The names under which an engine in a VM lets its containers reach the host.
const NAMES_OF_THE_HOST: [&str; 3] =
    ["host.docker.internal", "host.containers.internal", "host.lima.internal"];

/// How a container reaches the API, and how its credential gets in.
#[derive(Clone, Debug)]
pub(crate) struct ApiAccess {
    /// How the credential gets in. It is never `auto`.
    pub auth: DockerAuth,
    /// Why `auto` did not choose the broker.
    pub reason: Option<String>,
    pub upstream: String,
    pub through_gateway: bool,
}

impl ApiAccess {
    pub fn decide(agent: &Agent, environment: &Environment) -> Result<Self, Failure> {
        let docker = &agent.docker;
        let upstream =
            docker.variable(BASE_URL).or(environment.get(BASE_URL)).unwrap_or(DEFAULT_API).to_owned();
        let own_route = match Credential::choose(agent, true, environment, None) {
            provider @ Credential::Provider(_) => {
                Some(format!("claude signs its own requests to {provider}"))
            }
            _ => docker
                .variable("ANTHROPIC_UNIX_SOCKET")
                .map(|_| "`docker.env` sets ANTHROPIC_UNIX_SOCKET".into()),
        };
        // Otherwise `claude` would retry for three minutes, and then not say why. Even the host's network does not
        // lead to the host's loopback if the engine is rootless or in a VM.
        let is_cut_off = own_route.is_none()
            && !docker.host_config.contains_key("NetworkMode")
            && (docker.network == Network::None || is_loopback(&upstream));
        let (auth, reason) = match (docker.auth, own_route) {
            (DockerAuth::Broker, Some(why)) => {
                let message = format!("the broker cannot work here, as {why}; write `docker.auth: env`");
                return Err(ExitReason::Sandbox.because(message));
            }
            (DockerAuth::Auto, Some(why)) => (DockerAuth::Env, Some(why)),
            (DockerAuth::Auto, None) => (DockerAuth::Broker, None),
            (written, _) => (written, None),
        };
        let through_gateway = auth == DockerAuth::Broker || docker.egress.is_some() || is_cut_off;
        Ok(Self { auth, reason, upstream, through_gateway })
    }

    /// The address that the broker calls. One that was written for a container in a VM may name the host in a way
    /// that the host itself does not know.
    pub fn upstream_from_host(&self, shares_kernel: bool) -> String {
        match host_of(&self.upstream) {
            host if !shares_kernel && NAMES_OF_THE_HOST.contains(&&*host) => {
                self.upstream.replacen(&host, "localhost", 1)
            }
            _ => self.upstream.clone(),
        }
    }
}

fn host_of(url: &str) -> String {
    url.parse::<hyper::Uri>()
        .unwrap_or_default()
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_owned()
}

fn is_loopback(url: &str) -> bool {
    let host = host_of(url);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_by_which_a_vm_knows_the_host_leads_to_the_loopback() {
        let upstream = "http://host.docker.internal:4000/api".to_owned();
        let access = ApiAccess { auth: DockerAuth::Broker, reason: None, upstream, through_gateway: true };
        assert_eq!(access.upstream_from_host(false), "http://localhost:4000/api");
        assert_eq!(access.upstream_from_host(true), access.upstream);
    }

    #[test]
    fn loopback_addresses() {
        for url in ["http://127.0.0.1:80/x", "http://localhost", "http://[::1]:80", "http://[::1]"] {
            assert!(is_loopback(url), "{url}");
        }
        for url in ["https://api.anthropic.com", "http://192.0.2.1:80", "http://localhost.example"] {
            assert!(!is_loopback(url), "{url}");
        }
    }
}
