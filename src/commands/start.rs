//! `drover start`

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use drover_actors::{FleetHandle, Mode, RefusalCode, StateDir};
use drover_config::{Fleet, Loaded, Timeout};
use sd_notify::NotifyState;
use tokio::net::UnixListener;

use crate::control::{Client, Lock, Owner, Ownership, Request};
use crate::doctor::missing_claude;
use crate::location::{Location, sandbox_is_switched_off};
use crate::logging::{self, Format};
use crate::output::count;
use crate::signals::{Received, Signals};
use crate::web::{BoundListener, Dashboard, webhooks};

#[derive(clap::Args)]
pub struct Args {
    /// Run Docker agents on the host, with no sandbox
    #[arg(long)]
    no_sandbox: bool,

    #[arg(long, value_enum, default_value = "text")]
    log_format: Format,

    #[command(flatten)]
    web: WebFlags,

    /// How long running jobs get to finish after SIGTERM or SIGINT; `none` for no limit
    #[arg(long, default_value = "30s", value_name = "DURATION")]
    stop_timeout: Timeout,

    /// Log more
    #[arg(short, long)]
    verbose: bool,
}

#[derive(clap::Args)]
pub struct WebFlags {
    /// Serve the dashboard, the API and the metrics
    #[arg(long)]
    web: bool,

    /// Their port; this implies --web [default: `web.port`, or 3232]
    #[arg(long, value_name = "PORT")]
    web_port: Option<u16>,

    /// The address that they listen on; this implies --web [default: `web.host`, or 127.0.0.1]
    #[arg(long, value_name = "ADDRESS")]
    web_host: Option<IpAddr>,
}

impl WebFlags {
    pub fn are_given(&self) -> bool {
        self.web || self.web_port.is_some() || self.web_host.is_some()
    }

    pub async fn bind(&self, fleet: &Fleet) -> Result<Option<Dashboard>> {
        let mut settings = fleet.settings.web.clone();
        settings.port = self.web_port.unwrap_or(settings.port);
        settings.host = self.web_host.map_or(settings.host, |address| address.to_string());
        if self.are_given() || settings.enabled {
            Dashboard::bind(fleet, &settings).await.map(Some)
        } else {
            Ok(None)
        }
    }
}

pub async fn run(args: Args, location: &Location) -> Result<()> {
    logging::start(args.log_format, if args.verbose { "debug" } else { "info" });
    let Loaded { fleet, warnings, .. } = location.load()?;
    let (lock, listener) = take_over(&location.state()?).await?;
    let mut signals = Signals::listen()?;

    warnings.listed.iter().for_each(|warning| tracing::warn!("{}: {}", warning.location(), warning.message));
    let no_sandbox = args.no_sandbox || sandbox_is_switched_off();
    if no_sandbox {
        tracing::warn!("the sandbox is switched off: Docker agents run on the host");
    }
    warn_of_missing_prerequisites(&fleet, no_sandbox).await;
    let schedules = fleet.agents.values().map(|agent| agent.schedules.len()).sum();
    let mut summary =
        format!("supervising {} with {}", count(fleet.agents.len(), "agent"), count(schedules, "schedule"));
    if let sources @ 1.. = fleet.agents.values().filter(|agent| agent.work_source.is_some()).count() {
        summary += &format!(" and {}", count(sources, "work source"));
    }
    let no_claude = missing_claude(&fleet, no_sandbox);
    let file = fleet.file.clone();
    // Bound before anything runs, so that a port in use stops the start.
    let dashboard = args.web.bind(&fleet).await?;
    match &dashboard {
        Some(dashboard) if tracing::enabled!(tracing::Level::INFO) => {
            tracing::info!("dashboard: {}", dashboard.url)
        }
        // The token is nowhere else.
        Some(dashboard) => crate::output::note(format_args!("dashboard: {}", dashboard.url)),
        None => {}
    }
    let mut for_webhooks = None;
    if fleet.settings.webhooks.enabled {
        webhooks::secret(&fleet)?;
        let bound = for_webhooks.insert(BoundListener::bind(&fleet.settings.webhooks, "webhooks").await?);
        tracing::info!("webhooks: http://{}/hooks/<agent>/<schedule>", bound.address);
    }
    let owner = Owner::start(lock, listener, fleet, Mode::Supervisor, no_sandbox).await?;
    tokio::spawn(crate::memory::keep_trimmed(owner.fleet.clone()));
    let _dashboard = dashboard.map(|dashboard| dashboard.serve(owner.fleet.clone()));
    let _webhooks = for_webhooks.map(|bound| webhooks::serve(bound, owner.fleet.clone()));
    let _ =
        sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(no_claude.as_ref().unwrap_or(&summary))]);
    tracing::info!(pid = std::process::id(), config = %file.display(), "{summary}");
    no_claude.iter().for_each(|why| tracing::error!("{why}"));

    let mut grace = args.stop_timeout.0.map_or(Duration::MAX, |period| period.0);
    loop {
        tokio::select! {
            stopped = owner.fleet.stopped() => break stopped?,
            signal = signals.next() => match signal {
                Received::Hangup => drop(tokio::spawn(reload(owner.fleet.clone()))),
                // A second signal cancels at once.
                Received::Stop => {
                    let _ = sd_notify::notify(&[NotifyState::Stopping, NotifyState::Status("waiting for running jobs")]);
                    owner.fleet.shut_down(Some(std::mem::take(&mut grace)));
                }
            },
        }
    }
    owner.finish().await?;
    tracing::info!("stopped");
    Ok(())
}

/// Warns of what would otherwise fail only when a job is due.
async fn warn_of_missing_prerequisites(fleet: &Fleet, no_sandbox: bool) {
    for agent in fleet.agents.values().filter(|agent| !(no_sandbox && agent.docker.enabled)) {
        if let Some(why) = crate::doctor::workspace_problem(agent, &fleet.environment).await {
            tracing::warn!(agent = %agent.name, "{why}");
        }
    }
    for name in fleet.unset_hook_tokens() {
        tracing::warn!(
            "{name} is not set, so the hooks that use it will fail; set it in the environment or in .env"
        );
    }
}

/// Reloads the config, and tells systemd. The FleetSupervisor logs how it went.
async fn reload(fleet: FleetHandle) {
    let _ =
        NotifyState::monotonic_usec_now().and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now]));
    let _ = fleet.reload().await;
    let _ = sd_notify::notify(&[NotifyState::Ready]);
}

/// Refuses to run beside a supervisor, and waits for a one-off `trigger` to make way.
async fn take_over(state: &StateDir) -> Result<(Lock, UnixListener)> {
    let mut asked = None;
    loop {
        let mut client = match Ownership::acquire(state, async || Client::connect(state).await).await? {
            Ownership::Acquired(lock, listener) => return Ok((lock, listener)),
            Ownership::OwnedBy(client) => client,
        };
        let pid = client.owner.pid;
        if client.is_supervisor() {
            let message = format!(
                "drover is already running for {} (pid {pid}); `drover stop` stops it",
                state.path().display()
            );
            return Err(RefusalCode::AlreadyRunning.because(message).into());
        }
        if asked.replace(pid) != Some(pid) {
            tracing::info!("waiting for `drover trigger` (pid {pid}) to finish its jobs");
        }
        let _ = client.request::<()>(Request::Yield).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
