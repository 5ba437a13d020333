//! One job's socket, and what it may do there.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::broker::Broker;
use super::proxy::{self, Proxy};
use super::reply::{Reply, reply};

/// The most connections that are served at once. It is above the proxy's limit, so the model is never crowded out.
const MAX_CONNECTIONS: usize = proxy::MAX_CONNECTIONS + 32;

/// A job's access to the gateway: its socket, and the broker and proxy behind that.
pub(crate) struct Pass {
    listener: UnixListener,
    broker: Option<Broker>,
    proxy: Option<Proxy>,
    revoked: CancellationToken,
}

/// Revokes a pass on drop: its socket goes, and every connection is cut.
pub(crate) struct PassGuard {
    socket: PathBuf,
    _revokes: DropGuard,
}

impl Pass {
    /// Binds the socket. Connections wait until the pass is served.
    pub fn issue(
        socket: &Path,
        broker: Option<Broker>,
        proxy: Option<Proxy>,
    ) -> io::Result<(Arc<Self>, PassGuard)> {
        // A socket's address has room for little more than 100 bytes, so its folder goes by descriptor.
        let (folder, name) = socket.parent().zip(socket.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let folder = fs::File::open(folder)?;
        let listener =
            UnixListener::bind(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))?;
        let revoked = CancellationToken::new();
        let pass_guard = PassGuard { socket: socket.to_owned(), _revokes: revoked.clone().drop_guard() };
        // For the container's users. On the host, the state directory keeps others out.
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        Ok((Arc::new(Self { listener, broker, proxy, revoked }), pass_guard))
    }

    pub async fn serve(self: Arc<Self>) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                () = self.revoked.cancelled() => return,
                Some(_) = connections.join_next() => {}
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                    let Ok((stream, _)) = accepted else {
                        tokio::time::sleep(Duration::from_millis(100)).await;
                        continue;
                    };
                    let pass = self.clone();
                    let service = service_fn(move |request| pass.clone().answer(request));
                    connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades());
                }
            }
        }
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

impl Drop for PassGuard {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.socket);
    }
}
