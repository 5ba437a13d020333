//! An HTTP proxy that lets a job reach the hosts in `docker.egress`, and no others.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use drover_config::{EgressRule, Environment};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::notice::Notice;
use super::reply::{Reply, reply, strip_hop_by_hop};
use crate::actor::Reporter;
use crate::policy::egress::may_connect;
use crate::support::http::{CONNECT_DEADLINE, Proxies, cause};

pub(super) const MAX_CONNECTIONS: usize = 128;

type BoxError = Box<dyn Error + Send + Sync>;

pub(crate) struct Proxy {
    rules: Vec<EgressRule>,
    /// The host's own proxies, which connections go on through.
    parent_proxy: Matcher,
    connections: Arc<Semaphore>,
    notices: Reporter<Notice>,
}

impl Proxy {
    pub fn new(rules: Vec<EgressRule>, environment: &Environment, notices: Reporter<Notice>) -> Self {
        let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Self { rules, parent_proxy: Proxies::of(environment).matcher(), connections, notices }
    }

    pub(super) async fn answer(&self, request: Request<Incoming>, revoked: &CancellationToken) -> Reply {
        let uri = request.uri().clone();
        let port = match (request.method(), uri.scheme_str()) {
            (&Method::CONNECT, _) => uri.port_u16(),
            (_, Some("http")) => uri.port_u16().or(Some(80)),
            _ => None,
        };
        let host = uri.host().unwrap_or_default();
        let Some((port, entry)) = port.and_then(|port| Some((port, EgressRule::for_connection(host, port)?)))
        else {
            return refusal(
                StatusCode::BAD_REQUEST,
                "send CONNECT with a host and a port, or an http:// URL",
            );
        };
        // Checked before the name is looked up, since a query to a name server can carry data too.
        if !self.rules.iter().any(|rule| rule.allows(host, port)) {
            let advice = format!("to allow it, add `- \"{entry}\"` to `docker.egress`");
            return self.block(entry, advice);
        }
        let Ok(permit) = self.connections.clone().try_acquire_owned() else {
            let why = format!("a connection was refused, as the job has its limit of {MAX_CONNECTIONS} open");
            self.notices.report(Notice::Warning(why.clone()));
            return refusal(StatusCode::SERVICE_UNAVAILABLE, &why);
        };
        let resolved = resolve(host, port).await;
        let (allowed, private): (Vec<SocketAddr>, Vec<SocketAddr>) =
            resolved.iter().flatten().partition(|address| may_connect(&self.rules, **address));
        if let Some(address) = private.first().filter(|_| allowed.is_empty()) {
            let line = EgressRule::for_connection(&address.ip().to_string(), port).unwrap_or(entry.clone());
            let advice = format!(
                "it leads to {}, which is not a public address; to allow that, add `- \"{line}\"` to `docker.egress`",
                address.ip()
            );
            return self.block(entry, advice);
        }
        let work = Background { revoked: revoked.clone(), held: Arc::new(permit) };
        let passed = self.pass_on(request, format!("{host}:{port}"), resolved.map(|_| allowed), work).await;
        passed.unwrap_or_else(|error| {
            refusal(StatusCode::BAD_GATEWAY, &format!("cannot reach {entry}: {}", cause(&*error)))
        })
    }

    /// Connects to the very `addresses` that were checked, or else to the host's proxy, which may
    /// know names that the host does not.
    async fn pass_on(
        &self,
        mut request: Request<Incoming>,
        target: String,
        addresses: Result<Vec<SocketAddr>, BoxError>,
        work: Background,
    ) -> Result<Reply, BoxError> {
        let tunnel = (request.method() == Method::CONNECT).then(|| hyper::upgrade::on(&mut request));
        let scheme = if tunnel.is_some() { "https" } else { "http" };
        let parent_proxy = self.parent_proxy.intercept(&format!("{scheme}://{target}").parse()?);
        let addresses = match &parent_proxy {
            Some(proxy) if proxy.uri().scheme_str() != Some("http") => {
                return Err("the host's proxy is not an http:// one".into());
            }
            Some(proxy) => {
                resolve(proxy.uri().host().unwrap_or_default(), proxy.uri().port_u16().unwrap_or(80)).await?
            }
            None => addresses?,
        };
        let stream = timeout(CONNECT_DEADLINE, TcpStream::connect(&*addresses)).await??;
        stream.set_nodelay(true)?;
        let tunnel = match tunnel {
            Some(tunnel) if parent_proxy.is_none() => return Ok(work.join(tunnel, stream)),
            other => other,
        };

        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri: Uri = match (&tunnel, &parent_proxy) {
            (Some(_), _) => target.parse(),
            (None, Some(_)) => format!("http://{target}{path}").parse(),
            (None, None) => path.parse(),
        }?;
        *request.uri_mut() = uri;
        let headers = request.headers_mut();
        strip_hop_by_hop(headers);
        // A server that hosts many sites goes by this header, and not by the address.
        headers.insert(HOST, target.strip_suffix(":80").unwrap_or(&target).parse()?);
        headers.extend(
            parent_proxy
                .and_then(|proxy| proxy.basic_auth().cloned())
                .map(|login| (PROXY_AUTHORIZATION, login)),
        );

        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        work.spawn(connection.with_upgrades());
        let mut response = sender.send_request(request).await?;
        if let Some(tunnel) = tunnel.filter(|_| response.status().is_success()) {
            return Ok(work.join(tunnel, TokioIo::new(hyper::upgrade::on(response).await?)));
        }
        strip_hop_by_hop(response.headers_mut());
        Ok(response.map(|body| body.map_err(Into::into).boxed_unsync()))
    }

    fn block(&self, entry: EgressRule, advice: String) -> Reply {
        let why = format!("blocked a connection to {entry}: {advice}");
        let refusal = refusal(StatusCode::FORBIDDEN, &why);
        self.notices.report(Notice::Blocked(entry, why));
        refusal
    }
}

/// Runs what outlasts a request. It counts as a connection, and ends with the job.
struct Background {
    revoked: CancellationToken,
    held: Arc<dyn Send + Sync>,
}

impl Background {
    fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        let (revoked, held) = (self.revoked.clone(), self.held.clone());
        tokio::spawn(async move {
            revoked.run_until_cancelled(work).await;
            drop(held);
        });
    }

    fn join(
        &self,
        client: OnUpgrade,
        mut server: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Reply {
        self.spawn(async move {
            copy_bidirectional(&mut TokioIo::new(client.await.ok()?), &mut server).await.ok()
        });
        Reply::default()
    }
}

async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, BoxError> {
    Ok(timeout(CONNECT_DEADLINE, lookup_host((host.trim_matches(['[', ']']), port))).await??.collect())
}

fn refusal(status: StatusCode, why: &str) -> Reply {
    reply(status, "text/plain", format!("drover: {why}\n"))
}
