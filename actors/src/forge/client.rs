//! One call to a forge's API.

use std::time::Duration;

use bytes::Bytes;
use drover_config::{Agent, Environment, Forge, WorkSource};
use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT, ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH, LOCATION, USER_AGENT};
use hyper::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::error::{ForgeError, rate_limit};
use super::reply::{Answer, Cache, Reply};
use crate::support::http;

pub(super) const DEADLINE: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_REDIRECTS: usize = 3;
/// GitHub Enterprise Server knows the later ones only in its latest releases.
const GITHUB_API_VERSION: &str = "2022-11-28";
/// What GitHub asks for between two writes.
const GITHUB_WRITE_GAP: Duration = Duration::from_secs(1);

/// A forge's API, for one repository.
pub(crate) struct Client {
    pub(super) forge: Forge,
    pub(super) http: reqwest::Client,
    pub(super) api_url: String,
    /// `OWNER/NAME`.
    pub(super) project: String,
    pub(super) token_env: String,
    pub(super) cache: Cache,
    token: String,
    purpose: Purpose,
    next_write: Mutex<Instant>,
}

/// What a client is for, which decides the advice in its errors.
#[derive(Clone, Copy)]
enum Purpose {
    Pulls,
    Issues,
}

#[derive(Deserialize)]
pub(crate) struct Repository {
    /// Its `OWNER/NAME` today.
    pub full_name: String,
    /// Gitea has no pull requests to list while this is set, which it is for a moment after the first push too.
    #[serde(default)]
    pub empty: bool,
    #[serde(default)]
    archived: bool,
    pub permissions: Option<Permissions>,
}

/// What the token's user may do. The token itself may be allowed less.
#[derive(Deserialize)]
pub(crate) struct Permissions {
    pub push: bool,
    #[serde(default)]
    pub admin: bool,
}

impl Client {
    /// The client for the agent's `checkout`. Fails, with advice, if the agent lacks anything that a call needs.
    pub fn for_pulls(agent: &Agent, environment: &Environment) -> Result<Self, String> {
        let parts = agent.checkout.as_deref().and_then(|spec| {
            Some((spec.forge?, spec.api_url.clone()?, spec.project()?, spec.token_env.clone()?))
        });
        let parts = parts.ok_or("the repository has no forge; set `checkout.forge`")?;
        Self::new(Purpose::Pulls, parts, agent.forge_token(environment), environment)
    }

    pub fn for_issues(source: &WorkSource, environment: &Environment) -> Result<Self, String> {
        let parts =
            (source.forge, source.api_url.clone(), source.repo.clone(), source.auth.token_env.clone());
        Self::new(Purpose::Issues, parts, source.token(environment), environment)
    }

    fn new(
        purpose: Purpose,
        (forge, api_url, project, token_env): (Forge, String, String, String),
        token: Option<&str>,
        environment: &Environment,
    ) -> Result<Self, String> {
        let user = match purpose {
            Purpose::Pulls => "a pull request",
            Purpose::Issues => "`work_source`",
        };
        let token = token.map(Into::into).ok_or_else(|| {
            format!("{user} needs a token, and {token_env} is not set; set it in the environment or in .env")
        })?;
        let (http, cache, next_write) =
            (http::client(environment)?, Cache::new(), Mutex::new(Instant::now()));
        Ok(Self { forge, http, api_url, project, token_env, cache, token, purpose, next_write })
    }

    /// The repository, also if it has been renamed.
    pub async fn repository(&self) -> Result<Repository, ForgeError> {
        Ok(self.call(Method::GET, &format!("/repos/{}", self.project), &[], None).await?.body)
    }

    /// Fails if the token's user may only read a repository on Gitea, which lets such a user begin a push.
    pub async fn check_user(&self) -> Result<(), ForgeError> {
        match self.repository().await?.permissions {
            Some(Permissions { push: false, .. }) if self.forge == Forge::Gitea => {
                Err(ForgeError::refused(format!(
                    "the user of the token in {} may only read {}; give that user write access",
                    self.token_env, self.project
                )))
            }
            _ => Ok(()),
        }
    }

    /// A token for issues alone may not read the repository itself, and then passes.
    pub async fn check_not_archived(&self) -> Result<(), ForgeError> {
        match self.repository().await {
            Ok(Repository { archived: true, .. }) => Err(ForgeError::refused(format!(
                "{} is archived; unarchive it, or remove `work_source`",
                self.project
            ))),
            Err(error @ ForgeError::Transient { .. }) => Err(error),
            _ => Ok(()),
        }
    }

