//! What CI says of a commit.

use std::collections::HashSet;

use drover_config::Forge;
use futures_util::StreamExt;
use hyper::Method;
use reqwest::Url;
use serde::Deserialize;

use super::client::{Client, DEADLINE, location};
use super::error::ForgeError;
use crate::git::Commit;

/// How much of a log's end is searched for its last error.
const LOG_WINDOW_BYTES: usize = 1 << 20;

pub(crate) struct FailedCheck {
    pub name: String,
    /// What the check itself reports.
    pub text: String,
    /// Its job in GitHub Actions, which has a log.
    pub actions_job: Option<u64>,
}

#[derive(Deserialize)]
struct Combined {
    statuses: Vec<Status>,
}

#[derive(Deserialize)]
struct Status {
    id: u64,
    context: String,
    #[serde(alias = "status")]
    state: String,
    description: Option<String>,
    target_url: Option<String>,
}

#[derive(Deserialize)]
struct CheckRuns {
    check_runs: Vec<CheckRun>,
}

#[derive(Deserialize)]
struct CheckRun {
    name: String,
    conclusion: Option<String>,
    html_url: Option<String>,
    #[serde(default)]
    output: Output,
}

#[derive(Default, Deserialize)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

impl Client {
    pub async fn failed_statuses(&self, commit: &Commit) -> Result<Vec<FailedCheck>, ForgeError> {
        let mut statuses: Vec<Status> = match self.forge {
            Forge::Github => {
                self.list_in(&format!("commits/{commit}/status"), |page: Combined| page.statuses).await?
            }
            // Only this list links its pages, and it has those too that a later one has replaced.
            _ => self.list(&format!("commits/{commit}/statuses")).await?,
        };
        statuses.sort_by_key(|status| std::cmp::Reverse(status.id));
        let mut contexts = HashSet::new();
        statuses.retain(|status| {
            contexts.insert(status.context.clone()) && ["failure", "error"].contains(&&*status.state)
        });
        let failed = |status: Status| FailedCheck {
            name: status.context,
            text: lines([status.description, status.target_url]),
            actions_job: None,
        };
        Ok(statuses.into_iter().map(failed).collect())
    }

    /// Gitea has none.
    pub async fn failed_check_runs(&self, commit: &Commit) -> Result<Vec<FailedCheck>, ForgeError> {
        if self.forge != Forge::Github {
            return Ok(Vec::new());
        }
        let mut runs =
            self.list_in(&format!("commits/{commit}/check-runs"), |page: CheckRuns| page.check_runs).await?;
        runs.retain(|run| matches!(run.conclusion.as_deref(), Some("failure" | "timed_out")));
        let failed = |CheckRun { name, html_url, output, .. }| FailedCheck {
            name,
            actions_job: html_url.as_deref().and_then(|url| url.rsplit_once("/job/")?.1.parse().ok()),
            text: lines([output.title, output.summary, output.text, html_url]),
        };
        Ok(runs.into_iter().map(failed).collect())
    }

    /// The end of a job's log, up to its last error. `None` if it is not to be had.
    pub async fn actions_log(&self, job: u64) -> Result<Option<String>, ForgeError> {
        let url = self.url(&format!("/repos/{}/actions/jobs/{job}/logs", self.project), &[])?;
        let (status, headers, body) = self.send_within_site(Method::GET, url.clone(), None, None).await?;
        let log = match location(&url, status, &headers) {
            Some(target) => self.download_end(target).await.ok(),
            None if status.is_success() => Some(body.into()),
            None => match self.explain(status, &headers, &body) {
                limit @ ForgeError::Transient { wait: Some(_), .. } => return Err(limit),
                _ => None,
            },
        };
        Ok(log.map(|log| up_to_last_error(&String::from_utf8_lossy(&log))))
    }

    /// It gets no token.
    async fn download_end(&self, url: Url) -> reqwest::Result<Vec<u8>> {
        let response = self.http.get(url).timeout(DEADLINE).send().await?.error_for_status()?;
        let (mut chunks, mut end) = (response.bytes_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            end.drain(..end.len().saturating_sub(LOG_WINDOW_BYTES));
            end.extend_from_slice(&chunk?);
        }
        Ok(end)
    }
}

fn lines(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Leaves out the clean-up that follows a failure, and the time at the start of each line.
fn up_to_last_error(log: &str) -> String {
    let without_time = |line| match str::split_once(line, ' ') {
        Some((time, rest)) if time.parse::<jiff::Timestamp>().is_ok() => rest,
        _ => line,
    };
    let mut lines: Vec<_> = log.trim_start_matches('\u{feff}').lines().map(without_time).collect();
    if let Some(last) = lines.iter().rposition(|line| line.starts_with("##[error]")) {
        lines.truncate(last + 1);
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_ends_at_its_last_error() {
        let lines = ["FAIL a", "##[error]Process completed with exit code 1.", "Post job cleanup."];
        let log = lines.map(|line| format!("2027-01-01T14:32:14.5612144Z {line}\r\n")).concat();
        assert_eq!(up_to_last_error(&log), lines[..2].join("\n"));
        assert_eq!(up_to_last_error("no time here\n"), "no time here");
    }
}
