//! The owner's side of the socket. It only translates: every request becomes a call on the handle.

use std::io;
use std::time::Duration;

use drover_actors::{FleetHandle, Refusal, RefusalCode, StateDir};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokio::net::UnixListener;
use tokio_util::task::TaskTracker;

use super::lock::{self, Lock};
use super::protocol::{Connection, Envelope, Hello, PROTOCOL, Request, mismatch};

const SOCKET_CHECK: Duration = Duration::from_secs(5);
const REQUEST_DEADLINE: Duration = Duration::from_secs(60);

pub(super) async fn serve(
    mut listener: UnixListener,
    fleet: FleetHandle,
    hello: Hello,
    connections: TaskTracker,
) {
    loop {
        let Ok(accepted) = tokio::time::timeout(SOCKET_CHECK, listener.accept()).await else {
            listener = bind_again(&listener, fleet.state()).unwrap_or(listener);
            continue;
        };
        match accepted {
            Ok((stream, _)) => drop(connections.spawn(handle_connection(
                Connection::new(stream),
                fleet.clone(),
                hello.clone(),
            ))),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// A new listener if the socket's file has been removed, as by a clean-up of /tmp.
fn bind_again(listener: &UnixListener, state: &StateDir) -> Option<UnixListener> {
    let is_gone = !listener.local_addr().ok()?.as_pathname()?.exists();
    // A directory that was deleted and made again is another owner's.
    if !is_gone || Lock::holder(state) != Some(std::process::id()) {
        return None;
    }
    UnixListener::bind(lock::socket(state).ok()?).ok()
}

async fn handle_connection(mut connection: Connection, fleet: FleetHandle, hello: Hello) -> io::Result<()> {
    connection.send(&hello).await?;
    let envelope: Envelope<Value> = tokio::time::timeout(REQUEST_DEADLINE, connection.receive()).await??;
    let request = match envelope.protocol {
        PROTOCOL => serde_json::from_value(envelope.request)
            .map_err(|error| RefusalCode::Error.because(format!("bad request: {error}"))),
        other => Err(mismatch(&hello, other)),
    };
    let stops = matches!(request, Ok(Request::Stop { .. }));
    let answer = match request {
        Ok(request) => dispatch(request, &fleet).await,
        Err(refusal) => Err(refusal),
    };
    connection.send(&answer).await?;
    crate::memory::note_use();
    if stops {
        // Left for the kernel to close, which tells the client that this process is gone.
        std::mem::forget(connection);
    }
    Ok(())
}

async fn dispatch(request: Request, fleet: &FleetHandle) -> Result<Box<RawValue>, Refusal> {
    let answer = match request {
        Request::Submit(request) => to_raw_value(&fleet.submit(*request).await?),
        Request::WaitForRun(run) => to_raw_value(&fleet.wait_for_run(run).await?),
        Request::Cancel { job, force } => to_raw_value(&fleet.cancel(job, force).await?),
        Request::CancelRun { run, force } => to_raw_value(&fleet.cancel_run(run, force).await?),
        Request::Send { job, text } => to_raw_value(&fleet.send(job, text).await?),
        Request::SetPaused { scope, paused } => to_raw_value(&fleet.set_paused(scope, paused).await?),
        Request::Status(view) => to_raw_value(&fleet.view(view).await?),
        Request::Approvals => to_raw_value(&fleet.approvals().await?),
        Request::Answer { id, answer } => to_raw_value(&fleet.answer(id, answer).await?),
        Request::Prune(keep) => to_raw_value(&fleet.prune(keep).await?),
        Request::Reload => to_raw_value(&fleet.reload().await?),
        Request::Stop { grace_seconds } => {
            fleet.shut_down(Some(Duration::from_secs(grace_seconds)));
            to_raw_value(&())
        }
        Request::Yield => {
            fleet.shut_down(None);
            to_raw_value(&fleet.stopped().await?)
        }
    };
    answer.map_err(|error| RefusalCode::Error.because(error.to_string()))
}