    /// Reads a path below the repository's.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ForgeError> {
        self.in_repository(Method::GET, path, None).await
    }

    /// Calls a path below the repository's.
    pub(super) async fn in_repository<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, ForgeError> {
        Ok(self.call(method, &format!("/repos/{}/{path}", self.project), &[], body.as_ref()).await?.body)
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Reply<T>, ForgeError> {
        self.call_at(method, &self.url(path, query)?, body).await
    }

    pub(super) fn url(&self, path: &str, query: &[(&str, &str)]) -> Result<Url, ForgeError> {
        let mut url = Url::parse(&format!("{}{path}", self.api_url))
            .map_err(|error| ForgeError::refused(error.to_string()))?;
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        Ok(url)
    }

    /// A read is conditional if the forge has tagged its last answer.
    pub(super) async fn call_at<T: DeserializeOwned>(
        &self,
        method: Method,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<Reply<T>, ForgeError> {
        let is_read = method == Method::GET;
        let cached = self.cache.get(url).filter(|_| is_read);
        let etag = cached.as_ref().map(|(etag, _)| etag);
        let (status, headers, bytes) = self.send_within_site(method, url.clone(), body, etag).await?;
        let (answer, is_unchanged) = match (cached, location(url, status, &headers)) {
            (Some((_, answer)), _) if status == StatusCode::NOT_MODIFIED => (answer, true),
            (_, Some(target)) => {
                let site = target.origin().ascii_serialization();
                return Err(self.bad_address(format!("the API has moved to {site}")));
            }
            _ if status == StatusCode::NO_CONTENT => (Answer::new(url, &headers, "null".into()), false),
            _ if status.is_success() => (Answer::new(url, &headers, bytes), false),
            _ => return Err(self.explain(status, &headers, &bytes)),
        };
        if let Some(etag) = headers.get(ETAG).filter(|_| is_read && !is_unchanged) {
            self.cache.insert(url, etag, &answer);
        }
        let not_ours = |error| self.bad_address(format!("the answer is not one of {} ({error})", self.forge));
        answer.parse(is_unchanged).map_err(not_ours)
    }

    /// Follows redirects, but none to another site, which would get the token.
    pub(super) async fn send_within_site(
        &self,
        method: Method,
        mut url: Url,
        body: Option<&Value>,
        etag: Option<&HeaderValue>,
    ) -> Result<(StatusCode, HeaderMap, Bytes), ForgeError> {
        for _ in 0..=MAX_REDIRECTS {
            let (status, headers, bytes) = self.send(method.clone(), url.clone(), body, etag).await?;
            match location(&url, status, &headers) {
                Some(target) if target.origin() == url.origin() => url = target,
                _ => return Ok((status, headers, bytes)),
            }
        }
        Err(self.bad_address("the API redirects without end".into()))
    }

    async fn send(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
        etag: Option<&HeaderValue>,
    ) -> Result<(StatusCode, HeaderMap, Bytes), ForgeError> {
        if self.forge == Forge::Github && method != Method::GET {
            let mut next_write = self.next_write.lock().await;
            tokio::time::sleep_until(*next_write).await;
            *next_write = Instant::now() + GITHUB_WRITE_GAP;
        }
        let mut call = self.http.request(method, url).bearer_auth(&self.token).timeout(DEADLINE);
        call = call.header(USER_AGENT, http::PRODUCT);
        call = match self.forge {
            Forge::Github => call
                .header(ACCEPT, "application/vnd.github+json")
                .header("X-GitHub-Api-Version", GITHUB_API_VERSION),
            _ => call.header(ACCEPT, "application/json"),
        };
        if let Some(etag) = etag {
            call = call.header(IF_NONE_MATCH, etag);
        }
        if let Some(body) = body {
            call = call.json(body);
        }
        let no_answer = |why| ForgeError::Transient {
            why: format!("no answer from {}: {why}", self.api_url),
            wait: None,
        };
        let response = call.send().await.map_err(|error| match error.is_builder() {
            true => ForgeError::refused(format!("the token in {} is not one line of text", self.token_env)),
            false => no_answer(http::cause(&error)),
        })?;
        let (head, body) = hyper::Response::from(response).into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| {
            match error.is::<http_body_util::LengthLimitError>() {
                true => ForgeError::refused("the forge's answer is over the limit of 16 MiB".into()),
                false => no_answer(http::cause(&*error)),
            }
        })?;
        Ok((head.status, head.headers, body.to_bytes()))
    }

    pub(super) fn explain(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> ForgeError {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let details = body["errors"].as_array().into_iter().flatten().map(|error| &error["message"]);
        let said: Vec<_> = [&body["message"]].into_iter().chain(details).filter_map(Value::as_str).collect();
        let said = said.join(": ").replace(&self.token, "[redacted]").replace("; ", ", ");
        let why = format!("the forge answered {status}: {said:.500}").trim_end_matches([':', ' ']).to_owned();
        if let Some(wait) = rate_limit(status, headers, &said) {
            return ForgeError::Transient { why, wait: Some(wait) };
        }
        let Self { project, token_env, api_url, .. } = self;
        let advice = match (status.as_u16(), self.purpose) {
            (408 | 500.., _) => return ForgeError::Transient { why, wait: http::retry_after(headers) },
            (401, _) => format!("; renew the token in {token_env}"),
            (403 | 404, Purpose::Pulls) => format!(
                "; check that {project} has pull requests turned on, and that the token in {token_env} may write the pull requests"
            ),
            (403 | 404 | 410, Purpose::Issues) => format!(
                "; check that {project} exists at {api_url} with issues turned on, and that the token in {token_env} may write the issues"
            ),
            _ => String::new(),
        };
        ForgeError::Refused { why: why + &advice, status: Some(status) }
    }

    fn bad_address(&self, why: String) -> ForgeError {
        ForgeError::refused(match self.purpose {
            Purpose::Pulls => format!("{why}; check `checkout.api_url`"),
            Purpose::Issues => format!("{why}; check `work_source.url`"),
        })
    }
}

/// Where a redirect leads.
pub(super) fn location(from: &Url, status: StatusCode, headers: &HeaderMap) -> Option<Url> {
    from.join(headers.get(LOCATION)?.to_str().ok()?).ok().filter(|_| status.is_redirection())
}

/// The text as one segment of a path.
pub(super) fn segment(text: &str) -> impl std::fmt::Display {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED)
}
