//! The user that jobs run as, in the container and on the host.

use std::os::unix::fs::MetadataExt;

use drover_config::{Agent, User};
use rustix::process::{getegid, geteuid};

use super::traits::UserMapping;
use crate::workspace::Workspace;

const ROOT: User = User { uid: 0, gid: 0 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct JobUser {
    pub inside: User,
    /// Who owns the user's files on the host. `None` for a subordinate id, which only the engine knows.
    pub on_host: Option<User>,
    /// Podman is to map the supervisor's id to itself.
    pub keeps_id: bool,
}

impl JobUser {
    pub fn new(agent: &Agent, workspace: &Workspace, mapping: UserMapping) -> Self {
        let mode = agent.docker.host_config.get("UsernsMode").and_then(|mode| mode.as_str());
        Self::decide(mapping, mode, agent.docker.user, unmapped(agent, workspace), supervisor())
    }

    /// Whether it is root only in name: on the host it is an ordinary user.
    pub fn is_mapped_root(&self) -> bool {
        self.inside.uid == 0 && self.on_host.is_some_and(|user| user.uid != 0)
    }

    /// Whether drover cannot read the files that it keeps to itself.
    pub fn is_foreign(&self) -> bool {
        let own = supervisor().uid;
        own != 0 && self.on_host.is_none_or(|user| user.uid != own)
    }

    /// `mode` is a `UsernsMode` that the config sets, and `unmapped` the user for an engine that changes no id.
    fn decide(
        mapping: UserMapping,
        mode: Option<&str>,
        configured: Option<User>,
        unmapped: User,
        supervisor: User,
    ) -> Self {
        use UserMapping::*;
        let user = |inside, on_host, keeps_id| Self { inside, on_host, keeps_id };
        let is = |uid| configured.is_none_or(|user| user.uid == uid);
        match (mapping, mode) {
            (Unchanged, _) | (Remapped, Some("host")) => user(unmapped, Some(unmapped), false),
            (RootlessPodman, None | Some("keep-id")) if is(supervisor.uid) => {
                user(configured.unwrap_or(supervisor), Some(supervisor), true)
            }
            // No other user could write to the supervisor's folders.
            (RootlessDocker | RootlessPodman, None | Some("host")) if is(0) => {
                user(configured.unwrap_or(ROOT), Some(supervisor), false)
            }
            _ => user(unmapped, None, false),
        }
    }
}

/// The user on an engine that changes no id. It is root only if the config says so.
pub(super) fn unmapped(agent: &Agent, workspace: &Workspace) -> User {
    let owner = workspace
        .shared_folder()
        .and_then(|folder| folder.metadata().ok())
        .map(|folder| User { uid: folder.uid(), gid: folder.gid() });
    let default = [Some(supervisor()), owner].into_iter().flatten().find(|user| user.uid != 0);
    agent.docker.user.or(default).unwrap_or(User::UNPRIVILEGED)
}

fn supervisor() -> User {
    User { uid: geteuid().as_raw(), gid: getegid().as_raw() }
}

#[cfg(test)]
mod tests {
    use super::UserMapping::*;
    use super::*;

    #[test]
    fn the_default_user_is_the_supervisor_on_the_host_wherever_it_can_be() {
        let user = |uid| User { uid, gid: uid };
        for (mapping, mode, configured, expected) in [
            (Unchanged, None, None, (1000, Some(1000), false)),
            (Unchanged, None, Some(7), (7, Some(7), false)),
            (RootlessDocker, None, None, (0, Some(1000), false)),
            (RootlessDocker, None, Some(0), (0, Some(1000), false)),
            (RootlessDocker, None, Some(1000), (1000, None, false)),
            (RootlessPodman, None, None, (1000, Some(1000), true)),
            (RootlessPodman, Some("keep-id"), Some(1000), (1000, Some(1000), true)),
            (RootlessPodman, None, Some(0), (0, Some(1000), false)),
            (RootlessPodman, None, Some(7), (7, None, false)),
            (RootlessPodman, Some("auto"), None, (1000, None, false)),
            (Remapped, None, None, (1000, None, false)),
            (Remapped, Some("host"), None, (1000, Some(1000), false)),
        ] {
            let unmapped = user(configured.unwrap_or(1000));
            let found = JobUser::decide(mapping, mode, configured.map(user), unmapped, user(1000));
            let found = (found.inside.uid, found.on_host.map(|user| user.uid), found.keeps_id);
            assert_eq!(found, expected, "{mapping:?} {mode:?} {configured:?}");
        }
    }
}
