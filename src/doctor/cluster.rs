//! Checks of the cluster.

use std::io::ErrorKind;
use std::net::TcpListener;

use drover_actors::StateDir;
use drover_config::{Cluster, Fleet};

use super::check::{Check, Reporter};

/// Whether the fleet has a cluster that can take a job.
pub(super) async fn check(fleet: &Fleet, state: &StateDir, report: Reporter<'_>) -> bool {
    if fleet.settings.cluster.is_none() {
        return false;
    }
    let nodes = match drover_actors::nodes(fleet, state).await {
        Ok(nodes) => nodes,
        Err(why) => {
            report(Check::from_error_message("cluster", &why));
            return false;
        }
    };
    let ready = nodes.iter().filter(|node| node.state == "ready").count();
    let detail = format!("{ready} of {} nodes are ready", nodes.len());
    report(match ready {
        0 => Check::fail("cluster", detail, "see `drover nodes`"),
        _ => Check::ok("cluster", detail),
    });
    ready > 0
}

/// Moves the proof to a free port, since the fleet's supervisor has the configured one.
pub(super) fn make_way(cluster: &mut Cluster, report: Reporter<'_>) {
    if TcpListener::bind(cluster.listen).is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
        let detail = format!("the supervisor has {}, so the proof uses another port", cluster.listen);
        report(Check::warn(
            "cluster",
            detail,
            "if a firewall blocks that, run doctor while the supervisor is stopped",
        ));
        cluster.listen.set_port(0);
        cluster.advertise.port = None;
    }
}
