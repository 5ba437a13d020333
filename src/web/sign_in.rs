//! Trades a token for a cookie, and gives the cookie up again.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::SET_COOKIE;
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::post;

use super::tokens::{Grant, Tokens};

/// Anyone may send the form.
const MAX_FORM_BYTES: usize = 64 << 10;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    /// The page that was asked for.
    next: &'a str,
    is_wrong: bool,
}

pub(super) fn routes<S>(tokens: Arc<Tokens>) -> Router<S> {
    Router::new()
        .route("/sign-in", post(sign_in).get(async || page("/", false)))
        .route("/sign-out", post(sign_out))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .with_state(tokens)
}

pub(super) fn page(next: &str, is_wrong: bool) -> Response {
    (StatusCode::UNAUTHORIZED, Html(SignInPage { next, is_wrong }.to_string())).into_response()
}

/// Sets the cookie, and goes on to `next`, which can only be a page of the dashboard.
pub(super) fn welcome(tokens: &Tokens, grant: &Grant, next: &str, request: &HeaderMap) -> Response {
    let next = next.parse::<PathAndQuery>().map(|next| next.to_string());
    let next = next.ok().filter(|next| next.is_ascii()).unwrap_or_default();
    let address =
        format!("/{}#key={}", next.trim_start_matches(['/', '\\']), grant.key().unwrap_or_default());
    ([(SET_COOKIE, tokens.cookie(Some(grant), request))], Redirect::to(&address)).into_response()
}

async fn sign_in(State(tokens): State<Arc<Tokens>>, request: HeaderMap, form: Bytes) -> Response {
    let field = |name: &str| {
        form_urlencoded::parse(&form).find(|(key, _)| key == name).map(|(_, value)| value).unwrap_or_default()
    };
    match tokens.for_token(field("token").trim()) {
        Some(grant) => welcome(&tokens, grant, &field("next"), &request),
        None => page(&field("next"), true),
    }
}

async fn sign_out(State(tokens): State<Arc<Tokens>>, request: HeaderMap) -> impl IntoResponse {
    ([(SET_COOKIE, tokens.cookie(None, &request))], Redirect::to("/"))
}
