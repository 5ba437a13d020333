//! What crosses the socket: a [`Hello`] from the owner, one [`Envelope`] from the client, and one
//! `Result` back. Each is a line of JSON.

use std::io;
use std::path::PathBuf;

use drover_actors::{Answer, JobId, JobRequest, Mode, PauseScope, Refusal, RefusalCode, View};
use drover_config::Retention;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

/// The protocol's version, raised with every change that the other side would misread.
pub(super) const PROTOCOL: u32 = 4;
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

const MAX_LINE_BYTES: u64 = 256 << 20;

/// What the owner says first on each connection. The first three fields are the same in every protocol.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub version: String,
    pub pid: u32,
    pub mode: Option<Mode>,
    pub fleet_file: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Envelope<R> {
    pub protocol: u32,
    pub request: R,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Submit(Box<JobRequest>),
    WaitForRun(JobId),
    Cancel {
        job: JobId,
        force: bool,
    },
    CancelRun {
        run: JobId,
        force: bool,
    },
    Send {
        job: JobId,
        text: String,
    },
    SetPaused {
        scope: PauseScope,
        paused: bool,
    },
    Status(View),
    Approvals,
    Answer {
        id: String,
        answer: Answer,
    },
    Prune(Retention),
    Reload,
    /// Stops the owner. The connection stays open until it has exited. It is the same in every protocol.
    Stop {
        grace_seconds: u64,
    },
    /// Asks a one-off owner to start nothing more. Answered when its jobs have finished.
    Yield,
}

pub(super) struct Connection(BufReader<UnixStream>);

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        serde_json::from_slice(&line).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

pub(super) fn mismatch(owner: &Hello, client_protocol: u32) -> Refusal {
    let Hello { version, pid, protocol, .. } = owner;
    RefusalCode::VersionMismatch.because(format!(
        "the running drover (pid {pid}, version {version}) speaks protocol {protocol}, and this command speaks \
         {client_protocol}; restart it with `drover stop --wait` and `drover start`"
    ))
}
