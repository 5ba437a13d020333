//! The signals that drover acts on.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The exit code of a command that was interrupted.
pub const INTERRUPTED: u8 = 130;

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

#[derive(PartialEq)]
pub enum Received {
    Stop,
    Hangup,
}

impl Signals {
    /// Starts to catch the signals, which then no longer end the process.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Exits with `code` at the next signal, for a command that only prints. It works even while that is
    /// stuck on a full pipe or a slow terminal.
    pub fn exit_on_signal(code: u8) -> io::Result<()> {
        let mut signals = Self::listen()?;
        tokio::spawn(async move {
            signals.next().await;
            std::process::exit(code.into())
        });
        Ok(())
    }

    /// Waits for a signal to stop. Hangups are ignored, so that a job outlasts its terminal.
    pub async fn next_stop(&mut self) {
        while self.next().await != Received::Stop {}
    }

    pub async fn next(&mut self) -> Received {
        tokio::select! {
            _ = self.interrupt.recv() => Received::Stop,
            _ = self.terminate.recv() => Received::Stop,
            _ = self.hangup.recv() => Received::Hangup,
        }
    }
}
