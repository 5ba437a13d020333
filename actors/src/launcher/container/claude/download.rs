//! Fetches Anthropic's Linux build of the version that drover is tested with.

use std::error::Error;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::LOCATION;
use reqwest::{Client, Response, Url};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWrite, AsyncWriteExt};

use crate::job::{ExitReason, Failure};
use crate::launcher::container::owner::ContainerOwner;
use crate::launcher::container::progress::ProgressSink;
use crate::launcher::version::ClaudeVersion;
use crate::support::text::{digest, hex};
use crate::support::{awake, http};

const RELEASES: &str = "https://downloads.claude.ai/claude-code-releases";
const MIRROR_VARIABLE: &str = "DROVER_CLAUDE_MIRROR";

const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const MAX_PROGRAM_BYTES: u64 = 2 << 30;
const MAX_REDIRECTS: usize = 5;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

type BoxError = Box<dyn Error + Send + Sync>;

/// The build for one architecture.
pub(in crate::launcher) struct Release<'a> {
    owner: &'a ContainerOwner,
    releases: &'a str,
    platform: String,
}

impl<'a> Release<'a> {
    pub fn new(owner: &'a ContainerOwner, architecture: &str) -> Self {
        let releases = owner.fleet.environment.get(MIRROR_VARIABLE).unwrap_or(RELEASES).trim_end_matches('/');
        Self { owner, releases, platform: format!("linux-{}", architecture.replace("amd64", "x64")) }
    }

    pub fn source(&self) -> String {
        format!("{} {}", self.releases, self.platform)
    }

    pub fn id(&self) -> String {
        format!("claude-{}-{:.8}", ClaudeVersion::TESTED, digest(self.source()))
    }

    /// Writes the program to `file`. Returns its length, and the file at its start.
    pub async fn fetch(
        &self,
        file: io::Result<std::fs::File>,
        progress: ProgressSink<'_>,
    ) -> Result<(u64, File), Failure> {
        let (Self { owner, releases, platform }, version) = (self, ClaudeVersion::TESTED);
        progress(&format!("fetching Claude Code {version} for {platform}"));
        let fetched = async { fetch(owner, &format!("{releases}/{version}"), platform, file?.into()).await };
        fetched.await.map_err(|error| {
            let host = Url::parse(releases).ok().and_then(|url| Some(url.host_str()?.to_owned()));
            let (host, why) = (host.unwrap_or(MIRROR_VARIABLE.into()), http::cause(&*error));
            ExitReason::Sandbox
                .because(format!("Claude Code {version} cannot be fetched from {host} ({why})"))
        })
    }
}

async fn fetch(
    owner: &ContainerOwner,
    release: &str,
    platform: &str,
    mut file: File,
) -> Result<(u64, File), BoxError> {
    let (client, mut manifest) = (http::client(&owner.fleet.environment)?, Vec::new());
    save(get(&client, &format!("{release}/manifest.json")).await?, &mut manifest, MAX_MANIFEST_BYTES).await?;
    let manifest: Value = serde_json::from_slice(&manifest).map_err(|_| "its manifest is not JSON")?;
    let expected = manifest["platforms"][platform]["checksum"].as_str();
    let expected = expected.ok_or_else(|| format!("its manifest has no build for {platform}"))?;

    let program = get(&client, &format!("{release}/{platform}/claude")).await?;
    let (length, checksum) = save(program, &mut file, MAX_PROGRAM_BYTES).await?;
    if !checksum.eq_ignore_ascii_case(expected) {
        return Err("its checksum is not the one in the manifest".into());
    }
    file.rewind().await?;
    Ok((length, file))
}

/// The request carries no secret, so it may follow redirects.
async fn get(client: &Client, url: &str) -> Result<Response, BoxError> {
    let mut url = Url::parse(url)?;
    for _ in 0..=MAX_REDIRECTS {
        let response = in_time(client.get(url.clone()).send()).await?;
        match (response.status(), response.headers().get(LOCATION)) {
            (status, _) if status.is_success() => return Ok(response),
            (status, Some(target)) if status.is_redirection() => {
                let next = url.join(target.to_str()?)?;
                if url.scheme() == "https" && next.scheme() != "https" {
                    return Err("it redirects to an address without TLS".into());
                }
                url = next;
            }
            (status, _) => return Err(format!("it answers {status}").into()),
        }
    }
    Err("it redirects too often".into())
}

/// Writes the body, and returns its length and its SHA-256.
async fn save(
    mut response: Response,
    to: &mut (impl AsyncWrite + Unpin),
    limit: u64,
) -> Result<(u64, String), BoxError> {
    let (mut length, mut hash) = (0, Sha256::new());
    while let Some(chunk) = in_time::<Option<Bytes>>(response.chunk()).await? {
        length += chunk.len() as u64;
        if length > limit {
            return Err(format!("it sends more than {limit} bytes").into());
        }
        hash.update(&chunk);
        to.write_all(&chunk).await?;
    }
    to.flush().await?;
    Ok((length, hex(&hash.finalize())))
}

async fn in_time<T>(step: impl Future<Output = reqwest::Result<T>>) -> Result<T, BoxError> {
    Ok(awake::timeout(LONGEST_SILENCE, step)
        .await
        .ok_or("it does not answer")?
        .map_err(reqwest::Error::without_url)?)
}
