//! What an engine is like, as far as that bears on a sandbox.

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::SystemInfo;
use rustix::system::uname;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Traits {
    /// False for an engine in a VM.
    pub shares_kernel: bool,
    /// False if drover runs in a container, whose files the engine does not have under the same paths.
    pub shares_host_name: bool,
    /// Such as `amd64` or `arm64`.
    pub architecture: String,
    pub users: UserMapping,
    pub has_selinux: bool,
    /// It is Ubuntu's snap, which is confined itself.
    pub is_snap: bool,
}

/// Who a container's users are on the host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum UserMapping {
    Unchanged,
    /// Root is the user who runs the engine, and the others are that user's subordinate ids.
    RootlessDocker,
    /// The same, but that user can also keep their own id.
    RootlessPodman,
    /// With `userns-remap`, all are subordinate ids.
    Remapped,
}

impl Traits {
    pub async fn ask(api: &Docker) -> Result<Self, Error> {
        let mut traits = Self::of(&api.info().await?);
        if traits.users == UserMapping::RootlessDocker {
            let components = api.version().await?.components.unwrap_or_default();
            if components.iter().any(|component| component.name == "Podman Engine") {
                traits.users = UserMapping::RootlessPodman;
            }
        }
        Ok(traits)
    }

    /// Whether it can mount any file of the host's, and a container can then use that.
    pub fn reaches_any_file(&self) -> bool {
        self.shares_kernel && self.shares_host_name && !self.has_selinux && !self.is_snap
    }

    fn of(info: &SystemInfo) -> Self {
        let has = |name: &str| {
            let mut settings = info.security_options.iter().flatten().flat_map(|option| option.split(','));
            settings.any(|setting| setting.strip_prefix("name=") == Some(name))
        };
        Self {
            shares_kernel: cfg!(target_os = "linux")
                && info.kernel_version.as_deref() == uname().release().to_str().ok(),
            shares_host_name: info.name.as_deref() == uname().nodename().to_str().ok(),
            architecture: match info.architecture.as_deref().unwrap_or_default() {
                "x86_64" => "amd64",
                "aarch64" => "arm64",
                other => other,
            }
            .into(),
            users: match (has("rootless"), has("userns")) {
                (true, _) => UserMapping::RootlessDocker,
                (false, true) => UserMapping::Remapped,
                (false, false) => UserMapping::Unchanged,
            },
            has_selinux: has("selinux"),
            is_snap: info.docker_root_dir.as_deref().is_some_and(|folder| folder.starts_with("/var/snap/")),
        }
    }
}

#[cfg(test)]
impl Traits {
    /// Rootful Docker on the host.
    pub fn plain() -> Self {
        let architecture = "amd64".into();
        Self {
            shares_kernel: true,
            shares_host_name: true,
            architecture,
            users: UserMapping::Unchanged,
            has_selinux: false,
            is_snap: false,
        }
    }
}
