//! A process inside a container.

use std::pin::Pin;
use std::time::Duration;

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;

use crate::job::{ExitReason, Failure};
use crate::process::{Exit, Process, Tail};
use crate::support::awake;

/// How far output is read ahead of the pump. The engine can lose output when its reader stalls.
const READ_AHEAD_BYTES: usize = 8 << 20;

type Input = Pin<Box<dyn AsyncWrite + Send>>;
type Frames = BoxStream<'static, Result<LogOutput, bollard::errors::Error>>;

/// Starts an exec, and returns its id, its input and its output.
pub(super) async fn attach(
    api: &Docker,
    container: &str,
    config: ExecConfig,
) -> Result<(String, Input, Frames), Failure> {
    let (attached, tty) = (Some(true), config.tty == Some(true));
    let config =
        ExecConfig { attach_stdin: attached, attach_stdout: attached, attach_stderr: attached, ..config };
    let failed = |error| {
        ExitReason::Error.because(format!("Docker could not start a process in the container: {error}"))
    };
    let id = api.create_exec(container, config).await.map_err(failed)?.id;
    match api.start_exec(&id, Some(StartExecOptions { tty, ..Default::default() })).await.map_err(failed)? {
        StartExecResults::Attached { output, input } => Ok((id, input, output)),
        StartExecResults::Detached => {
            Err(ExitReason::Sandbox.because("Docker did not attach to the process"))
        }
    }
}

pub(super) async fn spawn(api: &Docker, container: &str, config: ExecConfig) -> Result<Process, Failure> {
    let (id, input, mut output) = attach(api, container, config).await?;
    let (mut sink, stdout) = tokio::io::duplex(READ_AHEAD_BYTES);
    let api = api.clone();
    let reader = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut stderr = Tail::default();
        while let Some(Ok(frame)) = output.next().await {
            match frame {
                LogOutput::StdErr { message } => stderr.push(&message),
                other => drop(sink.write_all(other.as_ref()).await),
            }
        }
        Exit { code: exit_code(&api, &id).await, stderr, leftovers: None }
    }));
    Ok(Process {
        stdin: input,
        stdout: Box::pin(stdout),
        exit: reader.map(Result::unwrap_or_default).boxed(),
    })
}

pub(super) fn bash(script: &str, arguments: Vec<String>) -> Option<Vec<String>> {
    Some(["bash", "-c", script, "drover"].map(String::from).into_iter().chain(arguments).collect())
}

/// Runs a short script, and returns what it prints if it succeeds.
pub(super) async fn script(
    api: &Docker,
    container: &str,
    user: String,
    script: &str,
    arguments: Vec<String>,
) -> Option<String> {
    let run = async {
        let config = ExecConfig { cmd: bash(script, arguments), user: Some(user), ..Default::default() };
        let (mut process, mut text) = (spawn(api, container, config).await.ok()?, String::new());
        (&mut process.stdout).take(64 << 10).read_to_string(&mut text).await.ok()?;
        (process.exit.await.code == Some(0)).then_some(text)
    };
    awake::timeout(Duration::from_secs(20), run).await?
}

/// Waits for an exec's exit code, which can lag behind the end of its stream.
pub(super) async fn exit_code(api: &Docker, exec: &str) -> Option<i64> {
    for _ in 0..50 {
        let state = api.inspect_exec(exec).await.ok()?;
        if state.running != Some(true) {
            return state.exit_code;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    None
}
