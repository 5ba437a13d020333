//! Runs processes through a sandbox's worker. Nothing here knows the engine.

use std::io;
use std::time::Duration;

use drover_worker::{Client, Output, Spawn};
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;

use crate::process::{Exit, Process, Tail};
use crate::support::awake;

const READ_AHEAD_BYTES: usize = 256 << 10;

/// The most that is kept of what a short command prints.
const MAX_CAPTURED_BYTES: u64 = 1 << 20;

/// How long a worker gets to answer, and a short command to exit.
const DEADLINE: Duration = Duration::from_secs(30);

/// What a short command did.
pub(super) struct Captured {
    pub is_success: bool,
    /// It was killed, as at a memory limit.
    pub was_killed: bool,
    pub stdout: String,
    pub stderr: String,
}

/// Starts a process. If the channel fails before that has exited, its exit has no code.
pub(super) async fn spawn(worker: &Client, spawn: Spawn) -> io::Result<Process> {
    let (stdin, mut process) = worker.spawn(spawn).await?;
    let (mut sink, stdout) = tokio::io::duplex(READ_AHEAD_BYTES);
    let reader = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut stderr = Tail::default();
        let code = loop {
            match process.next().await {
                Ok(Output::Stdout(bytes)) => drop(sink.write_all(&bytes).await),
                Ok(Output::Stderr(bytes)) => stderr.push(&bytes),
                Ok(Output::Exit(code)) => break Some(code.into()),
                Err(_) => break None,
            }
        };
        Exit { code, stderr, leftovers: None }
    }));
    let exit = reader.map(Result::unwrap_or_default).boxed();
    Ok(Process { stdin: Box::pin(stdin), stdout: Box::pin(stdout), exit })
}

/// Runs a short command, with no input.
pub(super) async fn run(worker: &Client, command: Spawn) -> io::Result<Captured> {
    in_time(capture(worker, command)).await
}

/// As [`run`], with no deadline.
pub(super) async fn capture(worker: &Client, command: Spawn) -> io::Result<Captured> {
    let (Process { stdin, stdout, exit }, mut bytes) = (spawn(worker, command).await?, Vec::new());
    drop(stdin);
    let length = stdout.take(MAX_CAPTURED_BYTES).read_to_end(&mut bytes).await?;
    let Exit { code, stderr, .. } = exit.await;
    let code = code.ok_or(io::ErrorKind::ConnectionAborted)?;
    Ok(Captured {
        is_success: code == 0 && (length as u64) < MAX_CAPTURED_BYTES,
        was_killed: code == 128 + 9,
        stdout: String::from_utf8_lossy(&bytes).into_owned(),
        stderr: stderr.text(),
    })
}

/// Sets the deadline on a call to a worker.
pub(super) async fn in_time<T>(call: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    in_time_after(Duration::ZERO, call).await
}

/// As [`in_time`], on a channel that can be broken for `longest_break`.
pub(super) async fn in_time_after<T>(
    longest_break: Duration,
    call: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    awake::timeout(DEADLINE + longest_break, call)
        .await
        .unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
}
