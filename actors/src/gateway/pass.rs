//! One job's connections, and what it may do with them.

use std::convert::Infallible;
use std::sync::Arc;

use drover_worker::Client;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::broker::Broker;
use super::proxy::{self, Proxy};
use super::reply::{Reply, reply};

/// The most connections that are served at once. It is above the proxy's limit, so the model is never crowded out.
const MAX_CONNECTIONS: usize = proxy::MAX_CONNECTIONS + 32;

/// An idle connection keeps its buffer. This is also the limit on a request's headers.
const MAX_BUFFER_BYTES: usize = 32 << 10;

/// A job's access to the gateway: its worker, and the broker and proxy that serve it.
pub(crate) struct Pass {
    worker: Client,
    broker: Option<Broker>,
    proxy: Option<Proxy>,
    revoked: CancellationToken,
}

impl Pass {
    /// Connections wait in the sandbox until the pass is served. Dropping the guard revokes it, and cuts them all.
    pub fn issue(worker: Client, broker: Option<Broker>, proxy: Option<Proxy>) -> (Arc<Self>, DropGuard) {
        let revoked = CancellationToken::new();
        (Arc::new(Self { worker, broker, proxy, revoked: revoked.clone() }), revoked.drop_guard())
    }

    /// Serves connections until the pass is revoked, or the worker is gone.
    pub async fn serve(self: Arc<Self>) {
        let accept = async {
            let mut connections = JoinSet::new();
            while let Ok(stream) = self.worker.accept().await {
                let pass = self.clone();
                let service = service_fn(move |request| pass.clone().answer(request));
                connections.spawn(
                    http1::Builder::new()
                        .max_buf_size(MAX_BUFFER_BYTES)
                        .serve_connection(TokioIo::new(stream), service)
                        .with_upgrades(),
                );
                while connections.try_join_next().is_some() {}
                if connections.len() >= MAX_CONNECTIONS {
                    connections.join_next().await;
                }
            }
        };
        self.revoked.run_until_cancelled(accept).await;
    }

    /// Routes a request. Only one that is meant for a proxy names a host.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Infallible> {
        Ok(match (request.uri().host(), &self.broker, &self.proxy) {
            (None, Some(broker), _) => broker.answer(request).await,
            (Some(_), _, Some(proxy)) => proxy.answer(request, &self.revoked).await,
            _ => {
                reply(StatusCode::FORBIDDEN, "text/plain", "drover: that is not reachable from here\n".into())
            }
        })
    }
}
