//! Finds out what an image holds, and which `claude` runs in it. That takes a container, so it is done once for each
//! image and `claude`.

use std::fmt::Debug;
use std::io;

use drover_config::Docker;
use drover_worker::{Client, Spawn};
use serde::{Deserialize, Serialize};

use super::certificates::{BUNDLE, BUNDLE_IS_WHOLE, reaches_no_host};
use super::owner::ContainerOwner;
use crate::job::{ExitReason, Failure};
use crate::launcher::version::ClaudeVersion;
use crate::launcher::worker::{self, Captured};
use crate::store::CacheEntry;
use crate::support::turns;

/// Prints the file `$1`, and nothing if there is none. An image needs no `cat`.
const PRINT_FILE: &str = r#"[[ ! -e $1 ]] || printf '%s\n' "$(<"$1")""#;

#[derive(Serialize, Deserialize)]
pub(in crate::launcher) struct ImageFacts {
    /// `None` if it cannot be read.
    pub passwd: Option<String>,
    pub group: Option<String>,
    pub has_time_zones: bool,
    /// It is looked at only for an agent that can reach a host.
    pub bundle_is_whole: bool,
    /// The `claude` on the image's PATH.
    pub own: Answer,
    pub own_path: String,
    pub lent: Answer,
}

/// What a `claude` does when it is asked for its version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::launcher) enum Answer {
    Version(ClaudeVersion),
    /// It prints something else, and has no complaint.
    NoVersion,
    /// It fails, with this complaint.
    Broken(String),
    /// It hangs, or is killed.
    Silent,
    Missing,
}

/// The facts as they were found under `key`, or else as `probe` finds them. `lends_script` is set if the `claude` that
/// is tried is a script.
pub(in crate::launcher) async fn cached(
    owner: &ContainerOwner,
    key: impl Debug,
    lends_script: bool,
    probe: impl Future<Output = Result<ImageFacts, Failure>>,
) -> Result<ImageFacts, Failure> {
    let docker = &owner.agent.docker;
    let key = (key, docker.variable("PATH"), docker.memory, docker.pids_limit, reaches_no_host(docker));
    let entry = CacheEntry::new(&owner.state, "image", key);
    let _turn = turns::take(entry.name(), || ()).await;
    if let Some(known) = entry.get() {
        return Ok(known);
    }
    let facts = probe.await?;
    // A script may wait for a network that it will never have. Anything else may answer the next time.
    if facts.own != Answer::Silent && (facts.lent != Answer::Silent || lends_script) {
        entry.put(&facts);
    }
    Ok(facts)
}

/// Asks a container of `image`, which has the `claude` that is lent at the path `lent`.
pub(in crate::launcher) async fn run(
    worker: &Client,
    docker: &Docker,
    image: &str,
    lent: Option<&str>,
) -> Result<ImageFacts, Failure> {
    ask(worker, docker, lent).await.map_err(|error| {
        ExitReason::Sandbox.because(match error.kind() {
            io::ErrorKind::NotFound if docker.variable("PATH").is_some() => {
                format!(
                    "the image {image} has no bash on the PATH of `docker.env`; add its folder, or install it"
                )
            }
            io::ErrorKind::NotFound => {
                format!("the image {image} needs bash; install it there, or choose another")
            }
            _ => format!(
                "cannot run bash in the image {image} ({error}); check that it is made for this engine"
            ),
        })
    })
}

async fn ask(worker: &Client, docker: &Docker, lent: Option<&str>) -> io::Result<ImageFacts> {
    let variables = [("HOME", "/tmp"), ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")];
    let variables = variables.into_iter().chain(docker.variable("PATH").map(|path| ("PATH", path)));
    let variables: Vec<_> = variables.map(|(name, value)| (name.into(), value.into())).collect();
    let bash = async |script: &str, argument: &str| {
        let command = ["bash", "-c", script, "drover", argument].map(Into::into).into();
        worker::run(worker, Spawn { command, variables: variables.clone(), ..Spawn::default() }).await
    };
    let read = async |file| bash(PRINT_FILE, file).await.map(|ran| ran.is_success.then_some(ran.stdout));
    let version = async |program, is_there: bool| match is_there {
        true => answer(bash(r#"exec "$1" --version"#, program).await),
        false => Ok(Answer::Missing),
    };
    let own = bash(r#"type -P "$1""#, "claude").await?;
    Ok(ImageFacts {
        passwd: read("/etc/passwd").await?,
        group: read("/etc/group").await?,
        has_time_zones: bash("[[ -e $1 ]]", "/usr/share/zoneinfo/Europe/Paris").await?.is_success,
        bundle_is_whole: !reaches_no_host(docker)
            && bash(BUNDLE_IS_WHOLE, BUNDLE).await.is_ok_and(|ran| ran.is_success),
        own: version("claude", own.is_success).await?,
        own_path: format!("{:.1000}", own.stdout.trim()),
        lent: version(lent.unwrap_or_default(), lent.is_some()).await?,
    })
}

fn answer(ran: io::Result<Captured>) -> io::Result<Answer> {
    match ran {
        Ok(ran)
            if ran.is_success
                && let Some(version) = ClaudeVersion::parse(&ran.stdout) =>
        {
            Ok(Answer::Version(version))
        }
        // A wrapper may succeed although what it starts has failed.
        Ok(ran) if ran.is_success && !ran.stdout.is_empty() && ran.stderr.is_empty() => Ok(Answer::NoVersion),
        Ok(ran) if ran.was_killed => Ok(Answer::Silent),
        Ok(ran) => {
            Ok(Answer::Broken(format!("{:.200}", ran.stderr.lines().next().unwrap_or("it says nothing"))))
        }
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Ok(Answer::Silent),
        Err(error) => Err(error),
    }
}
