//! The user's terminal: lent to a program in a container, or asked a question.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use drover_actors::Shell;
use futures_util::StreamExt;
use rustix::termios::{OptionalActions, QueueSelector, Termios, tcflush, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::signals::{INTERRUPTED, Signals};

/// Hands every key to the container, and restores the terminal on drop.
struct RawMode(Termios);

/// Lines that the user types.
pub struct Keyboard(mpsc::UnboundedReceiver<String>);

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// Fails unless the user agrees. `flag` is how to do so where nobody can be asked.
pub async fn confirm(question: &str, flag: &str, json: bool) -> Result<()> {
    if json || !is_interactive() {
        bail!(
            "nothing was changed, as drover asks only when its input and output are a terminal; {flag} goes ahead"
        );
    }
    write!(io::stderr(), "{question}? [y/N] ")?;
    let answer =
        tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?.transpose()?.unwrap_or_default();
    ensure!(is_yes(&answer), "nothing was changed");
    Ok(())
}

pub fn is_yes(answer: &str) -> bool {
    ["y", "yes"].contains(&&*answer.trim().to_lowercase())
}

/// The value for TERM, if there is a terminal.
pub fn name() -> Option<String> {
    is_interactive().then(|| std::env::var("TERM").unwrap_or_else(|_| "xterm".into()))
}

/// Joins stdin and stdout to the shell, and exits as it does.
pub async fn attach(mut shell: Shell) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let mut resized = signal(SignalKind::window_change())?;
    let raw = if is_interactive() { Some(RawMode::enter()?) } else { None };
    if let Some(mut input) = shell.input.take() {
        tokio::spawn(async move {
            tokio::io::copy(&mut tokio::io::stdin(), &mut input).await.map(drop).and(input.shutdown().await)
        });
    }
    resize(&mut shell).await;
    loop {
        tokio::select! {
            bytes = shell.output.next() => match bytes {
                Some(bytes) if io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()).is_ok() => {}
                _ => break,
            },
            _ = resized.recv() => resize(&mut shell).await,
            _ = signals.next() => break,
        }
    }
    drop(raw);
    Ok(shell.close().await.and_then(|code| u8::try_from(code).ok()).unwrap_or(INTERRUPTED).into())
}

async fn resize(shell: &mut Shell) {
    if let Ok(size) = tcgetwinsize(io::stdout()) {
        shell.resize(size.ws_col, size.ws_row).await;
    }
}

impl Keyboard {
    /// Starts to read lines, or returns `None` unless drover is in the foreground of a terminal. In the
    /// background, a read would stop it.
    pub fn open() -> Option<Self> {
        let in_front =
            rustix::termios::tcgetpgrp(io::stdin()).map_or(true, |group| group == rustix::process::getpgrp());
        if !(io::stdin().is_terminal() && io::stderr().is_terminal() && in_front) {
            return None;
        }
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        let (sender, lines) = mpsc::unbounded_channel();
        // Ctrl-D is an empty answer. A terminal that has gone gives nothing but those.
        std::thread::spawn(move || {
            let mut line = String::new();
            while io::stdin().read_line(&mut line).is_ok()
                && io::stdin().is_terminal()
                && sender.send(std::mem::take(&mut line)).is_ok()
            {}
        });
        Some(Self(lines))
    }

    /// Prints a question, and discards what was typed before it.
    pub fn ask(&mut self, question: &str) {
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        while self.0.try_recv().is_ok() {}
        let _ = write!(anstream::stderr(), "{question}");
    }

    pub fn answer(&mut self) -> Option<String> {
        self.0.try_recv().ok()
    }
}

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
