//! Decides whether a standby may take the job that it is offered.

use drover_config::Login;
use tokio::sync::oneshot;

use super::snapshot::{self, NoStandbyReason};
use crate::job::{Event, ExitReason, Failure, Place};
use crate::launcher::{JobEvent, credential};
use crate::process::JOB_ID;
use crate::runtime::claude::Run;
use crate::runtime::order::{Offer, Offers, Prompt};
use crate::support::clock::now;

/// `claude` sources this file before each shell command.
pub(crate) const ENV_FILE: &str = "CLAUDE_ENV_FILE";
const ENV_FILE_NAME: &str = "job.env";

pub(crate) struct Standby {
    offer: oneshot::Receiver<Offer>,
    seen: Seen,
    pub env_file: String,
}

#[derive(PartialEq)]
struct Seen {
    files: u64,
    last_turn: Option<Vec<u8>>,
    secret: Option<String>,
    date: jiff::civil::Date,
}

impl Standby {
    /// Called before `claude` starts, so that no change can fall in between.
    pub async fn begin(offers: &Offers, run: &Run<'_>) -> Result<Self, Failure> {
        let doubtful = |why: NoStandbyReason| ExitReason::Error.because(why);
        if run.launcher.variable(ENV_FILE).is_some() {
            return Err(doubtful("CLAUDE_ENV_FILE is set"));
        }
        Ok(Self {
            offer: offers.take().ok_or_else(|| doubtful("it has had its offer"))?,
            seen: look(run).await.map_err(doubtful)?,
            env_file: run.launcher.locate(&run.launcher.scratch().write(ENV_FILE_NAME, "")?)?,
        })
    }

    /// `None` once it is dismissed. Nothing is lost if this is cancelled.
    pub async fn offered(&mut self) -> Option<Offer> {
        (&mut self.offer).await.ok()
    }

    /// Takes the job, unless a cold start would now differ.
    pub async fn consider(self, offer: Offer, run: &Run<'_>) -> Result<Option<Prompt>, Failure> {
        let (seen, is_current) = tokio::join!(look(run), run.launcher.is_current());
        if seen != Ok(self.seen) || !is_current {
            return Ok(None);
        }
        run.launcher.scratch().write(ENV_FILE_NAME, &format!("export {JOB_ID}={}\n", offer.job))?;
        run.pump.log.join(&offer.log);
        run.pump.record(vec![Event::notice("claude was started ahead (standby)")])?;
        run.pump.order.guard.reporter().report(JobEvent::Accepted);
        Ok(Some(offer.prompt))
    }
}

async fn look(run: &Run<'_>) -> Result<Seen, NoStandbyReason> {
    let (order, place) = (run.pump.order.clone(), run.launcher.place());
    let transcripts = run.launcher.transcripts();
    let look = move || {
        let environment = &order.fleet.environment;
        let chosen = credential::choose(&order.fleet, &order.agent, place, Login::read(environment).as_ref());
        credential::check(&chosen, &order.agent, place, now()).map_err(|_| "it has no credential")?;
        Ok(Seen {
            files: snapshot::take(
                &order.agent,
                &order.workspace,
                environment,
                place == Place::Host,
                &transcripts.memories(),
            )?,
            last_turn: order.session.existing().and_then(|session| transcripts.last_turn(session)),
            secret: chosen.secret().map(|(_, secret)| secret.to_owned()),
            // A container's clock is on UTC.
            date: if place == Place::Host {
                jiff::ZonedDateTime::now().date()
            } else {
                jiff::tz::TimeZone::UTC.to_datetime(now()).date()
            },
        })
    };
    tokio::task::spawn_blocking(look).await.unwrap_or(Err("its files could not be read"))
}
