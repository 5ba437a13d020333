//! HTTP calls that keep to a chat service's rate limits.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use drover_config::ChatService;
use http_body_util::{BodyExt, Limited};
use hyper::{HeaderMap, StatusCode};
use reqwest::{Client, RequestBuilder, Url};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::api::{ApiError, ApiResult};
use crate::support::http;

const TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);

const MAX_ANSWER_BYTES: usize = 16 << 20;

/// The time between two calls, which keeps below Discord's 50 a second.
const PACE: Duration = Duration::from_millis(22);

/// How often one call waits out a 429, and for how long at most.
const MAX_WAITS: u32 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub(super) struct Rest {
    service: ChatService,
    client: Client,
    /// The address of the API.
    base: String,
    /// When each route may next be called. A call holds its route's lock, so it knows of the limit that the last met.
    routes: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Instant>>>>,
    /// When any may next be called.
    next_call: Mutex<Instant>,
}

pub(super) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Rest {
    pub fn new(service: ChatService, client: Client, base: &str) -> Self {
        Self {
            service,
            client,
            base: base.into(),
            routes: Mutex::default(),
            next_call: Instant::now().into(),
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn request(&self, method: hyper::Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/{path}", self.base)).timeout(TIMEOUT)
    }

    /// Makes the call, and makes it again after a 429. `route` names the calls that share a limit.
    pub async fn call(&self, route: &str, request: impl Fn() -> RequestBuilder) -> ApiResult<Answer> {
        let route = self.route(route);
        let mut next_on_route = route.lock().await;
        for _ in 0..MAX_WAITS {
            sleep_until(*next_on_route).await;
            sleep_until(self.take_turn(Instant::now())).await;
            let (status, headers, bytes) = self.send(request(), MAX_ANSWER_BYTES).await?;
            let answer = Answer { status, headers, body: serde_json::from_slice(&bytes).unwrap_or_default() };
            *next_on_route = Instant::now() + answer.wait().min(LONGEST_WAIT);
            if status != StatusCode::TOO_MANY_REQUESTS {
                return Ok(answer);
            }
            if answer.body["global"] == true {
                self.take_turn(*next_on_route);
            }
        }
        Err(ApiError::Transient(format!(
            "{} is limiting the bot's calls; drover waits",
            self.service.title()
        )))
    }

    /// The address, if it is the API's own or one of these hosts under TLS. A message could name any other.
    pub fn trusted(&self, address: &str, hosts: &[&str]) -> ApiResult<Url> {
        let url = address.parse().ok().filter(|url| is_trusted(url, &self.base, hosts));
        url.ok_or_else(|| ApiError::refused(format!("it is not stored at {}", self.service.title())))
    }

    /// Sends or fetches a file.
    pub async fn transfer(&self, request: RequestBuilder, limit: usize) -> ApiResult<Vec<u8>> {
        match self.send(request.timeout(TRANSFER_TIMEOUT), limit).await? {
            (status, _, bytes) if status.is_success() => Ok(bytes),
            (status, ..) => Err(ApiError::refused(format!("{} answered {status}", self.service.title()))),
        }
    }

    pub fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> ApiError {
        let (service, cause) = (self.service.title(), http::cause(error));
        ApiError::Transient(format!("{service} cannot be reached ({cause}); check the network and any proxy"))
    }

    async fn send(
        &self,
        request: RequestBuilder,
        limit: usize,
    ) -> ApiResult<(StatusCode, HeaderMap, Vec<u8>)> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let (head, body) = hyper::Response::from(response).into_parts();
        if head.status.is_server_error() {
            let service = self.service.title();
            return Err(ApiError::Transient(format!("{service} answered {}; that should pass", head.status)));
        }
        let body =
            Limited::new(body, limit).collect().await.map_err(|error| match error
                .is::<http_body_util::LengthLimitError>(
            ) {
                true => ApiError::refused("it is too large"),
                false => self.unreachable(&*error),
            })?;
        Ok((head.status, head.headers, body.to_bytes().into()))
    }

    fn route(&self, name: &str) -> Arc<tokio::sync::Mutex<Instant>> {
        let mut routes = self.routes.lock().unwrap_or_else(PoisonError::into_inner);
        let is_limited =
            |next: &tokio::sync::Mutex<Instant>| next.try_lock().is_ok_and(|next| *next > Instant::now());
        routes.retain(|_, route| Arc::strong_count(route) > 1 || is_limited(route));
        routes.entry(name.to_owned()).or_insert_with(|| Arc::new(Instant::now().into())).clone()
    }

    /// Takes the first free time from `earliest` on.
    fn take_turn(&self, earliest: Instant) -> Instant {
        let mut next = self.next_call.lock().unwrap_or_else(PoisonError::into_inner);
        let turn = earliest.max(*next);
        *next = turn + PACE;
        turn
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// How long its route is closed.
    fn wait(&self) -> Duration {
        let seconds = |seconds: Option<f64>| Duration::try_from_secs_f64(seconds?).ok();
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            let asked = seconds(self.body["retry_after"].as_f64()).or(http::retry_after(&self.headers));
            return asked.unwrap_or(Duration::from_secs(5));
        }
        let reset = self
            .header("x-ratelimit-reset-after")
            .filter(|_| self.header("x-ratelimit-remaining") == Some("0"));
        seconds(reset.and_then(|text| text.parse().ok())).unwrap_or_default()
    }
}

fn is_trusted(url: &Url, api: &str, hosts: &[&str]) -> bool {
    let is_listed = url.scheme() == "https"
        && url.port().is_none()
        && url.domain().is_some_and(|host| hosts.contains(&host));
    is_listed || api.parse::<Url>().is_ok_and(|api| api.origin() == url.origin())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_fetched_only_from_the_service() {
        let trusts =
            |url: &str| is_trusted(&url.parse().unwrap(), "https://slack.com/api", &["files.slack.com"]);
        assert!(trusts("https://files.slack.com/a") && trusts("https://slack.com/b"));
        for url in [
            "http://files.slack.com/a",
            "https://files.slack.com:8443/a",
            "https://files.slack.com.example/a",
            "https://files.slack.com@example.com/a",
            "http://127.0.0.1/a",
            "file:///etc/passwd",
        ] {
            assert!(!trusts(url), "{url}");
        }
    }
}
