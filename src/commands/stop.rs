//! `drover stop`

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use drover_actors::{JobStatus, RefusalCode, StateDir};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::time::timeout;

use crate::control::{Client, Lock, Request};
use crate::location::{Location, jobs_that_are};
use crate::output;
use crate::service::Service;

/// How long cancelled jobs may take to go, on a slow day.
const CANCEL_ALLOWANCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Cancel running jobs now
    #[arg(short, long)]
    force: bool,

    /// How long running jobs get to finish before they are cancelled
    #[arg(short, long, default_value_t = 30, value_name = "SECONDS")]
    timeout: u32,

    /// Let running jobs finish, however long they take
    #[arg(short, long, conflicts_with_all = ["force", "timeout"])]
    wait: bool,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<()> {
    let state = location.state()?;
    let grace_seconds = match args {
        Args { force: true, .. } => 0,
        Args { wait: true, .. } => u64::MAX,
        Args { timeout, .. } => timeout.into(),
    };
    let time_limit = Duration::from_secs(grace_seconds).saturating_add(CANCEL_ALLOWANCE);
    let missing =
        || RefusalCode::NotRunning.because(format!("drover is not running for {}", state.path().display()));

    let pid = match Client::connect_to_stop(&state).await {
        Ok(Some(mut client)) => {
            client.check_fleet(location, &state)?;
            let pid = client.owner.pid;
            let stopped = async {
                let _ = client.request::<()>(Request::Stop { grace_seconds }).await;
                if args.wait {
                    output::note("Waiting for any running jobs. `drover stop --force` cancels them.");
                }
                client.closed().await;
            };
            if timeout(time_limit, stopped).await.is_err() {
                output::note("it did not stop in time, so it is killed");
                signal(&state, pid, Signal::KILL).await?;
            }
            if args.wait
                && let Some(job) = jobs_that_are(JobStatus::Running, &state, None)?.first()
            {
                bail!("drover (pid {pid}) was killed or has crashed, and {job} did not finish");
            }
            pid
        }
        // It is stuck, or of a later version.
        unreachable => {
            let pid = match (Lock::holder(&state), unreachable) {
                (Some(pid), _) => pid,
                (None, Err(error)) => return Err(error),
                (None, Ok(_)) => return Err(missing().into()),
            };
            ensure!(
                !args.wait,
                "drover (pid {pid}) cannot be reached over its socket, and a signal may cancel its jobs; \
                 leave out --wait to send one"
            );
            output::note(format_args!(
                "drover (pid {pid}) cannot be reached over its socket, so it is sent a signal"
            ));
            if args.force || timeout(time_limit, signal(&state, pid, Signal::TERM)).await.is_err() {
                signal(&state, pid, Signal::KILL).await?;
            }
            pid
        }
    };
    if json {
        output::json(&json!({"success": true, "pid": pid}))
    } else {
        output::line(format_args!("Stopped drover (pid {pid})."))
    }
}

/// Signals the lock's holder, and waits until it has let go. Its jobs' processes end with it.
async fn signal(state: &StateDir, pid: u32, signal: Signal) -> Result<()> {
    if Lock::holder(state) == Some(pid)
        && let Some(process) = pid.try_into().ok().and_then(Pid::from_raw)
    {
        kill_process(process, signal).with_context(|| format!("cannot signal pid {pid}"))?;
    }
    if signal == Signal::KILL
        && let Ok(Some(service)) = Service::find(state)
    {
        output::note(format_args!(
            "note: the service {} takes that for a crash, and will start drover again",
            service.name()
        ));
    }
    while Lock::holder(state) == Some(pid) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
