//! What drover serves over HTTP. Like the socket, it only translates: every request becomes a call on
//! the `FleetHandle`, or a read of the history.

mod api;
mod error;
mod guard;
mod headers;
mod health;
mod history;
mod listener;
mod metrics;
mod pages;
mod query;
mod role;
mod sign_in;
mod tokens;
pub mod webhooks;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::response::Response;
use axum::routing::get;
use drover_actors::{FleetHandle, JobRequest};
use drover_config::{Fleet, Listener};
pub use listener::BoundListener;
use tokio_util::task::AbortOnDropHandle;

use self::guard::Guard;
use self::tokens::Tokens;

/// The dashboard, the API and the metrics, with their port taken and nothing served yet.
pub struct Dashboard {
    bound: BoundListener,
    guard: Guard,
    /// The address to open. It holds the token, unless that is the user's own.
    pub url: String,
}

impl Dashboard {
    pub async fn bind(fleet: &Fleet, settings: &Listener) -> Result<Self> {
        let own = |name: &String| {
            let token = fleet.environment.get(name).map(str::to_owned);
            token.with_context(|| {
                format!("the dashboard needs its token: set {name} in the environment or in .env")
            })
        };
        let viewer = settings.viewer_token_env.as_ref().map(own).transpose()?;
        let own = settings.secret_env.as_ref().map(own).transpose()?;
        ensure!(
            viewer.is_none() || viewer != own,
            "`web.viewer_token_env` and `web.token_env` give the same token, so a viewer could run commands; change one"
        );
        let made = uuid::Uuid::new_v4().simple().to_string();
        let bound = BoundListener::bind(settings, "web").await?;
        if !bound.address.ip().is_loopback() {
            tracing::warn!(
                "the dashboard listens on {}, beyond loopback and without TLS; whoever sees its token can run commands as you",
                bound.address
            );
        }
        let url = format!(
            "http://{}/{}",
            bound.address,
            if own.is_some() { String::new() } else { format!("?token={made}") }
        );
        let tokens = Tokens::new(own.unwrap_or(made), viewer, bound.address.port());
        Ok(Self { guard: Guard::new(tokens, settings), bound, url })
    }

    /// Serves until the result is dropped.
    pub fn serve(self, fleet: FleetHandle) -> AbortOnDropHandle<()> {
        let routes = Router::new()
            .merge(pages::routes())
            .merge(sign_in::routes(self.guard.tokens.clone()))
            .nest("/api", api::routes())
            .route("/metrics", get(metrics::scrape))
            .layer(DefaultBodyLimit::max(2 * JobRequest::MAX_PROMPT_BYTES))
            .layer(axum::middleware::from_fn_with_state(Arc::new(self.guard), guard::check))
            .layer(axum::middleware::map_response(async |response: Response| {
                crate::memory::note_use();
                response
            }))
            .with_state(fleet.clone());
        self.bound.serve(health::routes(fleet).merge(routes))
    }
}
