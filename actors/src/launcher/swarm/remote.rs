//! A service whose worker has dialled in, and the channel to that.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bollard::models::ServiceSpec;
use drover_worker::link::{Contact, LinkEnd};
use drover_worker::{Client, WORKER_UID};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::io::DuplexStream;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::arrival::{self, Stage};
use super::miss::Miss;
use super::port;
use super::service::{Lookup, SecretFile, Service};
use super::site::Site;
use super::spec::TICKET;
use crate::launcher::worker;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Dropping it ends the worker, and then removes the service.
pub(super) struct Remote {
    pub id: String,
    pub service: Arc<Service>,
    pub line: Line,
}

/// The channel to a worker, with its state.
#[derive(Clone)]
pub(super) struct Line {
    pub worker: Client,
    pub lease: Duration,
    contact: Contact,
    hang_up: CancellationToken,
    end: Shared<BoxFuture<'static, LinkEnd>>,
}

impl Remote {
    /// Creates the service, and waits until Swarm has placed it and its worker has dialled in.
    pub async fn start(
        site: &Site<'_>,
        spec: ServiceSpec,
        mut files: Vec<SecretFile>,
        is_pinned: bool,
    ) -> Result<Self, Miss> {
        let (mut invitation, ticket) = port::invite(site.cluster).await?;
        files.push(SecretFile {
            path: TICKET.into(),
            content: ticket.into(),
            owner: WORKER_UID,
            mode: 0o400,
        });
        let (service, id) = Box::pin(Service::create(site, spec, files)).await?;
        let miss = tokio::select! {
            biased;
            () = invitation.arrival() => None,
            miss = Box::pin(arrival::miss(site, &service, is_pinned)) => Some(miss),
        };
        site.context.job.wait_for(None);
        miss.map_or(Ok(()), Err)?;

        let (stream, contact, link) = invitation.into_link();
        let (hang_up, (ready, worker)) = (CancellationToken::new(), oneshot::channel());
        let (channel, watch) =
            (carry(stream, ready, hang_up.clone()), watch(service.clone(), contact.clone(), hang_up.clone()));
        // Detached, and with the service: the job must not end before its worker is known to have.
        let end = tokio::spawn(async move {
            tokio::select! {
                ((), end) = async { tokio::join!(channel, link) } => end,
                () = watch => LinkEnd::Closed,
            }
        });
        let end = end.map(|end| end.unwrap_or(LinkEnd::Expired)).boxed().shared();
        let on_cancel = hang_up.clone().drop_guard();
        let worker = worker.await.map_err(|_| Miss::Withdrawn)?;
        on_cancel.disarm();
        Ok(Self { id, service, line: Line { worker, lease: site.cluster.lease.0, contact, hang_up, end } })
    }

    /// Ends a worker that runs no process any more, and removes its service.
    pub async fn close(self) {
        self.line.hang_up();
        self.service.remove().await;
        self.service.set_guard(None);
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.line.hang_up();
    }
}

impl Line {
    pub async fn in_time<T>(&self, call: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        worker::in_time_after(self.lease, call).await
    }

    /// Whether the link is down, and may yet come back.
    pub fn is_broken(&self) -> bool {
        self.contact.is_broken() && self.end.clone().now_or_never().is_none()
    }

    /// Closes the channel, which ends the worker and all that it has started.
    pub fn hang_up(&self) {
        self.hang_up.cancel();
    }

    /// Returns when the worker is known to have ended.
    pub async fn end(&self) -> LinkEnd {
        self.end.clone().await
    }
}

/// Carries the channel on `stream`, until either end hangs up.
async fn carry(stream: DuplexStream, ready: oneshot::Sender<Client>, hang_up: CancellationToken) {
    let channel = async {
        if let Ok((worker, traffic)) = Client::connect(stream).await {
            let _ = ready.send(worker);
            traffic.await;
        }
    };
    hang_up.run_until_cancelled(Box::pin(channel)).await;
}

/// Returns if the node reports the container's end while the link is down, so that nobody waits out the lease for it.
async fn watch(service: Arc<Service>, contact: Contact, hang_up: CancellationToken) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if !contact.is_broken() {
            continue;
        }
        // Swarm may still reach a node that drover does not.
        if hang_up.is_cancelled() {
            service.remove().await;
            return std::future::pending().await;
        }
        if let Ok(Lookup::Found(task)) = service.task().await
            && matches!(Stage::of(&task), Stage::Exited(..) | Stage::Stopped)
        {
            return;
        }
    }
}
