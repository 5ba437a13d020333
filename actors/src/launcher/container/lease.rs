//! Runs a job's process in a leased container.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use drover_config::{Credential, DockerAuth, SecretKind};
use drover_worker::{Cleanup, Client, File, Spawn};
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use uuid::Uuid;

use super::gateway::GatewayPort;
use super::interface::{Container, Interior, Profile, Sandbox};
use super::owner::ContainerOwner;
use super::paths::{JOB_FILES, WORKSPACE};
use super::variables::Variables;
use crate::actor::Reporter;
use crate::gateway::{Broker, CredentialInjector, Notice, Pass, Proxy};
use crate::job::{ExitReason, Failure, JobId};
use crate::launcher::api::{ApiRoute, BASE_URL};
use crate::launcher::backend::Backend;
use crate::launcher::command::{Command, JobFile, Program};
use crate::launcher::context::LaunchContext;
use crate::launcher::guard::JobEvent;
use crate::launcher::interface::Launcher;
use crate::launcher::transcripts::Transcripts;
use crate::launcher::{credential, worker};
use crate::process::{Leftovers, Process, Signal};

const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";

/// With CLAUDE_CONFIG_DIR set, `claude` would not find a state file that an image or a volume has in the usual place.
const ADOPT_STATE_FILE: &str = r#"[[ ! -f ~/.claude.json || -e ~/.claude/.claude.json ]] ||
    printf %s "$(<~/.claude.json)" > ~/.claude/.claude.json"#;

pub(crate) enum LeaseEvent {
    /// The job has ended. The reply comes once nothing of it runs in the container any more.
    Release { reason: ExitReason, reply: oneshot::Sender<Option<Failure>> },
    /// The lease of this job was dropped. Unless it was released first, nobody knows what runs in the container.
    Dropped(JobId),
}

/// The use of a running container for one job. Dropping it has the container removed.
pub(crate) struct Lease {
    /// Revokes the job's pass on drop. This comes before `context`, so that it does so before the job can end.
    pass: Mutex<Option<DropGuard>>,
    container_actor: Reporter<LeaseEvent>,
    context: Arc<LaunchContext>,
    sandbox: Arc<dyn Sandbox>,
    profile: Profile,
    worker: Client,
    gateway: Option<GatewayPort>,
    variables: Variables,
    placeholder: String,
    notices: Reporter<Notice>,
}

#[async_trait]
impl Launcher for Lease {
    fn backend(&self) -> &'static dyn Backend {
        self.sandbox.backend()
    }

    fn runs_as_root(&self) -> bool {
        self.profile.user.uid == 0
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name)
    }

    fn api(&self) -> ApiRoute {
        let access = &self.profile.access;
        ApiRoute {
            url: self.gateway.map_or_else(|| access.upstream.clone(), GatewayPort::url),
            upstream: self.gateway.is_some().then(|| access.upstream.clone()),
            placeholder: (access.auth == DockerAuth::Broker).then(|| self.placeholder.clone()),
            has_host_list: self.context.agent.docker.egress.is_some(),
        }
    }

    fn workspace(&self) -> Option<&Path> {
        self.context.workspace.shared_folder()
    }

    fn locate(&self, path: &Path) -> Result<String, Failure> {
        self.sandbox.locate(path)
    }

    async fn share_objects(&self, objects: &Path) -> Result<String, Failure> {
        self.sandbox.share_objects(objects).await
    }

    async fn bring_session(&self, session: Uuid) -> Result<(), Failure> {
        self.sandbox.bring_session(session).await
    }

    async fn metadata(&self) -> Option<String> {
        self.sandbox.metadata().await
    }

    async fn replace_file(&self, file: &JobFile) -> Result<(), Failure> {
        let file = self.file(file.name, file.content.clone().into());
        self.in_time(self.worker.write(file)).await.map_err(cannot("write a file"))
    }

    fn transcripts(&self) -> Transcripts {
        Transcripts::In(ContainerOwner::from(&*self.context).sessions())
    }

    async fn spawn(&self, command: Command) -> Result<Process, Failure> {
        let is_claude = matches!(command.program, Program::Claude(_));
        let spawned = worker::spawn(&self.worker, self.describe(command, ":")?).await;
        let process = spawned.map_err(cannot("start a process"))?;
        Ok(if is_claude {
            Process { exit: self.sandbox.with_sessions(process.exit), ..process }
        } else {
            process
        })
    }

    fn is_cut_off(&self) -> bool {
        self.sandbox.is_cut_off()
    }

    async fn can_answer(&self) -> bool {
        self.sandbox.can_answer().await
    }

    async fn is_current(&self) -> bool {
        self.sandbox.is_current(&self.context).await
    }

    async fn signal(&self, signal: Signal) {
        let signal = match signal {
            Signal::Interrupt => drover_worker::Signal::Interrupt,
            Signal::Terminate => drover_worker::Signal::Terminate,
            Signal::Kill => return self.sandbox.kill().await,
        };
        let _ = self.in_time(self.worker.signal(signal)).await;
    }

    async fn end_processes(&self) -> Option<Leftovers> {
        match self.in_time(self.worker.end_job()).await {
            Ok(Cleanup { is_complete: true, leftovers, .. }) => {
                (!leftovers.is_empty()).then(|| Leftovers::Ended(Leftovers::list(leftovers)))
            }
            _ => Some(Leftovers::Unknown),
        }
    }

    async fn release(&self, reason: ExitReason) -> Option<Failure> {
        self.set_pass(None);
        let (reply, cause) = oneshot::channel();
        self.container_actor.report(LeaseEvent::Release { reason, reply });
        cause.await.inspect_err(|_| self.context.job.guard.leave_to_supervisor()).ok()?
    }
}

