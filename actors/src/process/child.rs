//! A started process and its exit, wherever it runs.

use std::io;
use std::pin::Pin;

use drover_config::Secrets;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_buf};

use crate::job::ExitReason;
use crate::support::text::last_bytes;

const STDERR_KEPT: usize = 64 << 10;

const COPY_BYTES: usize = 256 << 10;
const MAX_WORD_BYTES: usize = 8 << 10;

pub(crate) struct Process {
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    pub stdout: Pin<Box<dyn AsyncRead + Send>>,
    pub exit: BoxFuture<'static, Exit>,
}

#[derive(Debug, Default)]
pub(crate) struct Exit {
    /// 128 plus the signal for a process that was killed.
    pub code: Option<i64>,
    pub stderr: Tail,
    pub leftovers: Option<Leftovers>,
}

/// Processes that outlived the one that started them.
#[derive(Debug)]
pub(crate) enum Leftovers {
    /// They were ended. The text names their programs.
    Ended(String),
    /// It cannot be shown that there are none.
    Unknown,
}

/// The end of a stream.
#[derive(Debug, Default)]
pub(crate) struct Tail(Vec<u8>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signal {
    Interrupt,
    Terminate,
    Kill,
}

impl Process {
    /// Gives it `input`, and passes its stdout on until it has exited. `None` once that is over `limit` bytes.
    pub async fn exchange(
        self,
        input: impl AsyncRead + Unpin,
        output: &mut (impl AsyncWrite + Unpin),
        limit: u64,
    ) -> io::Result<Option<Exit>> {
        let Self { mut stdin, stdout, exit } = self;
        let write = async move {
            // A process need not read all of it.
            let _ = copy_buf(&mut BufReader::with_capacity(COPY_BYTES, input), &mut stdin).await;
            let _ = stdin.shutdown().await;
            drop(stdin);
            std::future::pending().await
        };
        let read = async {
            let mut stdout = BufReader::with_capacity(COPY_BYTES, stdout.take(limit.saturating_add(1)));
            Ok(if copy_buf(&mut stdout, output).await? > limit { None } else { Some(exit.await) })
        };
        tokio::select! {
            exit = read => exit,
            never = write => never,
        }
    }
}

impl Leftovers {
    /// A few of the names, each once.
    pub fn list(mut names: Vec<String>) -> String {
        names.sort_unstable();
        names.dedup();
        names.truncate(5);
        names.join(", ")
    }

    /// The warning for a job that ended for `reason`. One that failed or was stopped is expected to leave work
    /// unfinished.
    pub fn warning(&self, reason: ExitReason) -> Option<String> {
        match self {
            Self::Ended(names) => (reason == ExitReason::Success).then(|| {
                let names = if names.is_empty() { String::new() } else { format!(" ({names:.200})") };
                format!(
                    "a process that the job had started was still running at its end, and was stopped{names}"
                )
            }),
            Self::Unknown => {
                Some("drover lost track of the job's processes, so some may still be running".into())
            }
        }
    }
}

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        if let Some(excess @ 1..) = self.0.len().checked_sub(STDERR_KEPT) {
            // Not within a word, which could be a secret that redaction would then not know.
            let rest_of_word = self.0[excess - 1..]
                .iter()
                .take(MAX_WORD_BYTES)
                .take_while(|byte| !byte.is_ascii_whitespace());
            self.0.drain(..excess + rest_of_word.count());
        }
    }

    /// Removes the last `marker` with what follows it, and returns the latter.
    pub(super) fn split_off(&mut self, marker: &str) -> Option<String> {
        let end = self.0.split_off(memchr::memmem::rfind(&self.0, marker.as_bytes())?);
        Some(String::from_utf8_lossy(&end[marker.len()..]).into_owned())
    }

    /// Its last `bytes`. It is redacted first, so that the cut cannot leave the end of a secret.
    pub fn end(&self, secrets: &Secrets, bytes: usize) -> String {
        let text = secrets.redact(&self.text()).into_owned();
        last_bytes(&text, bytes).to_owned()
    }

    /// Its end as one line, for a message.
    pub fn last_lines(&self, secrets: &Secrets) -> String {
        self.end(secrets, 800).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).trim().to_owned()
    }
}
