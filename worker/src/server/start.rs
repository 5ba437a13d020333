//! The worker's entry point.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::pin::pin;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use rustix::io::ioctl_fionbio;
use tokio::io::{AsyncRead, AsyncWrite, join};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use super::chores;
use super::requests::Worker;
use crate::channel;
use crate::link::dial::dial;
use crate::protocol::DIAL;

/// How long the worker tries to tell a supervisor on another machine that it has ended.
const FAREWELL: Duration = Duration::from_secs(2);

/// With no arguments, serves the channel on stdin and stdout. With two, dials the supervisor or does a
/// [`Chore`](crate::Chore).
pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let ran = match &arguments[..] {
        [] => block_on(serve_stdio()),
        [command, ticket] if command == DIAL => block_on(serve_link(ticket.as_ref())),
        [chore, folder] => chores::run(chore, folder.as_ref()),
        _ => Err(io::Error::other("only drover starts this program")),
    };
    ran.map_or_else(
        |error| {
            let _ = writeln!(io::stderr(), "{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn block_on(work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    LocalSet::new().block_on(&tokio::runtime::Builder::new_current_thread().enable_all().build()?, work)
}

async fn serve_link(ticket: &Path) -> io::Result<()> {
    let (mut stream, traffic) = dial(&std::fs::read(ticket)?)?;
    let (worker, mut traffic) = (Rc::default(), pin!(traffic));
    tokio::select! {
        biased;
        ended = &mut traffic => return ended,
        _ = serve(&worker, &mut stream) => {}
    }
    // The supervisor takes the end of the stream to mean that nothing of the job runs.
    worker.processes.kill_all().await;
    drop(stream);
    tokio::time::timeout(FAREWELL, traffic).await.unwrap_or(Ok(()))
}

async fn serve_stdio() -> io::Result<()> {
    // An engine gives pipes or sockets, and these types serve both.
    let (stdin, stdout) =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    ioctl_fionbio(&stdin, true).and(ioctl_fionbio(&stdout, true))?;
    let connection =
        join(Receiver::from_owned_fd_unchecked(stdin)?, Sender::from_owned_fd_unchecked(stdout)?);
    serve(&Rc::default(), connection).await
}

async fn serve(worker: &Rc<Worker>, connection: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    // The first process of a pid namespace gets no signal that it does not handle.
    let (mut terminate, mut child_changed) = (signal(SignalKind::terminate())?, signal(SignalKind::child())?);
    let reap = async {
        while child_changed.recv().await.is_some() {
            worker.processes.reap();
        }
    };
    let answer = |reader, writer| drop(spawn_local(worker.clone().answer(reader, writer)));
    tokio::select! {
        ended = channel::listen(connection, answer) => ended.map_err(io::Error::other),
        _ = terminate.recv() => Ok(()),
        () = reap => Ok(()),
    }
}
