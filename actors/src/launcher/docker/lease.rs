//! Runs a job's process in a leased container.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use bollard::models::ExecConfig;
use drover_config::{Credential, Docker, DockerAuth, Network, SecretKind};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::container::Container;
use super::engine::Engine;
use super::inspect::sees_only_itself;
use super::mounts::{HOME, HOST_PROGRAMS, WORKSPACE};
use super::plan::ContainerPlan;
use super::prestarted::PrestartedExec;
use super::relay::Relay;
use super::{exec, mount_plan};
use crate::actor::Reporter;
use crate::gateway::{Broker, CredentialInjector, PassGuard};
use crate::job::{ExitReason, Failure, JobId, Place};
use crate::launcher::api::{BASE_URL, DEFAULT_API};
use crate::launcher::command::Command;
use crate::launcher::credential;
use crate::launcher::guard::JobEvent;
use crate::launcher::interface::Launcher;
use crate::launcher::scratch::Scratch;
use crate::launcher::transcripts::Transcripts;
use crate::process::{Process, Signal};
use crate::runtime::Order;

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
    /// These two come before the order, so that they are gone before the job can end.
    scratch: Scratch,
    pass: Mutex<Option<PassGuard>>,
    owner_actor: Reporter<LeaseEvent>,
    order: Arc<Order>,
    plan: Arc<ContainerPlan>,
    container: String,
    relay: Option<Relay>,
    prestarted: Mutex<Option<PrestartedExec>>,
    placeholder: String,
}

#[async_trait]
impl Launcher for Lease {
    fn place(&self) -> Place {
        Place::Docker
    }

    fn runs_as_root(&self) -> bool {
        self.plan.user.uid == 0
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let inherited = self.order.fleet.environment.get(name).filter(|_| INHERITED.contains(&name));
        self.order.agent.docker.variable(name).or(inherited)
    }

    fn api(&self) -> String {
        self.relay.as_ref().map_or_else(|| self.plan.access.upstream.clone(), Relay::url)
    }

    fn relayed_api(&self) -> Option<&str> {
        self.relay.as_ref().map(|_| self.plan.access.upstream.as_str())
    }

    fn placeholder(&self) -> Option<&str> {
        (self.plan.access.auth == DockerAuth::Broker).then_some(&self.placeholder)
    }

    fn has_host_list(&self) -> bool {
        self.order.agent.docker.egress.is_some()
    }

    fn locate(&self, path: &Path) -> Result<String, Failure> {
        self.plan.mounts.locate(path).map(|found| found.to_string()).ok_or_else(|| {
            let (path, workspace) = (path.display(), self.order.workspace.path().display());
            ExitReason::Sandbox.because(format!(
                "the container cannot see {path}; move it into {workspace}, which it sees as {WORKSPACE}, \
                 or mount it with `docker.volumes`"
            ))
        })
    }

    fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    fn transcripts(&self) -> Transcripts {
        Transcripts::In(mount_plan::sessions(&self.plan.owner))
    }

    async fn spawn(&self, command: Command<'_>) -> Result<Process, Failure> {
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
        let Ok(engine) = Engine::connect(&self.order.fleet.environment).await else { return false };
        let wanted = ContainerPlan::new(self.plan.owner.clone(), engine, &|_| ()).await;
        wanted.is_ok_and(|wanted| wanted.fingerprint == self.plan.fingerprint)
    }

    async fn signal(&self, signal: Signal) {
        let (api, alone) = (&self.plan.api, sees_only_itself(&self.order.agent.docker));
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
        self.owner_actor.report(LeaseEvent::Release { reason, reply });
        cause.await.ok()?
    }
}

impl Lease {
    pub(super) fn new(
        owner_actor: Reporter<LeaseEvent>,
        order: Arc<Order>,
        container: &mut Container,
    ) -> Result<Self, Failure> {
        Ok(Self {
            scratch: Scratch::create(&order)?,
            pass: Mutex::default(),
            plan: container.plan.clone(),
            container: container.id.clone(),
            relay: container.relay.clone(),
            prestarted: Mutex::new(container.prestarted.take()),
            placeholder: format!("drover-placeholder-{}", Uuid::new_v4().simple()),
            owner_actor,
            order,
        })
    }

    /// `claude`, after the shell commands in `prelude`.
    ///
    /// Variables go with the exec and not with the container, where `docker inspect` would show them.
    pub(super) fn exec(&self, command: Command, prelude: &str) -> Result<ExecConfig, Failure> {
        let (docker, auth) = (&self.order.agent.docker, self.plan.access.auth);
        if matches!(command.credential, Credential::NoneFound) && docker.env.is_empty() {
            return Err(credential::rejected(
                command.credential,
                "none was found to pass into the container",
            ));
        }
        let (api, placeholder) = (self.api(), &self.placeholder);
        let mut variables = self.variables_for(command.credential);
        variables.extend(command.variables.iter().copied().chain([(BASE_URL, api.as_str())]));
        let (mut script, mut args, mut injector) =
            (format!(r#"{prelude}; exec claude "$@""#), command.args, None);
        // These often hold a second secret, which is meant for the host's API and no other.
        let mut headers =
            self.order.fleet.environment.get(HEADERS).filter(|_| docker.variable(BASE_URL).is_none());
        match (command.credential.secret(), auth) {
            (None, _) => {}
            (Some((kind, _)), DockerAuth::Broker) => {
                variables.push((kind.variable(), placeholder));
                let (placeholder, credential) = (placeholder.clone(), command.credential.clone());
                injector = Some(CredentialInjector {
                    placeholder,
                    credential,
                    headers: headers.take().unwrap_or_default().into(),
                });
            }
            (Some((kind, secret)), DockerAuth::File) => {
                args.insert(0, self.locate(&self.scratch.write("credential", secret)?)?);
                script = format!("{}; shift; {script}", read_from_file(kind));
            }
            (Some((kind, secret)), _) => variables.push((kind.variable(), secret)),
        }
        variables.extend(docker.variable(HEADERS).or(headers).map(|headers| (HEADERS, headers)));
        self.open_gateway(injector)?;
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
        if reaches_no_host(&self.order.agent.docker) && self.variable(CERTIFICATES).is_none() {
            variables.push((CERTIFICATES, "bundled"));
        }
        variables.extend(INHERITED.into_iter().filter_map(|name| Some((name, self.variable(name)?))));
        if let Credential::Provider(provider) = credential {
            let host = self
                .order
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

    fn open_gateway(&self, injector: Option<CredentialInjector>) -> Result<(), Failure> {
        let Some(relay) = &self.relay else { return Ok(()) };
        let Order { fleet, meter, allowance, guard, .. } = &*self.order;
        let notices = self.order.notices();
        let broker = Broker {
            fleet: fleet.clone(),
            upstream: self.plan.access.upstream.clone(),
            meter: meter.clone(),
            secrets: self.order.log.secrets.clone(),
            allowance: *allowance,
            notices: notices.clone(),
            injector,
        };
        self.set_pass(None);
        let (pass, pass_guard) = relay.issue_pass(Some(broker), notices)?;
        self.set_pass(Some(pass_guard));
        guard.reporter().report(JobEvent::Pass(pass));
        Ok(())
    }

    fn set_pass(&self, pass: Option<PassGuard>) {
        *self.pass.lock().unwrap_or_else(PoisonError::into_inner) = pass;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.owner_actor.report(LeaseEvent::Dropped(self.order.guard.id().clone()));
    }
}

/// An exec of `script` as the agent's user, in its workspace and with its `docker.env`.
pub(super) fn as_agent<'a>(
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
