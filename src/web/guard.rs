//! Lets in only those who hold a token, and no other site that their browser has open.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use drover_config::Listener;

use super::error::HttpError;
use super::headers::{bearer, constant_time_eq, text};
use super::query::Parameters;
use super::role::Role;
use super::sign_in;
use super::tokens::Tokens;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

const KEY: HeaderName = HeaderName::from_static("drover-key");

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// What signing in and out needs, and so takes no token.
const PUBLIC: [&str; 4] = ["/sign-in", "/sign-out", "/app.css", "/icon.svg"];

pub(super) struct Guard {
    pub tokens: Arc<Tokens>,
    names: Vec<String>,
    /// That of `web.url`. A proxy may pass it on with another `Host`.
    public_origin: Option<String>,
}

/// What becomes of a request that is not refused.
enum Admission {
    Public,
    Allowed(Role),
    /// The sign-in page, or the redirect that sets the cookie.
    SignIn(Response),
}

pub(super) async fn check(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    let mut response = match guard.admit(&request) {
        Ok(Admission::Public) => next.run(request).await,
        Ok(Admission::Allowed(role)) => {
            request.extensions_mut().insert(role);
            next.run(request).await
        }
        Ok(Admission::SignIn(response)) => response,
        Err(error) => error.into_response(),
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Guard {
    pub fn new(tokens: Tokens, settings: &Listener) -> Self {
        let url = settings.url.as_ref().and_then(|url| url.parse::<Uri>().ok());
        let public = url.as_ref().and_then(|url| url.scheme().zip(url.authority()));
        let names = ["localhost", &settings.host].into_iter().chain(public.map(|(_, site)| site.host()));
        Self {
            tokens: Arc::new(tokens),
            names: names.map(Into::into).chain(settings.allowed_hosts.clone()).collect(),
            public_origin: public.map(|(scheme, site)| format!("{scheme}://{site}")),
        }
    }

    fn admit(&self, request: &Request) -> Result<Admission, HttpError> {
        let (headers, path) = (request.headers(), request.uri().path());
        self.check_site(headers)?;
        if PUBLIC.contains(&path) {
            return Ok(Admission::Public);
        }
        let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
        let query = Parameters::of(request.uri());
        let (token, next) = (query.get("token").filter(|_| only_reads), query.without("token").link(path));
        if let Some(grant) = token.and_then(|token| self.tokens.for_token(token)) {
            return Ok(Admission::SignIn(sign_in::welcome(&self.tokens, grant, &next, headers)));
        }
        let as_bearer = bearer(headers).and_then(|token| self.tokens.for_token(token));
        let Some(grant) = as_bearer.or_else(|| self.tokens.for_cookie(headers)) else {
            if only_reads && !path.starts_with("/api/") && path != "/metrics" {
                return Ok(Admission::SignIn(sign_in::page(&next, token.is_some())));
            }
            let why = "send the dashboard's token as a bearer, or sign in at /";
            return Err(HttpError::new(StatusCode::UNAUTHORIZED, why));
        };
        match grant.key() {
            _ if only_reads => {}
            None => return Err(forbidden("that is the viewer's token, which can only read")),
            Some(key)
                if as_bearer.is_some()
                    || text(headers, KEY).is_some_and(|sent| constant_time_eq(sent, &key)) => {}
            Some(_) => return Err(forbidden("to make changes, sign out and sign in once more")),
        }
        Ok(Admission::Allowed(grant.role))
    }

    fn check_site(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        let Some(host) = text(headers, header::HOST).filter(|host| self.is_known_host(host)) else {
            return Err(forbidden("that is not a name of this dashboard; `web.allowed_hosts` adds one"));
        };
        let is_own = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, site)| site == host)
                || self.public_origin.as_deref() == Some(origin)
        };
        match text(headers, header::ORIGIN).is_none_or(is_own) {
            true => Ok(()),
            false => Err(forbidden("requests from other sites are refused")),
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

fn forbidden(why: &str) -> HttpError {
    HttpError::new(StatusCode::FORBIDDEN, why)
}
