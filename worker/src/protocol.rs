//! What the supervisor and the worker say to each other.
//!
//! A stream begins with a [`Request`], and the worker answers with a [`Reply`]. A message is its length, in four
//! bytes, and then its postcard encoding.

use std::io;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The capabilities that a worker must be started with, as root. No job gets them.
pub const SETUP_CAPABILITIES: [&str; 6] = ["CHOWN", "DAC_OVERRIDE", "KILL", "SETGID", "SETPCAP", "SETUID"];

/// What it needs beside those for a [`NetworkLock`].
pub const LOCK_CAPABILITY: &str = "NET_ADMIN";

/// The user that the worker becomes, unless that is the job's.
pub const WORKER_UID: u32 = 65533;

/// With this argument and the path of a ticket, the worker dials the supervisor.
pub const DIAL: &str = "dial";

pub const MAX_FOLLOWED_FILES: usize = 10_000;

/// The most that a worker may send in one message.
pub(crate) const MAX_REPLY_BYTES: u32 = 128 << 10;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Comes first, and once. The reply is [`Ready`].
    Prepare(Setup),
    /// After the reply, the stream carries the process's stdin one way, and its [`Output`] the other.
    Spawn(Spawn),
    /// Writes or replaces one of the job's files.
    Write(File),
    /// The reply comes when a program connects to the port. The stream then carries that connection.
    Accept,
    /// Signals all the job's processes.
    Signal(Signal),
    Resize {
        columns: u16,
        rows: u16,
    },
    /// Kills the job's processes, and removes its files. The reply is a [`Cleanup`].
    EndJob,
    /// After the reply, the stream carries changes to a folder, and then `None`. That gets a second reply.
    Put(Destination),
    /// After the reply, the stream carries the changes to the followed folder, each as a reply of its own.
    Follow,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Destination {
    /// One of [`Setup::own_folders`].
    Own(String),
    Followed,
}

/// What a job cannot reach.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NetworkLock {
    /// All but the loopback.
    Everything,
    /// The other containers on its network, and all of IPv6.
    Neighbours,
}

pub type Reply<T> = Result<T, Refusal>;

/// An I/O error of the worker's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    is_not_found: bool,
    message: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
}

/// How a new sandbox is made ready for its jobs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    /// The user that jobs run as. `None` if the worker was started as that user, and so can set nothing up.
    pub user: Option<Identity>,
    /// Folders that become the user's, each after its parent. One that is missing is made.
    pub folders: Vec<String>,
    /// Files that become the user's.
    pub files: Vec<File>,
    /// Folders that are opened to all if they are root's, as a new volume is. Each comes with whether that is
    /// also done if it has content.
    pub volumes: Vec<(String, bool)>,
    /// An empty folder for the files of a job, which can read them and not change them.
    pub job_folder: String,
    /// Further folders that a job can read and not change. One that is missing is made.
    pub own_folders: Vec<String>,
    /// One of `folders`, whose changes the supervisor can follow.
    pub followed: Option<String>,
    pub network: Option<NetworkLock>,
    /// Those of [`SETUP_CAPABILITIES`] that jobs are to have all the same.
    pub granted: Vec<String>,
    /// The loopback address at which the gateway is offered, if it is.
    pub gateway: Option<std::net::Ipv4Addr>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ready {
    /// The gateway's port.
    pub port: Option<u16>,
    /// The uid that the user has outside the sandbox's user namespace.
    pub outer_uid: Option<u32>,
    pub limits: Limits,
}

/// The limits that the sandbox's cgroup really has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Option<u64>,
    pub pids: Option<u64>,
    pub can_swap: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub content: Bytes,
}

/// A process to start as the user.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spawn {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Laid over the worker's own variables, which are the image's.
    pub variables: Vec<(String, String)>,
    pub directory: Option<String>,
    /// Files of the job, which are written first.
    pub files: Vec<File>,
    /// Whether it gets a terminal, and no pipes.
    pub terminal: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The last message. The code is 128 plus the signal for a process that was killed.
    Exit(u8),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Signal {
    Interrupt,
    Terminate,
}

/// What the end of a job has found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cleanup {
    /// Some of the programs that were still running.
    pub leftovers: Vec<String>,
    /// Whether all the job's processes are known to be gone.
    pub is_complete: bool,
    pub counters: Counters,
}

/// The counters of the sandbox's cgroup, over its whole life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub peak_memory: Option<u64>,
    pub oom_kills: u64,
    pub refused_forks: u64,
    pub throttled_periods: u64,
}

/// Work on a folder that needs just the rights of a job. The worker's binary does it when it is spawned with the
/// chore's name and the folder. If it fails, it prints the error on stderr. On stdout it prints the uid that owns the
/// folder, or [`Chore::READ_ONLY`].
#[derive(Clone, Copy, PartialEq)]
pub enum Chore {
    /// Lists the folder.
    Read,
    /// Makes a file in it, which does not stay.
    Write,
    /// Lets all users read and change what the user owns in it.
    Share,
    /// Stores a program. It is given that file's path, and on stdin its length in eight bytes and its content.
    Install,
}

impl Chore {
    pub const READ_ONLY: &str = "read-only";

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Share => "share",
            Self::Install => "install",
        }
    }
}

pub async fn send(writer: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    writer.write_all(&frame).await
}

/// Reads one message of up to `limit` bytes, and nothing beyond it.
pub async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    limit: u32,
) -> io::Result<T> {
    let length = reader.read_u32().await?;
    if length > limit {
        return Err(io::Error::other(format!("a message of {length} bytes is too long")));
    }
    let mut message = vec![0; length as usize];
    reader.read_exact(&mut message).await?;
    postcard::from_bytes(&message).map_err(io::Error::other)
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self { is_not_found: error.kind() == io::ErrorKind::NotFound, message: error.to_string() }
    }
}

impl From<Refusal> for io::Error {
    fn from(Refusal { is_not_found, message }: Refusal) -> Self {
        let kind = if is_not_found { io::ErrorKind::NotFound } else { io::ErrorKind::InvalidInput };
        Self::new(kind, format!("{message:.500}"))
    }
}
