//! An exec that is started while a reused container is idle, and told what to run when the next job comes.
//! Starting an exec takes the engine longer than all else that drover adds to a job.

use bollard::models::ExecConfig;
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;

use super::exec;
use super::mounts::WORKSPACE;
use super::plan::ContainerPlan;
use crate::process::Process;

/// The shell that waits. It runs between jobs, so it reads no file that a job could have written: no start-up file,
/// and no bash but the image's.
const SHELL: [&str; 4] = ["/bin/bash", "--norc", "-pc", TAKE_COMMAND];

/// Says that it is up, and reads variables (`v`) and arguments (`a`), each ended by NUL, up to an empty entry.
const TAKE_COMMAND: &str = r#"echo
while IFS= read -r -d ''; do
    case $REPLY in v*) export "${REPLY:1}" ;; a*) set -- "$@" "${REPLY:1}" ;; *) exec "$@" ;; esac
done"#;

/// Beside those that begin with `BASH`, the variables which that script could not pass on.
const SHELLS_OWN: [&str; 5] = ["REPLY", "UID", "EUID", "PPID", "SHELLOPTS"];

/// A shell that waits for its command, and exits on drop.
pub(super) struct PrestartedExec(AbortOnDropHandle<Option<Process>>);

impl PrestartedExec {
    /// Starts the shell, unless a job could have replaced it.
    pub fn start(plan: &ContainerPlan, container: &str) -> Option<Self> {
        let docker = &plan.owner.agent.docker;
        if !docker.read_only || docker.privileged || !docker.host_config.is_empty() {
            return None;
        }
        let config = ExecConfig {
            cmd: Some(SHELL.map(Into::into).into()),
            user: Some(plan.user.to_string()),
            working_dir: Some(WORKSPACE.into()),
            ..Default::default()
        };
        let (api, container) = (plan.api.clone(), container.to_owned());
        Some(Self(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut shell = exec::spawn(&api, &container, config).await.ok()?;
            (shell.stdout.read_u8().await.ok()? == b'\n').then_some(shell)
        }))))
    }

    /// Makes the shell the process that `config` describes. With `None`, nothing of that has been run.
    pub async fn run(self, config: &ExecConfig) -> Option<Process> {
        let (command, mut shell) = (encode(config)?, self.0.await.ok()??);
        if (&mut shell.exit).now_or_never().is_some() {
            return None;
        }
        // A write that fails may have got through, so it is for the exit to say what happened.
        let _ = shell.stdin.write_all(command.as_bytes()).await.and(shell.stdin.flush().await);
        Some(shell)
    }
}

fn encode(config: &ExecConfig) -> Option<String> {
    let (variables, arguments) = (config.env.iter().flatten(), config.cmd.iter().flatten());
    let can_be_exported = |variable: &String| {
        let name = variable.split('=').next().unwrap_or_default();
        name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !name.starts_with("BASH")
            && !SHELLS_OWN.contains(&name)
    };
    let holds_nul = variables.clone().chain(arguments.clone()).any(|text| text.contains('\0'));
    (!holds_nul && variables.clone().all(can_be_exported)).then(|| {
        let entries =
            variables.map(|text| format!("v{text}\0")).chain(arguments.map(|text| format!("a{text}\0")));
        entries.collect::<String>() + "\0"
    })
}
