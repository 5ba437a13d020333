//! `drover demo`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use drover_actors::{FleetHandle, History, Job, JobFilter, Mode, StateDir, find_claude, has_image};
use drover_config::{Environment, ImageName};
use serde_json::json;

use super::logs::Feed;
use super::start::WebFlags;
use crate::demo::{self, fleet};
use crate::output::{self, BOLD, DIM, styled};
use crate::signals::{INTERRUPTED, Signals};

const DEADLINE: Duration = Duration::from_secs(25);

/// Images that have bash and glibc, and are often at hand.
const LIKELY_IMAGES: [&str; 4] = ["herdctl/runtime", "debian", "debian:stable-slim", "ubuntu"];

#[derive(clap::Args)]
pub struct Args {
    /// A local image for the sandboxed agent: any glibc image that has bash
    #[arg(long, value_parser = super::image::name)]
    image: Option<ImageName>,

    #[command(flatten)]
    web: WebFlags,
}

pub async fn run(args: Args, json: bool) -> Result<ExitCode> {
    let say = |text: &str| {
        if json {
            output::note(text);
            return Ok(());
        }
        output::line(text)
    };
    find_claude(&Environment::of_process()).map_err(|why| anyhow!(why))?;
    let folder = tempfile::Builder::new().prefix("drover-demo-").tempdir()?;
    let environment = demo::environment(&Environment::of_process(), folder.path()).await?;
    let image = match args.image {
        None => local_image(&environment).await,
        given => given,
    };
    let written = fleet::write(folder.path(), image.as_ref(), args.web.are_given())?;
    let config = drover_config::load(&written.fleet_file, &environment)?.fleet;

    say(&styled(BOLD, "A temporary fleet, run with the real `claude` against a SCRIPTED model."))?;
    say("Its answers are canned and its prices are make-believe: no account is used, and nothing is spent.")?;
    say(&match &image {
        Some(image) => format!("One agent hangs on purpose, and one runs in Docker ({image}).\n"),
        None => {
            "One agent hangs on purpose. Docker is left out, as no image is at hand; --image names one.\n"
                .into()
        }
    })?;

    let mut signals = Signals::listen()?;
    let state = StateDir::at(&folder.path().join(StateDir::USUAL_NAME))?.create()?;
    let dashboard = args.web.bind(&config).await?;
    let fleet = FleetHandle::start(config, environment, state.clone(), Mode::Supervisor, false).await?;
    if let Some(dashboard) = dashboard {
        say(&format!("The dashboard is at {}\nCtrl-C ends the demo.", styled(BOLD, &dashboard.url)))?;
        let _serving = dashboard.serve(fleet.clone());
        signals.next().await;
        fleet.shut_down(Some(Duration::ZERO));
        return Ok(fleet.stopped().await.map(|()| ExitCode::SUCCESS)?);
    }
    let watched = tokio::select! {
        jobs = watch(&state, written.expected.len(), json) => Some(jobs),
        () = tokio::time::sleep(DEADLINE) => Some(Err(anyhow!("the demo's jobs did not finish in time"))),
        _ = signals.next() => None,
    };
    fleet.shut_down(Some(Duration::ZERO));
    fleet.stopped().await?;
    let Some(jobs) = watched else { return Ok(ExitCode::from(INTERRUPTED)) };
    let jobs = jobs?;

    if json {
        output::json(&json!({"jobs": jobs}))?;
    } else {
        output::line(styled(DIM, "\n$ drover jobs"))?;
        super::jobs::print(&jobs)?;
        for job in jobs.iter().filter(|job| job.changes.is_some()) {
            output::line(styled(DIM, format_args!("\n$ drover diff {}", job.id)))?;
            state.diff(job)?.map(super::diff::print_patch).transpose()?;
        }
    }
    for job in &jobs {
        let as_planned = written
            .expected
            .iter()
            .any(|(agent, reason)| **agent == *job.agent && job.exit_reason == Some(*reason));
        ensure!(
            as_planned,
            "the job of {} did not go as planned: {}",
            job.agent,
            job.error.as_deref().unwrap_or_default()
        );
    }
    say("\nThe job that hung was stopped and recorded as a failure, and held up no other.")?;
    if jobs.iter().any(|job| job.changes.is_some()) {
        say(
            "The job that said \"All tests pass!\" was sent back by `verify`, and pushed its branch only once they did.",
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

/// An image for the sandboxed agent, if the engine has one. Only on Linux can the container be lent the
/// host's `claude`, and the demo is not to download one.
async fn local_image(environment: &Environment) -> Option<ImageName> {
    if !cfg!(target_os = "linux") {
        return None;
    }
    let search = async {
        for image in LIKELY_IMAGES.into_iter().filter_map(ImageName::new) {
            if has_image(environment, Some(&image)).await {
                return Some(image);
            }
        }
        None
    };
    tokio::time::timeout(Duration::from_secs(2), search).await.ok()?
}

/// Prints the fleet's logs until `count` jobs have ended.
async fn watch(state: &StateDir, count: usize, json: bool) -> Result<Vec<Job>> {
    let mut feed = Feed::new(state.clone(), None, json);
    loop {
        let (jobs, _) = History::open(state)?.jobs(&JobFilter::default(), u32::MAX)?;
        feed.print_new()?;
        if jobs.iter().filter(|job| job.status.is_final()).count() >= count {
            return Ok(jobs);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
