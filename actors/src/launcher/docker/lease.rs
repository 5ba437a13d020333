//! Runs a job's process in a leased container.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use bollard::models::ExecConfig;
use drover_config::{Credential, Docker, DockerAuth, Network, SecretKind};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::backend::DockerBackend;
use super::container::Container;
use super::engine::Engine;
use super::inspect::sees_only_itself;
use super::mounts::{HOME, HOST_PROGRAMS, WORKSPACE};
use super::plan::ContainerPlan;
use super::prestarted::PrestartedExec;
use super::relay::Relay;
use super::{exec, mount_plan};
use crate::actor::Reporter;
use crate::gateway::{Broker, CredentialInjector, Notice, PassGuard};
use crate::job::{ExitReason, Failure, JobId};
use crate::launcher::api::{ApiRoute, BASE_URL, DEFAULT_API};
use crate::launcher::backend::Backend;
use crate::launcher::command::{Command, JobFile, Program};
use crate::launcher::context::LaunchContext;
use crate::launcher::credential;
use crate::launcher::guard::JobEvent;
use crate::launcher::interface::Launcher;
use crate::launcher::scratch::Scratch;
use crate::launcher::transcripts::Transcripts;
use crate::process::{Process, Signal};

const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";
const CERTIFICATES: &str = "CLAUDE_CODE_CERT_STORE";
const QUIET: &str = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC";

/// Beside the API's address and the credential, all that a container gets of the supervisor's environment.
const INHERITED: [&str; 4] = [QUIET, "CLAUDE_CODE_USE_GATEWAY", "CLAUDE_CODE_MAX_RETRIES", "API_TIMEOUT_MS"];

pub(crate) enum LeaseEvent {
    /// The job has ended. The reply comes once nothing of it runs in the container any more.
    Release { reason: ExitReason, reply: oneshot::Sender<Option<Failure>> },
    /// The lease of this job was dropped. Unless it was released first, nobody knows what runs in the container.
    Dropped(JobId),
}

/// The use of a running container for one job. Dropping it has the container removed.
pub(crate) struct Lease {
    /// The job's files. This and `pass` come before `context`, so that they are dropped before the job can end.
    scratch: Scratch,
    pass: Mutex<Option<PassGuard>>,
    container_actor: Reporter<LeaseEvent>,
    context: Arc<LaunchContext>,
    plan: Arc<ContainerPlan>,
    container: String,
    relay: Option<Relay>,
    prestarted: Mutex<Option<PrestartedExec>>,
    placeholder: String,
    notices: Reporter<Notice>,
}

#[async_trait]
impl Launcher for Lease {
    fn backend(&self) -> &'static dyn Backend {
        &DockerBackend
    }

    fn runs_as_root(&self) -> bool {
        self.plan.user.uid == 0
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let inherited = self.context.fleet.environment.get(name).filter(|_| INHERITED.contains(&name));
        self.context.agent.docker.variable(name).or(inherited)
    }

    fn api(&self) -> ApiRoute {
        let access = &self.plan.access;
        ApiRoute {
            url: self.relay.as_ref().map_or_else(|| access.upstream.clone(), Relay::url),
            upstream: self.relay.is_some().then(|| access.upstream.clone()),
            placeholder: (access.auth == DockerAuth::Broker).then(|| self.placeholder.clone()),
            has_host_list: self.context.agent.docker.egress.is_some(),
        }
    }

    fn locate(&self, path: &Path) -> Result<String, Failure> {
        self.plan.mounts.locate(path).map(|found| found.to_string()).ok_or_else(|| {
            let (path, workspace) = (path.display(), self.context.workspace.path().display());
            ExitReason::Sandbox.because(format!(
                "the container cannot see {path}; move it into {workspace}, which it sees as {WORKSPACE}, \
                 or mount it with `docker.volumes`"
            ))
        })
    }

    fn write_file(&self, file: &JobFile) -> Result<String, Failure> {
        self.locate(&self.scratch.write(file)?)
    }

    fn transcripts(&self) -> Transcripts {
        Transcripts::In(mount_plan::sessions(&self.plan.owner))
    }

    async fn spawn(&self, command: Command) -> Result<Process, Failure> {
        let config = self.exec(command, ":")?;
        let prestarted = self.prestarted.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(prestarted) = prestarted
            && let Some(process) = prestarted.run(&config).await
        {
            return Ok(process);
        }
        exec::spawn(&self.plan.api, &self.container, config).await
    }

    async fn is_current(&self) -> bool {
        let Ok(engine) = Engine::connect(&self.context.fleet.environment).await else { return false };
        let wanted = ContainerPlan::new(self.plan.owner.clone(), engine, &|_| ()).await;
        wanted.is_ok_and(|wanted| wanted.fingerprint == self.plan.fingerprint)
    }

    async fn signal(&self, signal: Signal) {
        let (api, alone) = (&self.plan.api, sees_only_itself(&self.context.agent.docker));
        let script = match signal {
            Signal::Interrupt if alone => "kill -INT -1",
            Signal::Terminate if alone => "kill -TERM -1",
            Signal::Interrupt => return,
            Signal::Terminate | Signal::Kill => return drop(api.kill_container(&self.container, None).await),
        };
        exec::script(api, &self.container, self.plan.user.to_string(), script, Vec::new()).await;
    }

    async fn release(&self, reason: ExitReason) -> Option<Failure> {
        self.set_pass(None);
        let (reply, cause) = oneshot::channel();
        self.container_actor.report(LeaseEvent::Release { reason, reply });
        cause.await.ok()?
    }
}

