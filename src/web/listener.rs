//! An HTTP listener that slow or idle clients cannot use up.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use drover_config::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// The most open connections. Past this, a new one ends the oldest.
const MAX_CONNECTIONS: usize = 512;
const HEADER_DEADLINE: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;

pub struct BoundListener {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl BoundListener {
    /// Takes the port that `settings` names. `key` is their section of the fleet file.
    pub async fn bind(settings: &Listener, key: &str) -> Result<Self> {
        let Listener { host, port, .. } = settings;
        let listener = TcpListener::bind((host.trim_matches(['[', ']']), *port)).await;
        let listener = listener.with_context(|| {
            let flag = if key == "web" { ", or give another --web-port" } else { "" };
            format!("change `{key}.host` or `{key}.port`{flag}, as drover cannot listen on {host}:{port}")
        })?;
        Ok(Self { address: listener.local_addr()?, listener })
    }

    /// Serves until the result is dropped.
    pub(super) fn serve(self, routes: Router) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections: VecDeque<AbortOnDropHandle<_>> = VecDeque::new();
            loop {
                let Ok((stream, _)) = self.listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                connections.retain(|connection| !connection.is_finished());
                if connections.len() == MAX_CONNECTIONS {
                    connections.pop_front();
                }
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(HEADER_DEADLINE)
                    .max_buf_size(MAX_HEADER_BYTES)
                    .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
                connections.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
            }
        }))
    }
}
