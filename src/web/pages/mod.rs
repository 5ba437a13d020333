//! The dashboard's pages. A script fetches a page again when the fleet changes, and swaps its parts in.

mod agent;
mod alerts;
mod charts;
mod diff;
mod home;
pub(super) mod html;
mod job;
mod jobs;
mod markdown;
mod paging;
mod patch;
mod run;
mod show;
mod transcript;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use drover_actors::FleetHandle;

use self::html::PageError;
use super::error::HttpError;

const ASSETS: [(&str, &str, &str); 4] = [
    ("/app.css", "text/css; charset=utf-8", include_str!("../assets/app.css")),
    ("/app.js", "text/javascript; charset=utf-8", include_str!("../assets/app.js")),
    ("/transcript.js", "text/javascript; charset=utf-8", include_str!("../assets/transcript.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

pub(super) fn routes() -> Router<FleetHandle> {
    let pages = Router::new()
        .route("/", get(home::page))
        .route("/agents/{name}", get(agent::page))
        .route("/jobs", get(jobs::page))
        .route("/jobs/{id}", get(job::page))
        .route("/jobs/{id}/diff", get(patch::page))
        .route("/jobs/{id}/earlier", get(transcript::earlier))
        .route("/jobs/{id}/later", get(transcript::later));
    let with_asset = |routes: Router<_>, (path, kind, body)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, kind)], body)))
    };
    ASSETS
        .into_iter()
        .fold(pages, with_asset)
        .fallback(async || PageError(HttpError::new(StatusCode::NOT_FOUND, "there is no such page")))
}