impl Lease {
    pub(super) fn new(
        container_actor: Reporter<LeaseEvent>,
        context: Arc<LaunchContext>,
        container: &mut Container,
    ) -> Result<Self, Failure> {
        Ok(Self {
            scratch: Scratch::create(&context)?,
            pass: Mutex::default(),
            plan: container.plan.clone(),
            container: container.id.clone(),
            relay: container.relay.clone(),
            prestarted: Mutex::new(container.prestarted.take()),
            placeholder: format!("drover-placeholder-{}", Uuid::new_v4().simple()),
            notices: context.job.notices(),
            container_actor,
            context,
        })
    }

    /// The exec for a command. For `claude`, the shell commands in `prelude` come first.
    ///
    /// Variables go with the exec and not with the container, where `docker inspect` would show them.
    pub(super) fn exec(&self, command: Command, prelude: &str) -> Result<ExecConfig, Failure> {
        let Command { program, mut args, variables } = command.write_files(|file| self.write_file(file))?;
        let variables = variables.iter().map(|(name, value)| (*name, value.as_str())).collect();
        match program {
            Program::Claude(credential) => self.exec_claude(&credential, args, variables, prelude),
            Program::Other(name) => {
                self.open_gateway(None)?;
                args.insert(0, name);
                Ok(as_agent(&self.plan, self.relay.as_ref(), r#"exec "$@""#, args, variables))
            }
        }
    }

    fn exec_claude(
        &self,
        credential: &Credential,
        mut args: Vec<String>,
        own_variables: Vec<(&str, &str)>,
        prelude: &str,
    ) -> Result<ExecConfig, Failure> {
        let (docker, auth) = (&self.context.agent.docker, self.plan.access.auth);
        if matches!(credential, Credential::NoneFound) && docker.env.is_empty() {
            return Err(credential::rejected(credential, "none was found to pass into the container"));
        }
        let api = self.api().url;
        let mut variables = self.variables_for(credential);
        variables.extend(own_variables);
        variables.push((BASE_URL, &api));
        let mut script = format!(r#"{prelude}; exec claude "$@""#);
        let mut injector = None;
        // These often hold a second secret, which is meant for the host's API and no other.
        let mut headers =
            self.context.fleet.environment.get(HEADERS).filter(|_| docker.variable(BASE_URL).is_none());
        match (credential.secret(), auth) {
            (None, _) => {}
            (Some((kind, _)), DockerAuth::Broker) => {
                variables.push((kind.variable(), &self.placeholder));
                injector = Some(CredentialInjector {
                    placeholder: self.placeholder.clone(),
                    credential: credential.clone(),
                    headers: headers.take().unwrap_or_default().into(),
                });
            }
            (Some((kind, secret)), DockerAuth::File) => {
                args.insert(0, self.write_file(&JobFile { name: "credential", content: secret.into() })?);
                script = format!("{}; shift; {script}", read_from_file(kind));
            }
            (Some((kind, secret)), _) => variables.push((kind.variable(), secret)),
        }
        variables.extend(docker.variable(HEADERS).or(headers).map(|headers| (HEADERS, headers)));
        self.open_gateway(Some(self.broker(injector)))?;
        Ok(as_agent(&self.plan, self.relay.as_ref(), &script, args, variables))
    }

    fn variables_for<'a>(&'a self, credential: &Credential) -> Vec<(&'a str, &'a str)> {
        // In a bare image, /tmp may not be open to the user.
        let mut variables = vec![("CLAUDE_CODE_TMPDIR", "/home/claude/.cache")];
        if self.relay.is_some() {
            // Such traffic goes to other hosts, where a placeholder is of no use.
            variables.push((QUIET, "1"));
            // `claude` turns this off for any address but Anthropic's, and cannot see that this one leads there.
            let search = (self.plan.access.upstream == DEFAULT_API).then_some("true");
            variables.extend(
                self.variable("ENABLE_TOOL_SEARCH").or(search).map(|value| ("ENABLE_TOOL_SEARCH", value)),
            );
        }
        // Reading the image's certificates is a good part of `claude`'s start, and here they are of no use.
        if reaches_no_host(&self.context.agent.docker) && self.variable(CERTIFICATES).is_none() {
            variables.push((CERTIFICATES, "bundled"));
        }
        variables.extend(INHERITED.into_iter().filter_map(|name| Some((name, self.variable(name)?))));
        if let Credential::Provider(provider) = credential {
            let host = self
                .context
                .fleet
                .environment
                .iter()
                .filter_map(|(name, value)| name.to_str().zip(value.to_str()));
            let needed = |name: &str| provider.prefixes.iter().any(|prefix| name.starts_with(prefix));
            variables.extend(host.filter(|(name, _)| needed(name) && self.variable(name).is_none()));
            variables.push((provider.switch, "1"));
        }
        variables
    }

    fn broker(&self, injector: Option<CredentialInjector>) -> Broker {
        let LaunchContext { fleet, budget, job, .. } = &*self.context;
        Broker {
            fleet: fleet.clone(),
            upstream: self.plan.access.upstream.clone(),
            meter: budget.meter.clone(),
            secrets: job.log.secrets.clone(),
            allowance: budget.allowance,
            notices: self.notices.clone(),
            injector,
        }
    }

    /// Issues the job's pass, if its container has a relay. Without a broker it leads only to the proxy.
    fn open_gateway(&self, broker: Option<Broker>) -> Result<(), Failure> {
        let Some(relay) = &self.relay else { return Ok(()) };
        self.set_pass(None);
        let (pass, pass_guard) = relay.issue_pass(broker, self.notices.clone())?;
        self.set_pass(Some(pass_guard));
        self.context.job.send(JobEvent::Pass(pass));
        Ok(())
    }

    fn set_pass(&self, pass: Option<PassGuard>) {
        *self.pass.lock().unwrap_or_else(PoisonError::into_inner) = pass;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.container_actor.report(LeaseEvent::Dropped(self.context.job.id().clone()));
    }
}

/// An exec of `script` as the agent's user, in its workspace and with its `docker.env`.
fn as_agent<'a>(
    plan: &'a ContainerPlan,
    relay: Option<&Relay>,
    script: &str,
    arguments: Vec<String>,
    variables: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> ExecConfig {
    let docker = &plan.owner.agent.docker;
    let own = docker.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let own = own.filter(|(name, _)| Credential::variables().all(|withheld| withheld != *name));
    let variables: BTreeMap<_, _> = own.chain(variables).chain([("HOME", HOME)]).collect();
    let proxy = relay.map_or(":".into(), |relay| relay.proxy_settings(docker));
    ExecConfig {
        cmd: exec::bash(&format!("PATH=$PATH:{HOST_PROGRAMS}; {proxy}; {script}"), arguments),
        env: Some(variables.into_iter().map(|(name, value)| format!("{name}={value}")).collect()),
        user: Some(plan.user.to_string()),
        // Root would otherwise inherit the idle user's lack of capabilities.
        privileged: Some(docker.privileged && plan.user.uid == 0),
        working_dir: Some(WORKSPACE.into()),
        ..Default::default()
    }
}

fn reaches_no_host(docker: &Docker) -> bool {
    docker.network == Network::None
        && docker.egress.as_ref().is_none_or(Vec::is_empty)
        && docker.host_config.is_empty()
}

/// Hands `claude` the credential in the file `$1`: on a descriptor where it takes one, which keeps it
/// out of every environment.
fn read_from_file(kind: SecretKind) -> &'static str {
    match kind {
        SecretKind::ApiKey => r#"exec 3<"$1"; export CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR=3"#,
        SecretKind::SubscriptionToken => r#"exec 3<"$1"; export CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR=3"#,
        SecretKind::BearerToken => r#"export ANTHROPIC_AUTH_TOKEN=$(<"$1")"#,
    }
}
