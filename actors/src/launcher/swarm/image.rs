//! Pins an image to its digest. A node pulls a tag anew for each task, and a digest only if it lacks that.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::query_parameters::InspectImageOptions;
use drover_config::{Environment, ImageName};
use tokio::time::Instant;

use super::manager::Manager;
use crate::launcher::docker::engine::describe;
use crate::launcher::docker::login::login;
use crate::support::turns;

/// How long a tag is taken to mean the same, so that a burst of jobs asks the registry once.
const FRESH_FOR: Duration = Duration::from_secs(60);

static KNOWN: Mutex<BTreeMap<String, (Instant, Image)>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub(super) struct Image {
    /// As it is configured.
    pub name: String,
    /// As the nodes are told it.
    pub pinned: String,
    /// Changes with its content, as far as the manager can tell.
    pub id: String,
    pub login: Option<DockerCredentials>,
    /// Why the registry has not named its digest. The nodes may have it all the same.
    pub complaint: Option<String>,
}

pub(super) async fn resolve(manager: &Manager, environment: &Environment, image: &ImageName) -> Image {
    let (name, known) = (image.as_str(), || KNOWN.lock().unwrap_or_else(PoisonError::into_inner));
    let _turn = turns::take(&format!("digest of {name}"), || ()).await;
    let earlier = known().get(name).cloned();
    if let Some((_, image)) = earlier.as_ref().filter(|(since, _)| since.elapsed() < FRESH_FOR) {
        return image.clone();
    }
    let login = login(environment, image, &|_| ()).await;
    let as_named = Image { name: name.into(), pinned: name.into(), id: name.into(), login, complaint: None };
    let image = if name.contains('@') || name.starts_with("sha256:") {
        as_named
    } else {
        match manager.ask(|api| api.inspect_registry_image(name, as_named.login.clone())).await {
            Ok(found) => {
                let pinned = found.descriptor.digest.map_or(name.into(), |digest| format!("{name}@{digest}"));
                Image { id: pinned.clone(), pinned, ..as_named }
            }
            // Jobs go on with the last digest while the registry is down.
            Err(_) if let Some((_, earlier)) = earlier.filter(|(_, image)| image.complaint.is_none()) => {
                earlier
            }
            Err(error) => {
                let held = manager.ask(|api| api.inspect_image(name, None::<InspectImageOptions>)).await;
                let id = held.ok().and_then(|image| image.id).unwrap_or(name.into());
                Image { id, complaint: Some(format!("{:.300}", describe(error).trim())), ..as_named }
            }
        }
    };
    known().insert(name.into(), (Instant::now(), image.clone()));
    image
}

/// Has the next job ask the registry anew, as after a push that corrects the image.
pub(super) fn forget(name: &str) {
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner).remove(name);
}
