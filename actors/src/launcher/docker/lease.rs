//! Runs a job's process in a leased container.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use drover_config::{Credential, DockerAuth, SecretKind};
use drover_worker::{Chore, Cleanup, Client, File, Spawn};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::backend::DockerBackend;
use super::container::Container;
use super::engine::Engine;
use super::gateway::GatewayPort;
use super::mounts::{JOB_FILES, LENT_FOLDER, SESSIONS, WORKSPACE};
use super::plan::ContainerPlan;
use super::variables::Variables;
use super::{inventory, mount_plan, proof};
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
use crate::process::{Exit, Leftovers, Process, Signal};

const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";

/// With CLAUDE_CONFIG_DIR set, `claude` would not find a state file that an image or a volume has in the usual place.
const ADOPT_STATE_FILE: &str = r#"[[ ! -f ~/.claude.json || -e ~/.claude/.claude.json ]] ||
    printf %s "$(<~/.claude.json)" > ~/.claude/.claude.json"#;

/// How often the sessions of a user other than drover's are opened to it.
const SHARE_EVERY: Duration = Duration::from_secs(1);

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
    plan: Arc<ContainerPlan>,
    container: String,
    worker: Client,
    gateway: Option<GatewayPort>,
    variables: Variables,
    placeholder: String,
    notices: Reporter<Notice>,
}

#[async_trait]
impl Launcher for Lease {
    fn backend(&self) -> &'static dyn Backend {
        &DockerBackend
    }

    fn runs_as_root(&self) -> bool {
        self.plan.user.inside.uid == 0
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name)
    }

    fn api(&self) -> ApiRoute {
        let access = &self.plan.access;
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
        self.plan.mounts.locate(path).map(|found| found.to_string()).ok_or_else(|| {
            let move_it = self.workspace().map(|folder| {
                format!("move it into {}, which it sees as {WORKSPACE}, or ", folder.display())
            });
            let (path, move_it) = (path.display(), move_it.unwrap_or_default());
            ExitReason::Sandbox
                .because(format!("the container cannot see {path}; {move_it}mount it with `docker.volumes`"))
        })
    }

    async fn replace_file(&self, file: &JobFile) -> Result<(), Failure> {
        let file = self.file(file.name, file.content.clone().into());
        worker::in_time(self.worker.write(file)).await.map_err(cannot("write a file"))
    }

    fn transcripts(&self) -> Transcripts {
        Transcripts::In(mount_plan::sessions(&self.plan.owner))
    }

    async fn spawn(&self, command: Command) -> Result<Process, Failure> {
        let spawned = worker::spawn(&self.worker, self.describe(command, ":")?).await;
        let mut process = spawned.map_err(cannot("start a process"))?;
        if self.plan.user.is_foreign() {
            process.exit = sharing_sessions(self.worker.clone(), process.exit);
        }
        Ok(process)
    }

    async fn can_answer(&self) -> bool {
        inventory::is_running(&self.plan.engine.api, &self.container).await
    }

    async fn is_current(&self) -> bool {
        let Ok(engine) = Engine::connect(&self.context.fleet.environment).await else { return false };
        let guard = Some(self.context.job.guard.clone());
        let wanted = ContainerPlan::new(self.plan.owner.clone(), engine, guard, &|_| ()).await;
        wanted.is_ok_and(|wanted| wanted.fingerprint == self.plan.fingerprint)
    }

    async fn signal(&self, signal: Signal) {
        let signal = match signal {
            Signal::Interrupt => drover_worker::Signal::Interrupt,
            Signal::Terminate => drover_worker::Signal::Terminate,
            // This must work even if the worker does not.
            Signal::Kill => return drop(self.plan.engine.api.kill_container(&self.container, None).await),
        };
        let _ = worker::in_time(self.worker.signal(signal)).await;
    }

    async fn end_processes(&self) -> Option<Leftovers> {
        match worker::in_time(self.worker.end_job()).await {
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
    pub(super) fn new(
        container_actor: Reporter<LeaseEvent>,
        context: Arc<LaunchContext>,
        container: &Container,
    ) -> Self {
        Self {
            pass: Mutex::default(),
            plan: container.plan.clone(),
            container: container.id().into(),
            worker: container.worker.clone(),
            gateway: container.gateway,
            variables: Variables::new(&context, &container.plan),
            placeholder: format!("drover-placeholder-{}", Uuid::new_v4().simple()),
            notices: context.job.notices(),
            container_actor,
            context,
        }
    }

    /// What the worker is to start for a command. For `claude`, the shell commands in `prelude` come first.
    ///
    /// Variables go through the channel and not with the container, where `docker inspect` would show them.
    pub(super) fn describe(&self, command: Command, prelude: &str) -> Result<Spawn, Failure> {
        let mut files = Vec::new();
        let mut add_file = |name: &str, content| files.push_mut(self.file(name, content)).path.clone();
        let Command { program, mut args, variables: own } =
            command.write_files(|file| Ok(add_file(file.name, file.content.clone().into())))?;
        let mut variables = self.variables.clone();
        if let Some((name, zone)) = self.variables.zone_file().filter(|_| !self.plan.has_time_zones) {
            add_file(&format!("zoneinfo/{name}"), zone);
            variables.set_default("TZDIR", &self.path_of("zoneinfo"));
        }
        let script = match program {
            Program::Claude(credential) => {
                self.plan.claude.as_ref().map_err(Failure::clone)?;
                variables.add_for_claude(&self.context, &self.plan, &credential);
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
        let is_lent = self.plan.claude.as_ref().is_ok_and(|claude| claude.lent.is_some());
        let path = if is_lent { format!("PATH={LENT_FOLDER}:$PATH") } else { ":".into() };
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
        let (docker, auth) = (&self.context.agent.docker, self.plan.access.auth);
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
            upstream: self.plan.access.upstream_from_host(self.plan.engine.traits.shares_kernel),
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

/// The exit, after which drover can read and remove the session files. `claude` makes them private to its user.
fn sharing_sessions(worker: Client, mut exit: BoxFuture<'static, Exit>) -> BoxFuture<'static, Exit> {
    let share = async move {
        loop {
            let exited = tokio::time::timeout(SHARE_EVERY, &mut exit).await;
            let _ = proof::run(&worker, Chore::Share, SESSIONS).await;
            if let Ok(exit) = exited {
                return exit;
            }
        }
    };
    AbortOnDropHandle::new(tokio::spawn(share)).map(Result::unwrap_or_default).boxed()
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
pub(super) fn cannot(action: &str) -> impl Fn(io::Error) -> Failure {
    move |error| ExitReason::Error.because(format!("cannot {action} in the container: {error}"))
}
