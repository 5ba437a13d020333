//! The fleet's `cluster` block: the Swarm that places containers, and how they get back to drover.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::Serialize;

use crate::macros::serialize_as_text;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read, Section};
use crate::units::Period;

const DEFAULT_PORT: u16 = 7420;
const DOCKER_TLS_PORT: u16 = 2376;
const LEASES: std::ops::RangeInclusive<Period> = Period::seconds(5)..=Period::seconds(3600);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Cluster {
    pub manager: ManagerAddress,
    /// The folder with `ca.pem`, `cert.pem` and `key.pem`, for a manager that is reached over TLS.
    pub certificates: Option<PathBuf>,
    pub listen: SocketAddr,
    /// Where the nodes reach `listen`.
    pub advertise: Endpoint,
    /// How long a job outlasts a break in the network.
    pub lease: Period,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ManagerAddress {
    Unix(PathBuf),
    Tls(Endpoint),
    /// As `ssh` takes it, after `ssh://`.
    Ssh(String),
}

/// A name or an address, with a port unless that is left to a default.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Endpoint {
    pub host: String,
    pub port: Option<u16>,
}

serialize_as_text!(ManagerAddress, Endpoint);

impl Cluster {
    pub(super) fn read(field: Field) -> Option<Self> {
        field.section(|cluster| {
            let manager = cluster.require("manager", "ssh://ops@manager");
            let certificates = certificates(cluster, manager.as_ref());
            let listen = cluster
                .field_with_schema("listen", String::schema)
                .and_then(|field| field.parse(socket_address));
            let advertise = match listen.filter(|listen| !listen.ip().is_unspecified()) {
                Some(own) if cluster.field("advertise").is_none() => {
                    Some(Endpoint { host: own.ip().to_string(), port: None })
                }
                _ => cluster.require::<Endpoint>("advertise", "10.0.0.5:7420"),
            };
            let lease = cluster.get("lease").unwrap_or(Period::seconds(60));
            if !LEASES.contains(&lease) {
                let message = format!(
                    "a lease of {lease} is outside the range of {} to {}",
                    LEASES.start(),
                    LEASES.end()
                );
                cluster.conflict("lease", diagnostic(message, "write one like `60s`"));
            }
            let (manager, advertise) = manager.zip(advertise)?;
            let listen =
                listen.unwrap_or((Ipv4Addr::UNSPECIFIED, advertise.port.unwrap_or(DEFAULT_PORT)).into());
            if advertise.is_local() {
                let message = format!("to a container, {} is not this machine", advertise.host);
                cluster.conflict(
                    "advertise",
                    diagnostic(message, "set `advertise` to an address that the nodes reach"),
                );
            }
            if listen.ip().is_loopback() {
                let message = "no node reaches the loopback, unless something forwards `advertise` to it";
                cluster.warn(
                    "listen",
                    diagnostic(message, "listen on an address that the nodes reach, or on 0.0.0.0"),
                );
            }
            Some(Self { manager, certificates, listen, advertise, lease })
        })
    }
}

/// By default they are where the `docker` command looks.
fn certificates(cluster: &mut Section, manager: Option<&ManagerAddress>) -> Option<PathBuf> {
    let written = cluster.get("certificates");
    if !matches!(manager?, ManagerAddress::Tls(_)) {
        cluster.ignore("certificates", "only a tcp:// manager needs them");
        return None;
    }
    let environment = cluster.field("manager")?.environment;
    let usual =
        || environment.get("DOCKER_CERT_PATH").map(Into::into).or(Some(environment.home()?.join(".docker")));
    written.or_else(usual)
}

fn socket_address(text: &str) -> Result<SocketAddr, Diagnostic> {
    text.parse().map_err(|_| {
        diagnostic(format!("`{text}` is not an address with a port"), "write one like `0.0.0.0:7420`")
    })
}

impl Read for ManagerAddress {
    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            let help = "write `unix:///var/run/docker.sock`, `ssh://USER@HOST`, or `tcp://HOST:2376` for TLS";
            let address = match text.trim_end_matches('/').split_once("://") {
                Some(("unix", path)) if path.starts_with('/') => Some(Self::Unix(path.into())),
                Some(("tcp", rest)) => Endpoint::parse(rest).map(|endpoint| {
                    Self::Tls(Endpoint { port: endpoint.port.or(Some(DOCKER_TLS_PORT)), ..endpoint })
                }),
                Some(("ssh", rest)) => {
                    let (user, host) = rest.rsplit_once('@').unwrap_or(("root", rest));
                    Endpoint::parse(host).filter(|_| is_plain(user)).map(|_| Self::Ssh(rest.into()))
                }
                _ => None,
            };
            // It is not quoted, since it may hold a password.
            address.ok_or_else(|| diagnostic("this is not the address of a Docker engine", help))
        })
    }
}

impl Endpoint {
    fn parse(text: &str) -> Option<Self> {
        let (host, port) =
            match (text.parse::<SocketAddr>(), text.trim_matches(['[', ']']).parse::<std::net::IpAddr>()) {
                (Ok(address), _) => (address.ip().to_string(), Some(address.port())),
                (_, Ok(address)) => (address.to_string(), None),
                _ => match text.split_once(':') {
                    Some((name, port)) if is_plain(name) => (name.into(), Some(port.parse().ok()?)),
                    _ => (is_plain(text).then_some(text)?.into(), None),
                },
            };
        (port != Some(0)).then_some(Self { host, port })
    }

    fn is_local(&self) -> bool {
        let address = self.host.parse::<std::net::IpAddr>();
        self.host == "localhost"
            || address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
    }
}

/// Whether it can be the name of a host or a user, and cannot be taken for an option.
fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('-')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl Read for Endpoint {
    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            Self::parse(text).ok_or_else(|| {
                diagnostic(format!("`{text}` is not a host with a port"), "write one like `10.0.0.5:7420`")
            })
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            None => f.write_str(&self.host),
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
        }
    }
}

impl fmt::Display for ManagerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Tls(endpoint) => write!(f, "tcp://{endpoint}"),
            Self::Ssh(destination) => write!(f, "ssh://{destination}"),
        }
    }
}
