//! `POST /hooks/<agent>/<schedule>` starts a job.

mod call;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use drover_actors::{FleetHandle, JobRequest, Origin};
use drover_config::{Fleet, Timing};
use futures_util::StreamExt;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::task::AbortOnDropHandle;

use self::call::{Call, payload};
use super::BoundListener;
use super::error::HttpError;
use super::headers::{bearer, constant_time_eq};
use crate::digest::hex;

const BODY_DEADLINE: Duration = Duration::from_secs(15);

/// The memory for all the bodies that are being read, since a signature can be checked only at their end.
const BUFFER_BYTES: usize = 64 << 20;

/// Each schedule takes a burst of this many calls, and then one a second.
const BURST: u32 = 100;
const REFILL_INTERVAL: Duration = Duration::from_secs(1);

const MAX_DELIVERY_BYTES: usize = 256;

struct Webhooks {
    fleet: FleetHandle,
    buffer: Semaphore,
    /// When each schedule's allowance will be whole again.
    refilled_at: Mutex<HashMap<(String, String), Instant>>,
    refusal_logged_at: Mutex<Option<Instant>>,
}

pub fn secret(fleet: &Fleet) -> Result<&str> {
    let name = fleet.settings.webhooks.secret_env.as_deref().context("`webhooks.secret_env` is not set")?;
    fleet
        .environment
        .get(name)
        .with_context(|| format!("webhooks need their secret: set {name} in the environment or in .env"))
}

pub fn serve(bound: BoundListener, fleet: FleetHandle) -> AbortOnDropHandle<()> {
    let health = super::health::routes(fleet.clone());
    let webhooks = Webhooks {
        fleet,
        buffer: Semaphore::new(BUFFER_BYTES),
        refilled_at: Mutex::default(),
        refusal_logged_at: Mutex::default(),
    };
    let unknown = async || HttpError::new(StatusCode::NOT_FOUND, "POST to /hooks/<agent>/<schedule>");
    bound.serve(
        Router::new()
            .route("/hooks/{agent}/{schedule}", post(receive))
            .fallback(unknown)
            .method_not_allowed_fallback(async || {
                HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "a webhook is a POST")
            })
            .with_state(Arc::new(webhooks))
            .merge(health),
    )
}

