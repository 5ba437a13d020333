//! Lets tests break an actor or set the clock. Release builds do not contain this module.
//!
//! `DROVER_FAULTS` names a folder. A file `<kind>.<agent>` in it that holds `panic`, `error` or
//! `hang` strikes that actor once. A file `clock` holds the time, which then stands still.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;

use super::{Handled, Reporter, Task};

pub(super) const HANDLER_DEADLINE: Duration = Duration::from_secs(1);

pub(super) const CLOCK_POLL: Duration = Duration::from_millis(200);

static FOLDER: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os("DROVER_FAULTS").map(PathBuf::from));

pub(super) struct Injector {
    file: PathBuf,
    _nudges: Task,
}

pub(super) struct Fault(String);

pub(super) fn clock() -> Option<Timestamp> {
    fs::read_to_string(FOLDER.as_ref()?.join("clock")).ok()?.trim().parse().ok()
}

impl Injector {
    pub fn new(kind: &str, agent: &str, nudge: Reporter<()>) -> Option<Self> {
        let file = FOLDER.as_ref()?.join(format!("{kind}.{agent}"));
        let watched = file.clone();
        let nudges = Task::spawn(async move {
            let mut time = None;
            loop {
                if watched.exists() || clock() != time {
                    time = clock();
                    nudge.report(());
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        });
        Some(Self { file, _nudges: nudges })
    }

    pub fn take(&self) -> Option<Fault> {
        let fault = fs::read_to_string(&self.file).ok()?;
        fs::remove_file(&self.file).ok().map(|()| Fault(fault))
    }
}

impl Fault {
    pub async fn strike(self) -> Handled {
        match self.0.trim() {
            "panic" => panic!("injected panic"),
            "hang" => std::future::pending().await,
            _ => Err("injected error".into()),
        }
    }
}
