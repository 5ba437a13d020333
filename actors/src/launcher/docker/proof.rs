//! Proves from inside a container that its user can use the workspace and keep a session. Only there does it show
//! what the engine has made of owners and labels.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use drover_config::{Access, User};
use drover_worker::{Chore, Client, Spawn};

use super::mounts::WORKER;
use super::plan::ContainerPlan;
use super::traits::{Traits, UserMapping};
use super::user::JobUser;
use crate::job::{ExitReason, Failure};
use crate::launcher::container::paths::{SESSIONS, WORKSPACE};
use crate::launcher::worker;

pub(super) const CHECK_MODE: &str = "it is that user's, so check its mode, and that its disk is not full";

/// What is known when a folder cannot be used.
struct Denial<'a> {
    traits: &'a Traits,
    user: JobUser,
    /// The user's uid on the host, as the container's own map has it.
    outer_uid: Option<u32>,
    folder: &'a Path,
    is_read_only: bool,
    /// The uid that owns the folder, in the container and on the host.
    owner_inside: Option<u32>,
    owner_on_host: u32,
}

/// Why the folders cannot be used, if they cannot. An error means that the container does not answer.
pub(super) async fn obstacle(
    plan: &ContainerPlan,
    worker: &Client,
    outer_uid: Option<u32>,
) -> io::Result<Option<Failure>> {
    let access = plan.owner.agent.docker.workspace_mode;
    let chore = if access == Access::ReadWrite { Chore::Write } else { Chore::Read };
    let (workspace, sessions) =
        tokio::try_join!(run(worker, chore, WORKSPACE), run(worker, Chore::Write, SESSIONS))?;
    let (ran, folder, what) = if !workspace.is_success {
        let folder = plan.owner.workspace.real_path().unwrap_or_else(|_| plan.owner.workspace.path().into());
        let what = cannot_use(plan.user.inside, access, &folder);
        (workspace, folder, what)
    } else if !sessions.is_success {
        let (user, folder) = (plan.user.inside, plan.owner.sessions());
        let what = format!("the container's user ({user}) cannot write its sessions to {}", folder.display());
        (sessions, folder, what)
    } else {
        return Ok(None);
    };
    let denial = Denial {
        traits: &plan.engine.traits,
        user: plan.user,
        outer_uid,
        folder: &folder,
        is_read_only: ran.stdout.trim() == Chore::READ_ONLY,
        owner_inside: ran.stdout.trim().parse().ok(),
        owner_on_host: folder.metadata().map_or(0, |folder| folder.uid()),
    };
    Ok(Some(ExitReason::Sandbox.because(format!("{what} ({:.200}); {}", ran.stderr, denial.advice()))))
}

pub(super) async fn run(worker: &Client, chore: Chore, folder: &str) -> io::Result<worker::Captured> {
    worker::run(
        worker,
        Spawn { command: [WORKER, chore.name(), folder].map(Into::into).into(), ..Spawn::default() },
    )
    .await
}

pub(super) fn cannot_use(user: User, access: Access, workspace: &Path) -> String {
    let verb = if access == Access::ReadWrite { "write to" } else { "read" };
    format!("the container's user ({user}) cannot {verb} the workspace {}", workspace.display())
}

pub(super) fn change_owner(user: User, folder: &Path) -> String {
    format!("run `chown -R {user} {}`, or change `docker.user` or `docker.workspace_mode`", quoted(folder))
}

impl Denial<'_> {
    fn advice(&self) -> String {
        let (folder, owns_it) = (quoted(self.folder), self.owner_inside == Some(self.user.inside.uid));
        match (self.user.on_host, self.traits.users, self.owner_inside, self.outer_uid) {
            _ if self.is_read_only => {
                "have it mounted or shared as writable, or write `docker.workspace_mode: ro`".into()
            }
            (_, _, owner, _) if self.traits.has_selinux && (owns_it || owner.is_none()) => {
                format!(
                    "SELinux keeps containers out of it until you run `chcon -R -t container_file_t {folder}`"
                )
            }
            _ if owns_it => CHECK_MODE.into(),
            (None, UserMapping::Remapped, _, Some(uid)) => format!(
                "the engine makes that user uid {uid} on the host, so run \
                 `setfacl -R -m u:{uid}:rwX,d:u:{uid}:rwX,d:u:{}:rwX {folder}`, or do without the remapping by \
                 `docker.host_config: {{UsernsMode: host}}` in the fleet file",
                self.owner_on_host
            ),
            (None, ..) => {
                "remove `docker.user` and any `UsernsMode`, so that the rootless engine runs the job as you"
                    .into()
            }
            (_, UserMapping::Unchanged, Some(owner), _) if owner != self.owner_on_host => {
                format!("the engine shows it as the folder of uid {owner}, so write `docker.user: {owner}`")
            }
            (Some(user), ..) => change_owner(user, self.folder),
        }
    }
}

/// The path as one word for a shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: User = User { uid: 1000, gid: 1000 };

    /// The advice for a folder of uid 1000's.
    fn advice(traits: Traits, inside: u32, on_host: Option<User>, owner_inside: u32) -> String {
        let user = JobUser { inside: User { uid: inside, gid: inside }, on_host, keeps_id: false };
        let (outer_uid, owner_inside) = (Some(100_000 + inside), Some(owner_inside));
        let folder = Path::new("/my work");
        Denial {
            traits: &traits,
            user,
            outer_uid,
            folder,
            is_read_only: false,
            owner_inside,
            owner_on_host: 1000,
        }
        .advice()
    }

    #[test]
    fn the_advice_fits_the_engine() {
        let mapping = |users| Traits { users, ..Traits::plain() };
        let other = User { uid: 7, gid: 7 };
        for (advice, expected) in [
            (advice(Traits::plain(), 7, Some(other), 1000), "`chown -R 7:7 '/my work'`"),
            (advice(Traits::plain(), 1000, Some(ME), 1000), "check its mode"),
            (
                advice(Traits { shares_kernel: false, ..Traits::plain() }, 1000, Some(ME), 0),
                "`docker.user: 0`",
            ),
            (advice(Traits { has_selinux: true, ..Traits::plain() }, 1000, Some(ME), 1000), "`chcon -R"),
            (
                advice(mapping(UserMapping::Remapped), 1000, None, 65534),
                "-m u:101000:rwX,d:u:101000:rwX,d:u:1000:rwX",
            ),
            (advice(mapping(UserMapping::RootlessDocker), 1000, None, 0), "remove `docker.user`"),
            (advice(mapping(UserMapping::RootlessDocker), 0, Some(ME), 65534), "`chown -R 1000:1000"),
        ] {
            assert!(advice.contains(expected), "{advice}");
        }
    }
}
