//! Runs one of the user's commands, `setup` or `verify`, where the job runs.

use drover_config::Timeout;
use futures_util::FutureExt;

use crate::job::{ExitReason, Failure};
use crate::launcher::{Argument, Command, JobFile, LaunchContext, Launcher, Program};
use crate::process::{JOB_ID, Process};
use crate::support::awake;
use crate::support::text::last_bytes;

/// The most that is kept of what a command prints, from its end.
const MAX_OUTPUT_BYTES: usize = 16 << 10;

pub(super) struct Ran {
    /// How it failed, in words that follow its name. `None` if it succeeded.
    pub failure: Option<String>,
    /// The end of its stdout and stderr, redacted.
    pub output: String,
}

/// Runs `text` under bash, and then ends whatever it has left running. It gets no credential.
pub(super) async fn run(
    context: &LaunchContext,
    launcher: &dyn Launcher,
    name: &'static str,
    text: &str,
    timeout: Timeout,
) -> Result<Ran, Failure> {
    // Several lines are a list of steps, and a later one must not hide that an earlier one failed.
    let options = if text.trim().contains('\n') { "-e" } else { "+e" };
    let file = Argument::File { prefix: String::new(), file: JobFile { name, content: text.into() } };
    let command = Command {
        program: Program::Other("bash".into()),
        args: vec![
            "-c".into(),
            format!(r#"exec bash {options} -o pipefail -c "$(<"$0")" {name} >&2"#).into(),
            file,
        ],
        variables: vec![(JOB_ID, context.job.id().as_str().into())],
    };
    let Process { stdin, stdout, exit } = launcher.spawn(command).await?;
    drop((stdin, stdout));
    let mut exit = exit.fuse();
    let in_time = match timeout.0 {
        Some(limit) => awake::timeout(limit.0, &mut exit).await,
        None => Some((&mut exit).await),
    };
    launcher.end_processes().await;
    let (failure, exit) = match in_time {
        None => (Some(format!("was still running after {timeout}")), exit.await),
        Some(exit) => match exit.code {
            Some(0) => (None, exit),
            Some(code) => (Some(format!("exited with {code}")), exit),
            None => return Err(ExitReason::Error.because(format!("`{name}` was lost"))),
        },
    };
    Ok(Ran { failure, output: exit.stderr.end(&context.job.log.secrets, MAX_OUTPUT_BYTES) })
}

impl Ran {
    /// The last of its output, to end a message with.
    pub fn excerpt(&self) -> String {
        let end = last_bytes(&self.output, 2000);
        if end.is_empty() { String::new() } else { format!(":\n{end}") }
    }
}
