//! The small languages inside the `docker` block: users, volumes, ports and so on.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use crate::macros::{keyword_enum, serialize_as_text};
use crate::paths::real;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read};

keyword_enum!(Access, "a mount mode" { ReadWrite = "rw", ReadOnly = "ro" });

/// An absolute path inside a container. It is not a `Path`, so the host cannot open it by mistake.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ContainerPath(String);

/// An image reference that is safe to put in the path of a request to the engine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageName(String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    /// The user of a container that would otherwise run as root.
    pub const UNPRIVILEGED: Self = Self { uid: 65532, gid: 65532 };
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Volume {
    pub source: VolumeSource,
    pub target: ContainerPath,
    pub access: Access,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VolumeSource {
    Host(PathBuf),
    Named(String),
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tmpfs {
    pub target: ContainerPath,
    pub options: String,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    pub address: IpAddr,
    pub host: NonZeroU16,
    /// The container's port and protocol, such as `80/tcp`.
    pub container: String,
}

/// Where a container has the working directory.
pub(super) const WORKSPACE: &str = "/workspace";

/// What mounting `path` would hand to an agent, if that is control of the host. Links are followed.
pub fn sensitive_mount(path: &Path, engine_socket: Option<&Path>) -> Option<String> {
    let path = real(path);
    if path == Path::new("/") {
        return Some("the host's whole file system".into());
    }
    if let Some(tree) =
        ["/etc", "/proc", "/sys"].into_iter().find(|tree| path.starts_with(real(Path::new(tree))))
    {
        return Some(format!("the host's {tree}"));
    }
    let mut sockets =
        ["/var/run/docker.sock", "/run/docker.sock"].map(Path::new).into_iter().chain(engine_socket);
    sockets
        .any(|socket| socket.starts_with(&path) || real(socket).starts_with(&path))
        .then(|| "the Docker socket".into())
}

impl ContainerPath {
    /// `relative` taken from the container's root.
    pub fn from_root(relative: impl AsRef<Path>) -> Self {
        Self("/".into()).join(relative)
    }

    pub fn join(&self, relative: impl AsRef<Path>) -> Self {
        let relative = relative.as_ref().to_string_lossy();
        let parts = self.0.split('/').chain(relative.split('/')).filter(|part| !matches!(*part, "" | "."));
        Self(format!("/{}", parts.collect::<Vec<_>>().join("/")))
    }

    /// The rest of this path, if it is `folder` or lies in it.
    pub fn below(&self, folder: &Self) -> Option<&Path> {
        Path::new(&self.0).strip_prefix(&folder.0).ok()
    }

    fn parse(text: &str) -> Result<Self, Diagnostic> {
        let path = Self::from_root(text);
        if text.starts_with('/') && path.0 != "/" && !text.split('/').any(|part| part == "..") {
            return Ok(path);
        }
        let help = "write an absolute path below the container's root, such as `/data`";
        Err(diagnostic(format!("`{text}` is not a place to mount something"), help))
    }
}

impl ImageName {
    pub fn new(text: &str) -> Option<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
        let is_valid_part = |part: &str| part.starts_with(|c: char| c.is_ascii_alphanumeric());
        (text.chars().all(allowed) && text.split('/').all(is_valid_part)).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Read for ImageName {
    fn read(field: Field) -> Option<Self> {
        let bad =
            |text: &str| diagnostic(format!("`{text}` is not an image name"), "write one like `debian:12`");
        field.parse(|text| Self::new(text).ok_or_else(|| bad(text)))
    }
}

impl Read for User {
    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            let (uid, gid) = text.split_once(':').unwrap_or((text, text));
            let id = |text: &str| text.parse::<i32>().ok().and_then(|id| u32::try_from(id).ok());
            id(uid).zip(id(gid)).map(|(uid, gid)| Self { uid, gid }).ok_or_else(|| {
                diagnostic(
                    format!("`{text}` is not a user id"),
                    "write `UID` or `UID:GID`, such as \"1000:1000\"",
                )
            })
        })
    }
}

impl Read for Volume {
    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            let bad = || {
                let help = "write `source:/target` or `source:/target:ro`, where the source is a path \
                            (`./data`, `~/data`, `/srv/data`) or the name of a Docker volume";
                diagnostic(format!("`{text}` is not a volume"), help)
            };
            let (source, target, access) = match text.split(':').collect::<Vec<_>>()[..] {
                [source, target] | [source, target, "rw"] => (source, target, Access::ReadWrite),
                [source, target, "ro"] => (source, target, Access::ReadOnly),
                _ => return Err(bad()),
            };
            let source = if source.contains('/') || source.starts_with(['.', '~']) {
                VolumeSource::Host(field.resolve(source)?)
            } else if source.len() > 1
                && source.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
            {
                VolumeSource::Named(source.to_owned())
            } else {
                return Err(bad());
            };
            Ok(Self { source, target: ContainerPath::parse(target)?, access })
        })
    }
}

impl Read for Tmpfs {
    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            let (target, options) = text.split_once(':').unwrap_or((text, ""));
            Ok(Self { target: ContainerPath::parse(target)?, options: options.to_owned() })
        })
    }
}

impl Port {
    fn parse(text: &str) -> Option<Self> {
        let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let mut parts = ports.rsplitn(3, ':');
        let container: NonZeroU16 = parts.next()?.parse().ok()?;
        let host = parts.next().map_or(Some(container), |host| host.parse().ok())?;
        let address = match parts.next() {
            Some(address) => address.trim_matches(['[', ']']).parse().ok()?,
            None => Ipv4Addr::LOCALHOST.into(),
        };
        matches!(protocol, "tcp" | "udp").then(|| Self {
            address,
            host,
            container: format!("{container}/{protocol}"),
        })
    }
}

impl Read for Port {
    fn read(field: Field) -> Option<Self> {
        let help = "write `port`, `host:container` or `address:host:container`, with ports from 1 to 65535";
        field.parse(|text| {
            Self::parse(text).ok_or_else(|| diagnostic(format!("`{text}` is not a port mapping"), help))
        })
    }
}

impl fmt::Display for ContainerPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            VolumeSource::Host(path) => write!(f, "{}:{}:{}", path.display(), self.target, self.access),
            VolumeSource::Named(name) => write!(f, "{name}:{}:{}", self.target, self.access),
        }
    }
}

impl fmt::Display for Tmpfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.options.is_empty() { "" } else { ":" };
        write!(f, "{}{separator}{}", self.target, self.options)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", std::net::SocketAddr::new(self.address, self.host.get()), self.container)
    }
}

serialize_as_text!(ImageName, User, Volume, Tmpfs, Port);
