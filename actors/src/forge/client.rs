//! One call to a forge's API, and whether it is worth another.

use std::time::Duration;

use drover_config::{Agent, Environment, Forge};
use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT, HeaderMap, LINK, LOCATION, USER_AGENT};
use hyper::{Method, StatusCode};
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::support::clock::now;
use crate::support::http;

const DEADLINE: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_REDIRECTS: usize = 3;
/// The wait that GitHub asks for after a rate limit that names none.
const RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);
/// GitHub Enterprise Server knows the later ones only in its latest releases.
const GITHUB_API_VERSION: &str = "2022-11-28";

/// A forge's API, for one repository.
pub(crate) struct Client {
    pub(super) forge: Forge,
    http: reqwest::Client,
    api_url: String,
    project: String,
    token: String,
    token_env: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ForgeError {
    /// It may work later: after `wait`, if the forge has said when.
    #[error("{why}")]
    Transient { why: String, wait: Option<Duration> },
    #[error("{why}")]
    Refused { why: String, status: Option<StatusCode> },
}

pub(super) struct Reply<T> {
    pub body: T,
    pub has_next_page: bool,
}

#[derive(Deserialize)]
pub(crate) struct Repository {
    /// Its `OWNER/NAME` today.
    pub full_name: String,
    /// Gitea has no pull requests to list while this is set, which it is for a moment after the first push too.
    #[serde(default)]
    pub empty: bool,
    permissions: Option<Permissions>,
}

/// What the token's user may do. The token itself may be allowed less.
#[derive(Deserialize)]
struct Permissions {
    push: bool,
}

impl Client {
    /// Fails, with advice, if the agent lacks anything that a call needs.
    pub fn new(agent: &Agent, environment: &Environment) -> Result<Self, String> {
        let parts = agent.checkout.as_deref().and_then(|spec| {
            Some((spec.forge?, spec.api_url.clone()?, spec.project()?, spec.token_env.clone()?))
        });
        let (forge, api_url, project, token_env) =
            parts.ok_or("the repository has no forge; set `checkout.forge`")?;
        let token = agent.forge_token(environment).ok_or_else(|| {
            format!("a pull request needs a token, and {token_env} is not set; set it in the environment or in .env")
        })?;
        Ok(Self { forge, http: http::client(environment)?, api_url, project, token: token.into(), token_env })
    }

    /// The repository, also if it has been renamed.
    pub async fn repository(&self) -> Result<Repository, ForgeError> {
        Ok(self.call(Method::GET, &format!("/repos/{}", self.project), &[], None).await?.body)
    }

