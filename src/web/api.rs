//! `/api`: the commands, in the shapes that `--json` prints.

use std::convert::Infallible;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use drover_actors::{
    Answer, CostFilter, FleetHandle, History, JobRequest, LogPage, Origin, PauseScope, SessionRequest, View,
};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::error::HttpError;
use super::history::{check_agent, find_job, find_jobs, read};
use super::query::Parameters;
use crate::control::Restore;
use crate::location::Location;
use crate::output::payloads;
use crate::search::JobSearch;
use crate::service::{Options, Service};

const MAX_ROWS: u32 = 1000;

/// The shortest time between two events. Changes that come faster are told as one.
const EVENT_INTERVAL: Duration = Duration::from_millis(250);

type Fleet = State<FleetHandle>;
type Reply = Result<Json<Value>, HttpError>;
type Accepted = Result<(StatusCode, Json<Value>), HttpError>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    agent: Option<String>,
    limit: Option<u32>,
    days: Option<NonZeroU16>,
    before: Option<u64>,
    #[serde(default)]
    all: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Diff {
    stat: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Trigger {
    prompt: Option<String>,
    schedule: Option<String>,
    subject: Option<String>,
    fresh: bool,
    resume: Option<String>,
    fork: bool,
    #[serde(rename = "idempotencyKey")]
    idempotency_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FollowUp {
    prompt: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Message {
    text: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rerun {}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Cancel {
    force: bool,
    run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scope {
    agent: Option<String>,
    schedule: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Denial {
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Backup {
    path: PathBuf,
    #[serde(default)]
    force: bool,
}

pub(super) fn routes() -> Router<FleetHandle> {
    Router::new()
        .route(
            "/status",
            get(async |State(fleet): Fleet| fleet.status().await.map(Json).map_err(HttpError::from)),
        )
        .route("/events", get(events))
        .route("/agents/{name}", get(agent))
        .route("/agents/{name}/trigger", post(trigger))
        .route("/jobs", get(jobs))
        .route("/jobs/{id}", get(job))
        .route("/jobs/{id}/logs", get(logs))
        .route("/jobs/{id}/diff", get(diff))
        .route("/jobs/{id}/follow-up", post(follow_up))
        .route("/jobs/{id}/rerun", post(rerun))
        .route("/jobs/{id}/send", post(send))
        .route("/jobs/{id}/cancel", post(cancel))
        .route(
            "/approvals",
            get(async |State(fleet): Fleet| -> Reply {
                Ok(Json(json!({"approvals": fleet.approvals().await?})))
            }),
        )
        .route("/approvals/{id}/approve", post(async |fleet, id| answer(fleet, id, Answer::Approve).await))
        .route(
            "/approvals/{id}/deny",
            post(async |fleet, id, body: Bytes| {
                answer(fleet, id, Answer::Deny(parse::<Denial>(&body)?.reason)).await
            }),
        )
        .route("/pause", post(async |fleet, body| set_paused(fleet, body, true).await))
        .route("/resume", post(async |fleet, body| set_paused(fleet, body, false).await))
        .route(
            "/reload",
            post(async |State(fleet): Fleet| -> Reply {
                Ok(Json(json!({"success": true, "changes": fleet.reload().await?})))
            }),
        )
        .route("/backup", post(backup))
        .route("/restore", post(restore))
        .route("/service", get(service))
        .route("/costs", get(costs))
        .route("/sessions", get(sessions))
        .route("/containers", get(containers))
        .route("/nodes", get(nodes))
        .fallback(async || HttpError::new(StatusCode::NOT_FOUND, "the API has no such route"))
        .layer(axum::middleware::map_response(as_json))
}

/// Turns axum's own refusals, which are plain text, into JSON.
async fn as_json(response: Response) -> Response {
    let status = response.status();
    if status.is_success()
        || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
    {
        return response;
    }
    let said = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let message =
        if said.is_empty() { status.to_string() } else { String::from_utf8_lossy(&said).into_owned() };
    HttpError::new(status, &message).into_response()
}

/// Parses a JSON body. An empty one stands for `{}`.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, HttpError> {
    let bad = |error| HttpError::new(StatusCode::BAD_REQUEST, &format!("cannot read the body: {error}"));
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(bad)
}

async fn events(State(fleet): Fleet) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let changes = fleet.changes().then(|()| tokio::time::sleep(EVENT_INTERVAL));
    Sse::new(changes.map(|()| Ok(Event::default().retry(Duration::from_secs(1)).data("changed"))))
        .keep_alive(KeepAlive::default())
}

async fn agent(State(fleet): Fleet, Path(name): Path<String>) -> Reply {
    let status = fleet.view(View::Agent(name.clone())).await?;
    Ok(Json(payloads::agent(&status, status.agent(&name)?)))
}

async fn jobs(State(fleet): Fleet, query: Parameters) -> Result<impl IntoResponse, HttpError> {
    let search: JobSearch = query.parse()?;
    let limit = search.limit().min(MAX_ROWS);
    let list = find_jobs(&fleet, limit, search).await?;
    let state = fleet.state().clone();
    let history = spawn_blocking(move || History::open(&state)).await.map_err(HttpError::internal)??;
    // A thread is taken for one job at a time, so a slow reader holds none.
    let pieces = stream::unfold(payloads::jobs(history, list, limit), async |mut pieces| {
        spawn_blocking(move || Some((pieces.next()?, pieces))).await.ok()?
    });
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(pieces)))
}

async fn job(State(fleet): Fleet, Path(id): Path<String>) -> Reply {
    let show = move |history: &History| {
        let job = history.job_named(&id)?;
        Ok(Json(json!({"job": job, "run": history.run(&job.run_id)?})))
    };
    read(&fleet, show).await
}

async fn logs(
    State(fleet): Fleet,
    Path(id): Path<String>,
    Query(Filter { limit, before, .. }): Query<Filter>,
) -> Reply {
    let page = move |history: &History| {
        let job = history.job_named(&id)?;
        job.check_log()?;
        let limit = limit.unwrap_or(MAX_ROWS).min(MAX_ROWS) as usize;
        let page = LogPage::last(&job, 0..before.unwrap_or(u64::MAX), limit).map_err(HttpError::internal)?;
        let entries: Vec<_> = page.lines.iter().map(|line| payloads::log_entry(&job, line)).collect();
        Ok(Json(json!({"logs": entries, "start": page.start})))
    };
    read(&fleet, page).await
}

async fn diff(State(fleet): Fleet, Path(id): Path<String>, Query(Diff { stat }): Query<Diff>) -> Reply {
    let state = fleet.state().clone();
    let payload = move |history: &History| {
        let job = history.job_named(&id)?;
        payloads::diff(&job, state.diff(&job)?, stat).map(Json).map_err(HttpError::internal)
    };
    read(&fleet, payload).await
}

async fn costs(State(fleet): Fleet, Query(Filter { agent, days, .. }): Query<Filter>) -> Reply {
    check_agent(&fleet, agent.clone()).await?;
    let filter = CostFilter::last_days(
        days.map_or(30, NonZeroU16::get),
        fleet.config().await?.settings.timezone.0.clone(),
        agent,
    );
    read(&fleet, move |history| Ok(Json(payloads::costs(&history.costs(&filter)?, &filter)))).await
}

async fn sessions(State(fleet): Fleet, Query(Filter { agent, all, .. }): Query<Filter>) -> Reply {
    check_agent(&fleet, agent.clone()).await?;
    read(&fleet, move |history| Ok(Json(payloads::sessions(&history.sessions(agent.as_deref(), all)?)))).await
}

async fn nodes(State(fleet): Fleet) -> Reply {
    let found = drover_actors::nodes(&*fleet.config().await?, fleet.state()).await;
    Ok(Json(json!({"nodes": found.map_err(|why| HttpError::new(StatusCode::BAD_GATEWAY, &why))?})))
}

async fn containers(State(fleet): Fleet) -> Reply {
    let found = drover_actors::containers(&fleet.config().await?.environment, fleet.state()).await;
    Ok(Json(json!({"containers": found.map_err(|why| HttpError::new(StatusCode::BAD_GATEWAY, &why))?})))
}

async fn trigger(State(fleet): Fleet, Path(name): Path<String>, body: Bytes) -> Accepted {
    let Trigger { prompt, schedule, subject, fresh, resume, fork, idempotency_key } = parse(&body)?;
    if fresh && (fork || resume.is_some()) {
        return Err(HttpError::new(StatusCode::BAD_REQUEST, "`fresh` cannot go with `resume` or `fork`"));
    }
    let mut request = JobRequest::new(&name);
    request.prompt = prompt;
    request.schedule = schedule;
    request.subject = subject;
    request.idempotency_key = idempotency_key;
    request.session = SessionRequest::from_flags(fresh, resume, fork);
    submit(&fleet, request).await
}

async fn follow_up(State(fleet): Fleet, Path(id): Path<String>, body: Bytes) -> Accepted {
    let FollowUp { prompt } = parse(&body)?;
    let job = find_job(&fleet, id).await?;
    let mut request = JobRequest::new(&job.agent);
    request.prompt = Some(prompt);
    request.session = SessionRequest::Resume(job.id.to_string());
    submit(&fleet, request).await
}

async fn rerun(State(fleet): Fleet, Path(id): Path<String>, body: Bytes) -> Accepted {
    let Rerun {} = parse(&body)?;
    let job = find_job(&fleet, id).await?;
    let mut request = JobRequest::new(&job.agent);
    request.rerun = Some(job.id);
    submit(&fleet, request).await
}

async fn send(State(fleet): Fleet, Path(id): Path<String>, body: Bytes) -> Reply {
    let Message { text } = parse(&body)?;
    let job = find_job(&fleet, id).await?;
    fleet.send(job.id.clone(), text).await?;
    Ok(Json(payloads::sent(&job.id)))
}

async fn submit(fleet: &FleetHandle, mut request: JobRequest) -> Accepted {
    request.origin = Origin::Web;
    Ok((StatusCode::ACCEPTED, Json(json!({"success": true, "job": fleet.submit(request).await?}))))
}

async fn cancel(State(fleet): Fleet, Path(id): Path<String>, body: Bytes) -> Reply {
    let Cancel { force, run } = parse(&body)?;
    let job = find_job(&fleet, id).await?;
    if run {
        return Ok(Json(payloads::run_cancelled(&fleet.cancel_run(job.run_id, force).await?)));
    }
    Ok(Json(payloads::cancelled(&fleet.cancel(job.id, force).await?, force)?))
}

async fn answer(State(fleet): Fleet, Path(id): Path<String>, answer: Answer) -> Reply {
    Ok(Json(json!({"success": true, "approval": fleet.answer(id, answer).await?})))
}

async fn set_paused(State(fleet): Fleet, body: Bytes, paused: bool) -> Reply {
    let Scope { agent, schedule } = parse(&body)?;
    let scope = match (agent.clone(), schedule.clone()) {
        (Some(agent), Some(schedule)) => PauseScope::Schedule(agent, schedule),
        (Some(agent), None) => PauseScope::Agent(agent),
        (None, None) => PauseScope::Fleet,
        (None, Some(_)) => return Err(HttpError::new(StatusCode::BAD_REQUEST, "a schedule needs its agent")),
    };
    fleet.set_paused(scope, paused).await?;
    Ok(Json(json!({"success": true, "paused": paused, "agent": agent, "schedule": schedule})))
}

async fn backup(State(fleet): Fleet, body: Bytes) -> Reply {
    let Backup { path, force } = parse(&body)?;
    check_absolute(&path)?;
    let (state, config) = (fleet.state().clone(), fleet.config().await?);
    let made = spawn_blocking(move || state.back_up(&path, force, &config.environment)).await;
    Ok(Json(payloads::backup(&made.map_err(HttpError::internal)??)))
}

async fn restore(State(fleet): Fleet, body: Bytes) -> Reply {
    let restore: Restore = parse(&body)?;
    check_absolute(&restore.path).and(check_absolute(&restore.state))?;
    Ok(Json(payloads::restored(&restore.run(fleet.config().await?.environment.clone()).await?)))
}

async fn service(State(fleet): Fleet) -> Reply {
    let config = Some(fleet.config().await?.file.clone());
    let location = Location { config, state: Some(fleet.state().path().into()) };
    let plan = spawn_blocking(move || Service::plan(&location, Options::default())).await;
    Ok(Json(json!(plan.map_err(HttpError::internal)??.1)))
}

/// The caller cannot know what the supervisor's working directory is.
fn check_absolute(path: &std::path::Path) -> Result<(), HttpError> {
    let relative = || HttpError::new(StatusCode::BAD_REQUEST, &format!("{path:?} is not an absolute path"));
    path.is_absolute().then_some(()).ok_or_else(relative)
}
