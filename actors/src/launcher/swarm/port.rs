//! The port that workers dial. It is open for as long as a supervisor or a job holds it.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use drover_config::Cluster;
use drover_worker::link::{Invitation, Listener};

use crate::job::{ExitReason, Failure};

/// By their configured ports.
static OPEN: Mutex<Vec<(u16, Weak<Listener>)>> = Mutex::new(Vec::new());

/// A listener that has just been dropped closes its socket a moment later.
const TRIES: u32 = 10;
const PAUSE: Duration = Duration::from_millis(20);

/// The listener on the cluster's port. A job of an earlier or a later config shares it, whatever its address.
pub(super) async fn open(cluster: &Cluster) -> Result<Arc<Listener>, Failure> {
    let mut opened = share_or_bind(cluster.listen);
    for _ in 1..TRIES {
        if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse) {
            tokio::time::sleep(PAUSE).await;
            opened = share_or_bind(cluster.listen);
        }
    }
    opened.map_err(cannot_listen(cluster))
}

/// As [`open`], and moves the listener to the cluster's address.
pub(super) async fn open_as_configured(cluster: &Cluster) -> Result<Arc<Listener>, Failure> {
    let listener = open(cluster).await?;
    listener.move_to(cluster.listen.ip()).await.map(|()| listener).map_err(cannot_listen(cluster))
}

fn cannot_listen(Cluster { listen, .. }: &Cluster) -> impl Fn(io::Error) -> Failure {
    move |error| {
        ExitReason::Sandbox
            .because(format!("cannot listen on {listen} for the cluster ({error}); change `cluster.listen`"))
    }
}

/// Returns an invitation for one worker, and its ticket. A name is resolved here, since a worker has no resolver.
pub(super) async fn invite(cluster: &Cluster) -> Result<(Invitation, Vec<u8>), Failure> {
    let (listener, host) = (open(cluster).await?, &cluster.advertise.host);
    let cannot = |why: String| {
        let advice = "set `cluster.advertise` to an address that the nodes reach";
        ExitReason::Sandbox.because(format!("workers cannot be sent to {host} ({why}); {advice}"))
    };
    let found =
        tokio::net::lookup_host((host.as_str(), cluster.advertise.port.unwrap_or(listener.port()))).await;
    let found = found.map_err(|error| cannot(error.to_string()).transient_if(true))?;
    let addresses: Vec<_> = found.filter(|address| !address.ip().is_loopback()).collect();
    if addresses.is_empty() {
        return Err(cannot("on this machine it leads only to the loopback".into()));
    }
    listener.invite(addresses, cluster.lease.0).map_err(|error| cannot(error.to_string()))
}

fn share_or_bind(address: SocketAddr) -> io::Result<Arc<Listener>> {
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    open.retain(|(_, listener)| listener.strong_count() > 0);
    if let Some(listener) =
        open.iter().filter(|(bound, _)| *bound == address.port()).find_map(|(_, one)| one.upgrade())
    {
        return Ok(listener);
    }
    let listener = Arc::new(Listener::bind(address)?);
    open.push((address.port(), Arc::downgrade(&listener)));
    Ok(listener)
}