async fn receive(
    State(webhooks): State<Arc<Webhooks>>,
    Path((agent, schedule)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Value>), HttpError> {
    let header = |name: &str| {
        headers.get(name).and_then(|value| value.to_str().ok()).filter(|value| !value.is_empty())
    };
    let config = webhooks.fleet.config().await?;
    // A reload can change the secret, or turn webhooks off.
    let secret = match secret(&config) {
        Ok(secret) if config.settings.webhooks.enabled => secret,
        _ => return Err(webhooks.refuse("webhooks are off, or their secret is not set")),
    };
    let signature = header("x-hub-signature-256");
    match (signature, header("x-gitlab-token").or(bearer(&headers))) {
        (None, None) => {
            return Err(
                webhooks.refuse("sign the body in X-Hub-Signature-256, or send the secret as a bearer token")
            );
        }
        (None, Some(token)) if !constant_time_eq(token, secret) => {
            return Err(webhooks.refuse("the token is not the secret"));
        }
        _ => {}
    }
    let late = |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 15 s");
    let (body, _permit) = tokio::time::timeout(BODY_DEADLINE, webhooks.read(body)).await.map_err(late)??;
    let payload = payload(&headers, &body);
    // GitHub signs a form as it is sent, and Gitea signs the payload in it.
    let matches =
        |signature| [&body, payload.as_bytes()].iter().any(|signed| is_signed(signed, secret, signature));
    if !signature.is_none_or(matches) {
        return Err(webhooks
            .refuse("the signature does not match; it is `sha256=` and the body's HMAC-SHA256 in hex"));
    }
    // A mistyped address must not look healthy.
    let found = config.agents.get(agent.as_str()).and_then(|agent| agent.schedules.get(&schedule));
    let found = found.filter(|found| found.timing == Timing::Webhook);
    if found.is_some() && header("x-github-event") == Some("ping") {
        return Ok((StatusCode::OK, Json(json!({"job": null}))));
    }
    let named = ["x-github-delivery", "idempotency-key"].into_iter().filter_map(|name| headers.get(name));
    let delivery = named.map(|id| id.as_bytes()).find(|id| !id.is_empty());
    if delivery.is_some_and(|delivery| delivery.len() > MAX_DELIVERY_BYTES) {
        return Err(HttpError::new(
            StatusCode::BAD_REQUEST,
            "the delivery's id is over the limit of 256 bytes",
        ));
    }
    let filter = found.and_then(|found| found.filter.clone()).unwrap_or_default();
    let taken = match Call::new(&headers, payload).apply(&filter) {
        Ok(taken) => taken,
        Err(why) => {
            tracing::info!(agent, schedule, "skipped a webhook: {why}");
            return Ok((StatusCode::OK, Json(json!({"skipped": why}))));
        }
    };
    webhooks.check_rate_limit((agent.clone(), schedule.clone()))?;
    let mut request = JobRequest::new(&agent);
    (request.schedule, request.subject, request.event) = (Some(schedule), taken.subject, taken.event);
    request.origin = Origin::Webhook {
        body: taken.body,
        delivery: delivery
            .map(|id| str::from_utf8(id).map_or_else(|_| id.escape_ascii().to_string(), Into::into)),
    };
    Ok((StatusCode::ACCEPTED, Json(json!({"job": webhooks.fleet.submit(request).await?}))))
}

impl Webhooks {
    /// The error for a caller that is not authorized. Anyone can cause it, so it is logged at most once a
    /// minute.
    fn refuse(&self, why: &str) -> HttpError {
        let mut logged_at = self.refusal_logged_at.lock().unwrap_or_else(PoisonError::into_inner);
        if logged_at.is_none_or(|then| then.elapsed() > Duration::from_secs(60)) {
            *logged_at = Some(Instant::now());
            tracing::warn!("refused a webhook: {why}");
        }
        HttpError::new(StatusCode::UNAUTHORIZED, why)
    }

    async fn read(&self, body: Body) -> Result<(Vec<u8>, SemaphorePermit<'_>), HttpError> {
        let too_large =
            || HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over the limit of 4 MiB");
        let busy =
            |_| HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "too many bodies are arriving at once");
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut permit = self.buffer.try_acquire_many(0).map_err(busy)?;
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| HttpError::new(StatusCode::BAD_REQUEST, "the body broke off"))?;
            if bytes.len() + chunk.len() > JobRequest::MAX_PROMPT_BYTES {
                drop((bytes, permit));
                // A client that is still sending would not see the answer.
                while let Some(Ok(_)) = chunks.next().await {}
                return Err(too_large());
            }
            permit.merge(self.buffer.try_acquire_many(chunk.len() as u32).map_err(busy)?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, permit))
    }

    fn check_rate_limit(&self, schedule: (String, String)) -> Result<(), HttpError> {
        let mut all = self.refilled_at.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        all.retain(|_, refilled_at| *refilled_at > now);
        let refilled_at = all.entry(schedule).or_insert(now);
        if *refilled_at >= now + REFILL_INTERVAL * BURST {
            return Err(HttpError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "this schedule takes 100 calls at once, and then one a second",
            ));
        }
        *refilled_at += REFILL_INTERVAL;
        Ok(())
    }
}

fn is_signed(body: &[u8], secret: &str, signature: &str) -> bool {
    let Ok(mac) = Hmac::<Sha256>::new_from_slice(secret.as_bytes()) else { return false };
    constant_time_eq(
        &signature.to_ascii_lowercase(),
        &format!("sha256={}", hex(&mac.chain_update(body).finalize().into_bytes())),
    )
}