    /// Fails if the token's user may only read a repository on Gitea, which lets such a user begin a push.
    pub async fn check_user(&self) -> Result<(), ForgeError> {
        match self.repository().await?.permissions {
            Some(Permissions { push: false }) if self.forge == Forge::Gitea => Err(refused(format!(
                "the user of the token in {} may only read {}; give that user write access",
                self.token_env, self.project
            ))),
            _ => Ok(()),
        }
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Reply<T>, ForgeError> {
        let mut url =
            Url::parse(&format!("{}{path}", self.api_url)).map_err(|error| refused(error.to_string()))?;
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        for _ in 0..=MAX_REDIRECTS {
            let (status, headers, bytes) = self.send(method.clone(), url.clone(), body).await?;
            let moved_to = headers.get(LOCATION).and_then(|target| url.join(target.to_str().ok()?).ok());
            match moved_to.filter(|_| status.is_redirection()) {
                Some(target) if target.origin() == url.origin() => url = target,
                Some(target) => {
                    let site = target.origin().ascii_serialization();
                    return Err(refused(format!("the API has moved to {site}; correct `checkout.api_url`")));
                }
                None if status.is_success() => {
                    let body = serde_json::from_slice(&bytes).map_err(|error| {
                        refused(format!(
                            "the answer is not one of {} ({error}); check `checkout.api_url`",
                            self.forge
                        ))
                    })?;
                    return Ok(Reply {
                        body,
                        has_next_page: header(&headers, LINK.as_str()).contains(r#"rel="next""#),
                    });
                }
                None => return Err(self.explain(status, &headers, &bytes)),
            }
        }
        Err(refused("the API redirects without end; check `checkout.api_url`".into()))
    }

    async fn send(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Result<(StatusCode, HeaderMap, bytes::Bytes), ForgeError> {
        let mut call = self.http.request(method, url).bearer_auth(&self.token).timeout(DEADLINE);
        call = call.header(USER_AGENT, concat!("drover/", env!("CARGO_PKG_VERSION")));
        call = match self.forge {
            Forge::Github => call
                .header(ACCEPT, "application/vnd.github+json")
                .header("X-GitHub-Api-Version", GITHUB_API_VERSION),
            _ => call.header(ACCEPT, "application/json"),
        };
        if let Some(body) = body {
            call = call.json(body);
        }
        let no_answer = |why| ForgeError::Transient {
            why: format!("no answer from {}: {why}", self.api_url),
            wait: None,
        };
        let response = call.send().await.map_err(|error| match error.is_builder() {
            true => refused(format!("the token in {} is not one line of text", self.token_env)),
            false => no_answer(http::cause(&error)),
        })?;
        let (head, body) = hyper::Response::from(response).into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES)
            .collect()
            .await
            .map_err(|error| no_answer(http::cause(&*error)))?;
        Ok((head.status, head.headers, body.to_bytes()))
    }

    fn explain(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> ForgeError {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let details = body["errors"].as_array().into_iter().flatten().map(|error| &error["message"]);
        let said: Vec<_> = [&body["message"]].into_iter().chain(details).filter_map(Value::as_str).collect();
        let said = said.join(": ").replace(&self.token, "[redacted]").replace("; ", ", ");
        let why = format!("the forge answered {status}: {said:.500}").trim_end_matches([':', ' ']).to_owned();
        if let Some(wait) = rate_limit(status, headers, &said) {
            return ForgeError::Transient { why, wait: Some(wait) };
        }
        let advice = match status.as_u16() {
            408 | 500.. => return ForgeError::Transient { why, wait: http::retry_after(headers) },
            401 => format!("; renew the token in {}", self.token_env),
            403 | 404 => format!(
                "; check that {} has pull requests turned on, and that the token in {} may write the pull requests",
                self.project, self.token_env
            ),
            _ => String::new(),
        };
        ForgeError::Refused { why: why + &advice, status: Some(status) }
    }
}

fn refused(why: String) -> ForgeError {
    ForgeError::Refused { why, status: None }
}

/// How long to wait, if this answer is a rate limit. GitHub may give one the status of any refusal and no header, so
/// that only its words tell.
fn rate_limit(status: StatusCode, headers: &HeaderMap, message: &str) -> Option<Duration> {
    let until_reset = || {
        let reset = header(headers, "x-ratelimit-reset").parse::<i64>().ok();
        let seconds = reset
            .filter(|_| header(headers, "x-ratelimit-remaining") == "0")?
            .saturating_sub(now().as_second());
        Some(Duration::from_secs(seconds.max(0).unsigned_abs() + 1))
    };
    let stated = http::retry_after(headers).or_else(until_reset);
    match status.as_u16() {
        403 if !message.contains("rate limit") => stated,
        403 | 429 => stated.or(Some(RATE_LIMIT_WAIT)),
        _ => None,
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_is_told_from_a_refusal_and_says_how_long_to_wait() {
        let wait = |status, headers: &[(&'static str, &str)], message| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            rate_limit(StatusCode::from_u16(status).unwrap(), &headers.collect(), message)
                .map(|wait| wait.as_secs())
        };
        let reset = (now().as_second() + 600).to_string();
        let (spent, left) = (("x-ratelimit-remaining", "0"), ("x-ratelimit-remaining", "7"));
        assert_eq!(wait(403, &[("retry-after", "5"), spent, ("x-ratelimit-reset", &reset)], ""), Some(5));
        assert!(wait(403, &[spent, ("x-ratelimit-reset", &reset)], "").is_some_and(|wait| wait > 500));
        assert_eq!(wait(403, &[spent, ("x-ratelimit-reset", "1")], ""), Some(1));
        assert_eq!(wait(403, &[left], "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(wait(429, &[], ""), Some(60));
        assert_eq!(wait(403, &[left, ("x-ratelimit-reset", &reset)], "Resource not accessible"), None);
        assert_eq!(wait(404, &[("retry-after", "5")], ""), None);
    }
}
