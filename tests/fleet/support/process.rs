//! A `drover` process that a test has started.

use std::fs;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn kill(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

impl Running {
    pub fn new(command: &mut Command) -> Self {
        Self::with(command, |command| command)
    }

    /// `redirect` can send stdout or stderr elsewhere.
    pub fn with(command: &mut Command, redirect: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = redirect(command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()))
            .spawn()
            .unwrap();
        Self { child, stdout, stderr }
    }

    /// The most memory that it has held, in MiB.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        kibibytes.unwrap().trim().parse::<u64>().unwrap() >> 10
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal);
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        let status = super::until("drover has exited", || self.child.try_wait().unwrap());
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

/// Dropping it is `kill -9`.
impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- drover's stderr:\n{}", self.stderr());
        }
    }
}

impl Output {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    /// Every line of stdout, which must all be JSON.
    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| line.parse().unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
    }

    #[track_caller]
    pub fn last(&self) -> Value {
        self.lines().pop().unwrap_or_else(|| panic!("{self:?}"))
    }

    /// The job that `trigger --json` ended with.
    #[track_caller]
    pub fn job(&self) -> Value {
        let mut last = self.last();
        let completed = last["job"]["status"] == "completed";
        assert_eq!(
            (&last["success"], self.code),
            (&completed.into(), Some(i32::from(!completed))),
            "{self:?}"
        );
        last["job"].take()
    }
}
