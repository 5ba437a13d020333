//! The network for `network: bridge`.
//!
//! All agents share one, with traffic between its containers switched off. A network for each would
//! exhaust the engine's address pools at about thirty.

use std::collections::HashMap;

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::NetworkCreateRequest;
use bollard::query_parameters::ListNetworksOptions;

use super::engine::failed_to;
use crate::job::Failure;

const TRAFFIC_OPTION: &str = "com.docker.network.bridge.enable_icc";
const NAME: &str = "drover-agents";
const LABEL: &str = "drover.network";

pub(super) struct Bridge {
    pub id: String,
    /// Whether traffic between its containers is off. Podman accepts that option, and drops it.
    pub keeps_agents_apart: bool,
}

pub(super) async fn ensure(api: &Docker) -> Result<Bridge, Failure> {
    let failed = failed_to("set up the agents' network");
    if let Some(bridge) = oldest(api).await.map_err(&failed)? {
        return Ok(bridge);
    }
    let request = NetworkCreateRequest {
        name: NAME.into(),
        options: Some(HashMap::from([(TRAFFIC_OPTION.into(), "false".into())])),
        labels: Some(HashMap::from([(LABEL.into(), "agents".into())])),
        ..Default::default()
    };
    // Another job or fleet may be doing the same. Old engines then make two, and new ones refuse one.
    let created = api.create_network(request).await;
    match (oldest(api).await.map_err(&failed)?, created) {
        (Some(winner), Ok(duplicate)) if duplicate.id != winner.id => {
            let _ = api.remove_network(&duplicate.id).await;
            Ok(winner)
        }
        (Some(winner), _) => Ok(winner),
        (None, created) => Ok(Bridge { id: created.map_err(failed)?.id, keeps_agents_apart: false }),
    }
}

async fn oldest(api: &Docker) -> Result<Option<Bridge>, Error> {
    let filters = Some(HashMap::from([("label".to_owned(), vec![LABEL.to_owned()])]));
    let networks = api.list_networks(Some(ListNetworksOptions { filters })).await?;
    Ok(networks.into_iter().min_by_key(|network| (network.created.clone(), network.id.clone())).and_then(
        |network| {
            let traffic = network.options.unwrap_or_default().remove(TRAFFIC_OPTION);
            Some(Bridge { id: network.id?, keeps_agents_apart: traffic.as_deref() == Some("false") })
        },
    ))
}
