//! Takes a job's calls to the model's API, and puts the real credential on them.

use std::sync::Arc;

use drover_config::{Credential, Fleet, Login, SecretKind, Secrets};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, HOST, HeaderMap, HeaderName, HeaderValue,
};
use hyper::{Method, Request, Response, StatusCode};
use serde_json::json;
use subtle::ConstantTimeEq;

use super::notice::Notice;
use super::reply::{Reply, reply, strip_hop_by_hop, whole};
use crate::actor::Reporter;
use crate::policy::budget::Allowance;
use crate::support::http;
use crate::support::lines::{Line, MAX_LINE_BYTES, Splitter};
use crate::usage::{Meter, MeterFeed};

const ROUTES: [&str; 2] = ["/v1/messages", "/v1/messages/count_tokens"];
const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
const LIMIT_STATUS: &str = "anthropic-ratelimit-unified-status";
const MAX_ERROR_BYTES: usize = 1 << 20;

/// Serves one job's calls to the model's API, and meters them.
pub(crate) struct Broker {
    pub fleet: Arc<Fleet>,
    pub upstream: String,
    /// `None` if the container holds the credential itself, and only lacks a way to the API.
    pub injector: Option<CredentialInjector>,
    pub meter: Meter,
    pub secrets: Arc<Secrets>,
    pub allowance: Option<Allowance>,
    pub notices: Reporter<Notice>,
}

/// Replaces a job's placeholder with the real credential.
pub(crate) struct CredentialInjector {
    pub placeholder: String,
    pub credential: Credential,
    /// More headers, one to a line.
    pub headers: String,
}

/// Reads the usage in a reply as it goes by.
struct UsageReader {
    meter: MeterFeed,
    lines: Splitter,
}

impl Broker {
    pub(super) async fn answer(&self, request: Request<Incoming>) -> Reply {
        let (mut head, body) = request.into_parts();
        if head.method != Method::POST || !ROUTES.contains(&head.uri.path()) {
            return refusal(StatusCode::FORBIDDEN, "permission_error", "only the Messages API is passed on");
        }
        if self.injector.as_ref().is_some_and(|injector| !injector.is_shown_in(&head.headers)) {
            return refusal(
                StatusCode::UNAUTHORIZED,
                "authentication_error",
                "that is not this job's placeholder",
            );
        }
        if let Some(spent) = self.allowance.filter(|allowance| allowance.is_spent_by(self.meter.cost_usd())) {
            self.notices.report(Notice::OverBudget);
            return refusal(StatusCode::PAYMENT_REQUIRED, "billing_error", &spent.to_string());
        }
        strip_hop_by_hop(&mut head.headers);
        head.headers.remove(HOST);
        // The meter cannot read a compressed reply.
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let path = head.uri.path_and_query().map_or("", |path| path.as_str());
        self.forward(path, head.headers, body).await.unwrap_or_else(|why| {
            let why = format!("cannot reach the API at {}: {why}", self.upstream);
            let why = self.fleet.secrets.redact(&why).into_owned();
            let refusal = refusal(StatusCode::BAD_GATEWAY, "api_error", &why);
            self.notices.report(Notice::Warning(why));
            refusal
        })
    }

    async fn forward(&self, path: &str, mut headers: HeaderMap, body: Incoming) -> Result<Reply, String> {
        let secret =
            self.injector.as_ref().map(|injector| injector.sign(&mut headers, &self.fleet)).transpose()?;
        let call = http::client(&self.fleet.environment)?
            .post(format!("{}{path}", self.upstream.trim_end_matches('/')))
            .headers(headers)
            .body(reqwest::Body::wrap(body));
        let (mut head, body) =
            Response::from(call.send().await.map_err(|error| http::cause(&error))?).into_parts();
        strip_hop_by_hop(&mut head.headers);
        if head.status.is_success() {
            let mut reader = UsageReader {
                meter: self.meter.feed(self.secrets.clone()),
                lines: Splitter::new(MAX_LINE_BYTES),
            };
            let metered = body.map_frame(move |frame| {
                frame.data_ref().inspect(|bytes| reader.feed(bytes));
                frame
            });
            return Ok(Response::from_parts(head, metered.map_err(Into::into).boxed_unsync()));
        }
        if head.headers.get(LIMIT_STATUS).is_some_and(|status| status == "rejected") {
            self.meter.note_usage_limit();
        }
        // Some gateways quote the credential that they refuse.
        let text =
            Limited::new(body, MAX_ERROR_BYTES).collect().await.map(|all| all.to_bytes()).unwrap_or_default();
        let text = match secret {
            Some(secret) => String::from_utf8_lossy(&text).replace(&secret, "[redacted]").into(),
            None => text,
        };
        head.headers.remove(CONTENT_LENGTH);
        Ok(Response::from_parts(head, whole(text)))
    }
}

impl CredentialInjector {
    fn is_shown_in(&self, headers: &HeaderMap) -> bool {
        let shown = [API_KEY, AUTHORIZATION].into_iter().filter_map(|name| headers.get(name)?.to_str().ok());
        shown
            .map(|value| value.trim_start_matches("Bearer "))
            .any(|value| value.as_bytes().ct_eq(self.placeholder.as_bytes()).into())
    }

    /// Puts the credential into `headers`, and returns it. A login is read for each call, as Claude Code may have
    /// refreshed it.
    fn sign(&self, headers: &mut HeaderMap, fleet: &Fleet) -> Result<String, String> {
        let is_refreshed = matches!(&self.credential, Credential::Login(login) if login.kind() == SecretKind::SubscriptionToken);
        let fresh = is_refreshed.then(|| Login::read(&fleet.environment));
        let fresh = fresh.flatten().map(Credential::Login);
        let (kind, secret) =
            fresh.as_ref().unwrap_or(&self.credential).secret().ok_or("there is no credential")?;
        let (name, value) = match kind {
            SecretKind::ApiKey => (API_KEY, secret.to_owned()),
            SecretKind::BearerToken | SecretKind::SubscriptionToken => {
                (AUTHORIZATION, format!("Bearer {secret}"))
            }
        };
        let mut value = HeaderValue::try_from(value).map_err(|_| "the credential is not one line of text")?;
        value.set_sensitive(true);
        headers.remove(API_KEY);
        headers.remove(AUTHORIZATION);
        headers.insert(name, value);
        headers.extend(self.headers.lines().filter_map(|line| {
            let (name, value) = line.split_once(':')?;
            Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse().ok()?))
        }));
        Ok(secret.to_owned())
    }
}

impl UsageReader {
    fn feed(&mut self, bytes: &Bytes) {
        self.lines.feed(bytes).into_iter().for_each(|line| self.read(line));
    }

    fn read(&mut self, (Line::Whole(line) | Line::Cut(line)): Line) {
        if memchr::memmem::find(&line, b"\"usage\"").is_some()
            && let Ok(event) = serde_json::from_slice(line.strip_prefix(b"data:").unwrap_or(&line))
        {
            self.meter.see(event);
        }
    }
}

/// A reply that is not streamed is one line, with no line end.
impl Drop for UsageReader {
    fn drop(&mut self) {
        self.lines.finish().into_iter().for_each(|line| self.read(line));
    }
}

/// An error in the API's own shape, so that `claude` shows its message.
fn refusal(status: StatusCode, kind: &str, message: &str) -> Reply {
    let body = json!({"type": "error", "error": {"type": kind, "message": format!("drover: {message}")}});
    let mut refusal = reply(status, "application/json", body.to_string());
    if status.is_client_error() {
        refusal.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    refusal
}
