//! Lets in only those who hold the token, and no other site that their browser has open.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use drover_config::Listener;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::error::HttpError;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const KEY: HeaderName = HeaderName::from_static("drover-key");

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(super) struct Guard {
    token: String,
    /// The cookie, as `name=value`. A browser shares cookies between ports, so the name holds ours. The value
    /// is a digest, since a token of the user's may hold characters that a cookie cannot.
    cookie: String,
    /// What a change needs beside the cookie, which servers on other ports see too. The page keeps it where
    /// no other port can reach it.
    key: String,
    names: Vec<String>,
}

/// What becomes of a request that is not refused.
enum Admission {
    Allowed,
    /// The visit trades the token for a cookie, and this redirect sets it.
    SignIn(Response),
}

pub(super) async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.admit(&request) {
        Ok(Admission::Allowed) => next.run(request).await,
        Ok(Admission::SignIn(redirect)) => redirect,
        Err(error) => error.into_response(),
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Guard {
    pub fn new(token: String, settings: &Listener, port: u16) -> Self {
        let names =
            ["localhost".to_owned(), settings.host.clone()].into_iter().chain(settings.allowed_hosts.clone());
        Self {
            cookie: format!("drover-{port}={}", hex(&Sha256::digest(&token))),
            key: hex(&Sha256::digest(format!("changes {token}"))),
            names: names.collect(),
            token,
        }
    }

    fn admit(&self, request: &Request) -> Result<Admission, HttpError> {
        let headers = request.headers();
        let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
        let forbidden = |why| Err(HttpError::new(StatusCode::FORBIDDEN, why));
        let Some(host) = text(headers, header::HOST).filter(|host| self.is_known_host(host)) else {
            return forbidden("that is not a name of this dashboard; `web.allowed_hosts` adds one");
        };
        let origin = text(headers, header::ORIGIN);
        if origin.is_some_and(|origin| origin.split_once("://").is_none_or(|(_, site)| site != host)) {
            return forbidden("requests from other sites are refused");
        }
        let query = Query::<HashMap<String, String>>::try_from_uri(request.uri()).unwrap_or_default();
        if only_reads && query.get("token").is_some_and(|token| constant_time_eq(token, &self.token)) {
            let cookie = [(header::SET_COOKIE, format!("{}; Path=/; HttpOnly; SameSite=Lax", self.cookie))];
            let path = request.uri().path().trim_start_matches(['/', '\\']);
            let redirect = Redirect::to(&format!("/{path}#key={}", self.key));
            return Ok(Admission::SignIn((cookie, redirect).into_response()));
        }
        if bearer(headers).is_some_and(|token| constant_time_eq(token, &self.token)) {
            return Ok(Admission::Allowed);
        }
        let mut cookies = text(headers, header::COOKIE).unwrap_or_default().split(';');
        match cookies.any(|cookie| constant_time_eq(cookie.trim(), &self.cookie)) {
            true if only_reads || text(headers, KEY).is_some_and(|key| constant_time_eq(key, &self.key)) => {
                Ok(Admission::Allowed)
            }
            true => forbidden("to make changes, open the address with ?token=TOKEN once more"),
            false => Err(HttpError::new(
                StatusCode::UNAUTHORIZED,
                "open the address that `drover start` printed, add ?token=TOKEN to this one, or send the token as a bearer",
            )),
        }
    }

    /// Whether `host` is an address or one of the dashboard's names. Another site can point a name of its own
    /// at this machine, but it cannot own an address.
    fn is_known_host(&self, host: &str) -> bool {
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.names.iter().any(|known| known.eq_ignore_ascii_case(name))
        })
    }
}

pub(super) fn constant_time_eq(shown: &str, secret: &str) -> bool {
    shown.as_bytes().ct_eq(secret.as_bytes()).into()
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    text(headers, header::AUTHORIZATION)?
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token)
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
