//! Lets tests break an actor. Release builds do not contain this module.
//!
//! A file `<kind>.<agent>` in the faults folder that holds `panic`, `error` or `hang` breaks that actor once.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::mailbox::{Handled, Reporter};
use super::task::Task;
use crate::support::faults::{FOLDER, clock};

pub(super) const HANDLER_DEADLINE: Duration = Duration::from_secs(1);

pub(super) struct Injector {
    file: PathBuf,
    _nudges: Task,
}

pub(super) struct Fault(String);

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
    pub async fn trigger(self) -> Handled {
        match self.0.trim() {
            "panic" => panic!("injected panic"),
            "hang" => std::future::pending().await,
            _ => Err("injected error".into()),
        }
    }
}