impl Lease {
    pub(in crate::launcher) fn new(
        container_actor: Reporter<LeaseEvent>,
        context: Arc<LaunchContext>,
        container: &mut dyn Container,
    ) -> Self {
        let (Interior { profile, worker, gateway }, sandbox) = container.begin_job(&context);
        Self {
            pass: Mutex::default(),
            variables: Variables::new(&context, &profile),
            sandbox,
            profile,
            worker,
            gateway,
            placeholder: format!("drover-placeholder-{}", Uuid::new_v4().simple()),
            notices: context.job.notices(),
            container_actor,
            context,
        }
    }

    /// What the worker is to start for a command. For `claude`, the shell commands in `prelude` come first.
    ///
    /// Variables go through the channel and not with the container, where `docker inspect` would show them.
    pub(in crate::launcher) fn describe(&self, command: Command, prelude: &str) -> Result<Spawn, Failure> {
        let mut files = Vec::new();
        let mut add_file = |name: &str, content| files.push_mut(self.file(name, content)).path.clone();
        let Command { program, mut args, variables: own } =
            command.write_files(|file| Ok(add_file(file.name, file.content.clone().into())))?;
        let mut variables = self.variables.clone();
        if let Some((name, zone)) = self.variables.zone_file().filter(|_| !self.profile.has_time_zones) {
            add_file(&format!("zoneinfo/{name}"), zone);
            variables.set_default("TZDIR", &self.path_of("zoneinfo"));
        }
        let script = match program {
            Program::Claude(credential) => {
                self.profile.claude.as_ref().map_err(Failure::clone)?;
                variables.add_for_claude(&self.context, &self.profile, &credential);
                let handover = self.authenticate(&credential, &mut variables, add_file)?;
                format!(r#"{handover}; {ADOPT_STATE_FILE}; {prelude}; exec claude "$@""#)
            }
            Program::Other(name) => {
                self.open_gateway(None);
                args.insert(0, name);
                r#"exec "$@""#.into()
            }
            Program::Offline(name) => format!(r#"exec {name} "$@""#),
        };
        own.iter().for_each(|(name, value)| variables.set(name, value));
        let lent = self.profile.claude.as_ref().ok().and_then(Option::as_ref);
        let path = lent.map_or(":".into(), |folder| format!("PATH={folder}:$PATH"));
        let proxy = self.gateway.map_or(":".into(), |port| port.proxy_settings(&self.context.agent.docker));
        let bash = ["bash", "-c", &format!("{path}; {proxy}; {script}"), "drover"].map(String::from);
        Ok(Spawn {
            command: bash.into_iter().chain(args).collect(),
            variables: variables.into_list(),
            directory: Some(WORKSPACE.into()),
            files,
            terminal: false,
        })
    }

    /// Gives `claude` its way to the API, and its credential or a placeholder. Returns the shell commands that this
    /// needs. `add_file` takes a name and a content, and returns the path.
    fn authenticate(
        &self,
        credential: &Credential,
        variables: &mut Variables,
        mut add_file: impl FnMut(&str, Vec<u8>) -> String,
    ) -> Result<String, Failure> {
        let (docker, auth) = (&self.context.agent.docker, self.profile.access.auth);
        if matches!(credential, Credential::NoneFound) && docker.env.is_empty() {
            return Err(credential::rejected(credential, "none was found to pass into the container"));
        }
        variables.set(BASE_URL, &self.api().url);
        let (mut script, mut injector) = (":".to_owned(), None);
        // These often hold a second secret, which is meant for the host's API and no other.
        let mut headers =
            self.context.fleet.environment.get(HEADERS).filter(|_| docker.variable(BASE_URL).is_none());
        match (credential.secret(), auth) {
            (None, _) => {}
            (Some((kind, _)), DockerAuth::Broker) => {
                variables.set(kind.variable(), &self.placeholder);
                injector = Some(CredentialInjector {
                    placeholder: self.placeholder.clone(),
                    credential: credential.clone(),
                    headers: headers.take().unwrap_or_default().into(),
                });
            }
            (Some((kind, secret)), DockerAuth::File) => {
                script = read_from_file(kind, &add_file("credential", secret.into()));
            }
            (Some((kind, secret)), _) => variables.set(kind.variable(), secret),
        }
        headers.into_iter().for_each(|headers| variables.set_default(HEADERS, headers));
        self.open_gateway(Some(self.broker(injector)));
        Ok(script)
    }

    async fn in_time<T>(&self, call: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        worker::in_time_after(self.sandbox.longest_break(), call).await
    }

    fn file(&self, name: &str, content: Vec<u8>) -> File {
        File { path: self.path_of(name), content: content.into() }
    }

    fn path_of(&self, name: &str) -> String {
        format!("{JOB_FILES}/{}/{name}", self.context.job.id())
    }

    fn broker(&self, injector: Option<CredentialInjector>) -> Broker {
        let LaunchContext { fleet, budget, job, .. } = &*self.context;
        Broker {
            fleet: fleet.clone(),
            upstream: self.profile.upstream.clone(),
            meter: budget.meter.clone(),
            secrets: job.log.secrets.clone(),
            allowance: budget.allowance,
            notices: self.notices.clone(),
            injector,
        }
    }

    /// Issues the job's pass, if its container uses the gateway. Without a broker it leads only to the proxy.
    fn open_gateway(&self, broker: Option<Broker>) {
        if self.gateway.is_some() {
            let LaunchContext { fleet, agent, job, .. } = &*self.context;
            let proxy = |rules| Proxy::new(rules, &fleet.environment, self.notices.clone());
            let (pass, revokes) =
                Pass::issue(self.worker.clone(), broker, agent.docker.egress.clone().map(proxy));
            self.set_pass(Some(revokes));
            job.send(JobEvent::Pass(pass));
        }
    }

    fn set_pass(&self, pass: Option<DropGuard>) {
        *self.pass.lock().unwrap_or_else(PoisonError::into_inner) = pass;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.container_actor.report(LeaseEvent::Dropped(self.context.job.id().clone()));
    }
}

/// Hands `claude` the credential in the file at `path`: on a descriptor where it takes one, which keeps it out of
/// every environment.
fn read_from_file(kind: SecretKind, path: &str) -> String {
    match kind {
        SecretKind::ApiKey => format!("exec 3<{path}; export CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR=3"),
        SecretKind::SubscriptionToken => {
            format!("exec 3<{path}; export CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR=3")
        }
        SecretKind::BearerToken => format!("export ANTHROPIC_AUTH_TOKEN=$(<{path})"),
    }
}

/// A plain error, so that the container's own diagnosis can take its place.
pub(in crate::launcher) fn cannot(action: &str) -> impl Fn(io::Error) -> Failure {
    move |error| ExitReason::Error.because(format!("cannot {action} in the container: {error}"))
}
