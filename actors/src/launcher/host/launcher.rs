//! Runs a job's process on the host, under a tether.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_config::{Credential, SecretKind};
use jiff::tz::TimeZone;
use tokio::sync::broadcast;

use super::backend::HostBackend;
use super::clone_folder::CloneFolder;
use super::version;
use crate::job::{ExitReason, Failure};
use crate::launcher::api::{ApiRoute, BASE_URL, DEFAULT_API};
use crate::launcher::backend::Backend;
use crate::launcher::command::{Command, JobFile, Program};
use crate::launcher::context::LaunchContext;
use crate::launcher::interface::Launcher;
use crate::launcher::locate::find_claude;
use crate::launcher::scratch::Scratch;
use crate::launcher::transcripts::Transcripts;
use crate::launcher::zone;
use crate::process::{Leftovers, Process, Signal, Tethered, inherit};

pub(crate) struct HostLauncher {
    /// The job's files. These two come before `context`, so that they are removed before the job can end.
    scratch: Scratch,
    clone: Option<CloneFolder>,
    context: Arc<LaunchContext>,
    claude: PathBuf,
    workspace: PathBuf,
    workspace_inode: Option<u64>,
    /// The value for TZ, if the fleet's zone is not the one that a process would have anyway.
    zone: Option<String>,
    signals: broadcast::Sender<Signal>,
}

impl HostLauncher {
    pub async fn new(context: Arc<LaunchContext>) -> Result<Self, Failure> {
        let claude = find_claude(&context.fleet.environment).map_err(|why| ExitReason::Error.because(why))?;
        let clone = context.workspace.repo().map(|_| CloneFolder::create(&context)).transpose();
        let clone = clone.map_err(|error| {
            ExitReason::Setup.because(format!("cannot make a folder for the clone: {error}"))
        })?;
        let workspace = match &clone {
            Some(clone) => clone.path().to_owned(),
            None => context.workspace.real_path()?,
        };
        version::check(&claude, &context.fleet, &context.state, &workspace).await?;
        let has_own_zone = context.fleet.environment.get("TZ").is_none()
            && context.fleet.settings.timezone.0 != TimeZone::system();
        Ok(Self {
            zone: zone::of_jobs(&context.fleet).filter(|_| has_own_zone),
            claude,
            clone,
            workspace,
            workspace_inode: context.workspace.path().metadata().ok().map(|folder| folder.ino()),
            scratch: Scratch::create(&context)?,
            signals: broadcast::Sender::new(8),
            context,
        })
    }

    /// The command as a process for a person, on this process's own terminal.
    pub fn attended(&self, command: Command) -> Result<std::process::Command, Failure> {
        let mut process = std::process::Command::new(self.path_of(&command.program));
        inherit(&mut process, &self.context.fleet, &self.workspace);
        process.envs(self.zone.iter().map(|zone| ("TZ", zone)));
        add_command(&mut process, command.write_files(|file| self.write(file))?);
        Ok(process)
    }

    fn write(&self, file: &JobFile) -> Result<String, Failure> {
        self.locate(&self.scratch.write(file)?)
    }

    fn path_of(&self, program: &Program) -> PathBuf {
        match program {
            Program::Claude(_) => self.claude.clone(),
            Program::Other(name) => name.into(),
            Program::Offline(name) => name.into(),
        }
    }
}

#[async_trait]
impl Launcher for HostLauncher {
    fn backend(&self) -> &'static dyn Backend {
        &HostBackend
    }

    fn runs_as_root(&self) -> bool {
        rustix::process::geteuid().is_root()
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.context.fleet.environment.get(name).or(self.zone.as_deref().filter(|_| name == "TZ"))
    }

    fn api(&self) -> ApiRoute {
        ApiRoute::direct(self.variable(BASE_URL).unwrap_or(DEFAULT_API))
    }

    fn workspace(&self) -> Option<&Path> {
        self.context.workspace.shared_folder().or(Some(&self.workspace))
    }

    fn locate(&self, path: &Path) -> Result<String, Failure> {
        Ok(path.to_string_lossy().into_owned())
    }

    async fn replace_file(&self, file: &JobFile) -> Result<(), Failure> {
        self.write(file).map(drop)
    }

    fn transcripts(&self) -> Transcripts {
        let home = || std::env::home_dir().unwrap_or_default().join(".claude");
        let config = self.context.fleet.environment.claude_folder().unwrap_or_else(home);
        Transcripts::InSubfolders(self.workspace.join(config).join("projects"))
    }

    async fn spawn(&self, command: Command) -> Result<Process, Failure> {
        let program = self.path_of(&command.program);
        let mut tethered = Tethered::new(&self.context.fleet, &program, &self.workspace);
        tethered.0.envs(self.zone.iter().map(|zone| ("TZ", zone)));
        add_command(tethered.0.as_std_mut(), command.write_files(|file| self.write(file))?);
        let guard = &self.context.job.guard;
        tethered.spawn(guard.id().as_str(), self.signals.subscribe(), guard.clone()).map_err(|error| {
            ExitReason::Error.because(format!("cannot start {}: {error}", program.display()))
        })
    }

    async fn is_current(&self) -> bool {
        self.context.workspace.path().metadata().ok().map(|folder| folder.ino()) == self.workspace_inode
    }

    async fn signal(&self, signal: Signal) {
        let _ = self.signals.send(signal);
    }

    /// A tether ends what its command leaves, so only a command that was given up can still be running.
    async fn end_processes(&self) -> Option<Leftovers> {
        let _ = self.signals.send(Signal::Kill);
        self.signals.closed().await;
        None
    }

    async fn release(&self, _: ExitReason) -> Option<Failure> {
        if let Some(clone) = &self.clone {
            self.end_processes().await;
            clone.remove().await;
        }
        None
    }
}

fn add_command(process: &mut std::process::Command, command: Command<String>) {
    process.args(command.args).envs(command.variables);
    let Program::Claude(credential) = &command.program else { return };
    process.envs(match credential {
        Credential::Secret(kind, value) => Some((kind.variable(), value.as_str())),
        Credential::Provider(provider) => Some((provider.switch, "1")),
        Credential::Login(login) if login.kind() == SecretKind::ApiKey => {
            Some((SecretKind::ApiKey.variable(), login.access_token.as_str()))
        }
        // `claude` reads its login file itself, and so can refresh it.
        Credential::Login(_) | Credential::NoneFound => None,
    });
}
