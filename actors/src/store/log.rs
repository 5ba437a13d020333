//! A job's log: one JSON object a line, only ever appended to.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drover_config::{Secrets, Size};

use super::page::LogPage;
use super::state_dir::StateDir;
use crate::job::{Entry, Event, ExitReason, Failure, Job, JobId, LogLine};
use crate::refusal::{Refusal, RefusalCode};
use crate::support::clock::now;
use crate::support::lines::{Line, Splitter};

const CHUNK_BYTES: usize = 64 << 10;

/// The writer of a job's log. It is the only way in, and redacts.
#[derive(Clone)]
pub(crate) struct JobLog {
    sink: Arc<Mutex<Sink>>,
    pub secrets: Arc<Secrets>,
}

#[derive(Clone)]
enum Sink {
    File(Arc<File>, StateDir),
    Buffered(Vec<u8>),
}

/// Follows a log from its start. A line that is torn, or not finished yet, is not returned.
pub struct LogReader {
    path: PathBuf,
    file: Option<File>,
    lines: Splitter,
}

impl JobLog {
    pub(super) fn open(state: &StateDir, job: &JobId, secrets: Secrets) -> io::Result<Self> {
        // Someone may have removed the folder, to free some space.
        let _ = fs::create_dir(state.logs());
        let mut file =
            OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(state.log(job))?;
        // A crash or a full disk can leave half a line, which must not swallow the next one.
        let mut last = [b'\n'];
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        if last != [b'\n'] {
            file.write_all(b"\n")?;
        }
        Ok(Self {
            sink: Arc::new(Mutex::new(Sink::File(Arc::new(file), state.clone()))),
            secrets: Arc::new(secrets),
        })
    }

    /// A log in memory, for a `claude` that has no job, or none yet.
    pub fn buffered(secrets: Secrets) -> Self {
        Self { sink: Arc::new(Mutex::new(Sink::Buffered(Vec::new()))), secrets: Arc::new(secrets) }
    }

    /// Sends what has been held, and all that follows, to a job's log.
    pub fn join(&self, job: &Self) {
        let (target, mut sink) = (job.sink().clone(), self.sink());
        if let Sink::Buffered(buffered) = std::mem::replace(&mut *sink, target) {
            let _ = sink.write(&buffered);
        }
    }

    /// Appends drover's own remarks, of which a job has few.
    pub fn append(&self, events: impl IntoIterator<Item = Event>) -> io::Result<()> {
        let bytes = self.encode(events)?;
        self.sink().write(&bytes)
    }

    /// Appends a running job's output, which must not go on unrecorded, nor take the log past `limit`.
    pub fn record(&self, events: Vec<impl Into<Entry>>, limit: Size) -> Result<(), Failure> {
        let write = |bytes: Vec<u8>| {
            let mut sink = self.sink();
            sink.check_room(bytes.len() as u64, limit).and_then(|()| sink.write(&bytes))
        };
        let written = if events.is_empty() { Ok(()) } else { self.encode(events).and_then(write) };
        written.map_err(|error| ExitReason::Error.because(format!("cannot write the job's log: {error}")))
    }

    fn encode(&self, events: impl IntoIterator<Item = impl Into<Entry>>) -> io::Result<Vec<u8>> {
        let (mut bytes, timestamp) = (Vec::new(), now());
        for Entry { mut event, mut parent_tool_use_id } in events.into_iter().map(Into::into) {
            event.redact(&self.secrets);
            parent_tool_use_id.iter_mut().for_each(|id| self.secrets.redact_in_place(id));
            serde_json::to_writer(&mut bytes, &LogLine { event, timestamp, parent_tool_use_id })?;
            bytes.push(b'\n');
        }
        Ok(bytes)
    }

    fn sink(&self) -> MutexGuard<'_, Sink> {
        self.sink.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink {
    fn check_room(&self, more: u64, limit: Size) -> io::Result<()> {
        let Self::File(file, state) = self else { return Ok(()) };
        match file.metadata()?.len() + more {
            size if size > limit.0 => Err(io::Error::other(format!(
                "it has reached the limit of {limit}; raise `limits.log_size` if so much output is to be expected"
            ))),
            size if size > CHUNK_BYTES as u64 && size > state.room_for(u64::MAX) => Err(io::Error::other(
                "it would fill too much of the disk; free some space, as `drover prune` does",
            )),
            _ => Ok(()),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::File(file, _) => (&**file).write_all(bytes),
            Self::Buffered(buffered) if buffered.len() + bytes.len() <= CHUNK_BYTES => {
                buffered.write_all(bytes)
            }
            Self::Buffered(_) => Ok(()),
        }
    }
}

impl Job {
    /// Fails if the job has been launched, and its log is gone. Blocks.
    pub fn check_log(&self) -> Result<(), Refusal> {
        if self.started_at.is_none() || self.output_file.try_exists().unwrap_or(true) {
            return Ok(());
        }
        Err(RefusalCode::LogNotFound.because(format!(
            "the log of {} is missing; {} was deleted, or the database was copied without it",
            self.id,
            self.output_file.display()
        )))
    }
}

impl LogReader {
    /// Reads the log of a job that need not exist yet.
    pub fn new(state: &StateDir, job: &JobId) -> Self {
        Self { path: state.log(job), file: None, lines: Splitter::new(usize::MAX) }
    }

    pub fn of(job: &Job) -> Self {
        Self { path: job.output_file.clone(), file: None, lines: Splitter::new(usize::MAX) }
    }

    /// Starts at the log's last `count` lines, without reading those before.
    pub fn of_last(job: &Job, count: usize) -> io::Result<Self> {
        let (mut start, mut left) = (u64::MAX, count.max(1));
        while start > 0 && left > 0 {
            let page = LogPage::last(job, 0..start, left)?;
            (start, left) = (page.start, left - page.lines.len());
        }
        let mut reader = Self::of(job);
        if start > 0 {
            reader.file.insert(File::open(&reader.path)?).seek(SeekFrom::Start(start))?;
        }
        Ok(reader)
    }

    /// Some of the lines that have not been read yet. Empty once the reader has caught up.
    pub fn read(&mut self) -> io::Result<Vec<LogLine>> {
        let file = match &mut self.file {
            Some(file) => file,
            None => match File::open(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
                opened => self.file.insert(opened?),
            },
        };
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let length = file.read(&mut chunk)?;
            let parse = |(Line::Whole(bytes) | Line::Cut(bytes)): Line| serde_json::from_slice(&bytes).ok();
            let lines: Vec<_> = self.lines.feed(&chunk[..length]).into_iter().filter_map(parse).collect();
            if length == 0 || !lines.is_empty() {
                return Ok(lines);
            }
        }
    }
}
