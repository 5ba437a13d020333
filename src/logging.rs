//! The supervisor's own log, on stderr. A thread writes it, so that a reader who is slow or gone holds
//! up nothing else.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use tracing_subscriber::EnvFilter;

use crate::output::plain;

/// The most lines that wait to be written. Further ones are dropped, and counted.
const MAX_WAITING_LINES: usize = 4096;

const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<SyncSender<String>> = OnceLock::new();
static UNWRITTEN: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Starts the log at `level`, unless `DROVER_LOG` overrides it. Other crates stay quiet unless it names them:
/// at their lower levels they print whole requests, credentials included.
pub fn start(format: Format, level: &str) {
    QUEUE.get_or_init(|| {
        let (queue, lines) = mpsc::sync_channel(MAX_WAITING_LINES);
        std::thread::spawn(|| write_lines(lines));
        queue
    });
    let wanted = std::env::var("DROVER_LOG").unwrap_or_else(|_| level.to_owned());
    let filter = EnvFilter::new(if wanted.contains('=') { wanted } else { format!("drover={wanted}") });
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    let log = log.with_ansi(false).with_writer(|| Queue);
    let _ = match format {
        Format::Text => log.try_init(),
        Format::Json => {
            log.json().flatten_event(true).with_current_span(false).with_span_list(false).try_init()
        }
    };
}

/// Waits a moment for the lines that are still to be written.
pub fn flush() {
    let start = Instant::now();
    while UNWRITTEN.load(Ordering::SeqCst) > 0 && start.elapsed() < FLUSH_DEADLINE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn write_lines(lines: Receiver<String>) {
    for line in lines {
        // Log lines quote agents, whose text must not reach the terminal as commands.
        let _ = io::stderr().write_all(plain(&line).as_bytes());
        if UNWRITTEN.load(Ordering::SeqCst) < MAX_WAITING_LINES / 2
            && let dropped @ 1.. = DROPPED.swap(0, Ordering::SeqCst)
        {
            tracing::error!("{dropped} log lines were dropped, as stderr was not being read");
        }
        UNWRITTEN.fetch_sub(1, Ordering::SeqCst);
    }
}

/// A writer that queues each write as one whole line.
struct Queue;

impl Write for Queue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        UNWRITTEN.fetch_add(1, Ordering::SeqCst);
        if QUEUE.get().is_none_or(|queue| queue.try_send(String::from_utf8_lossy(bytes).into()).is_err()) {
            UNWRITTEN.fetch_sub(1, Ordering::SeqCst);
            DROPPED.fetch_add(1, Ordering::SeqCst);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
