//! `/healthz`, for probes and load balancers. It takes no token, and so says nothing but whether drover answers.

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use drover_actors::FleetHandle;

const DEADLINE: Duration = Duration::from_secs(5);

pub(super) fn routes(fleet: FleetHandle) -> Router {
    let check = async move || match tokio::time::timeout(DEADLINE, fleet.config()).await {
        Ok(Ok(_)) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "not answering\n"),
    };
    Router::new().route("/healthz", get(check))
}
