//! The user's login to a registry.

use bollard::auth::DockerCredentials;
use docker_credential::DockerCredential;
use drover_config::{Environment, ImageName};

use super::engine;
use crate::launcher::container::ProgressSink;

const DOCKER_HUB: &str = "https://index.docker.io/v1/";

/// What `docker login` stored for the image's registry.
pub(in crate::launcher) async fn login(
    environment: &Environment,
    image: &ImageName,
    progress: ProgressSink<'_>,
) -> Option<DockerCredentials> {
    let host = image
        .as_str()
        .split_once('/')
        .map(|(first, _)| first)
        .filter(|first| first.contains(['.', ':']) || *first == "localhost");
    let server = host.filter(|host| *host != "docker.io").unwrap_or(DOCKER_HUB).to_owned();
    let config = std::fs::File::open(engine::config_folder(environment)?.join("config.json")).ok()?;
    let serveraddress = Some(server.clone());
    match tokio::task::spawn_blocking(move || docker_credential::get_credential_from_reader(config, &server))
        .await
        .ok()?
    {
        Ok(DockerCredential::IdentityToken(token)) => {
            Some(DockerCredentials { identitytoken: Some(token), serveraddress, ..Default::default() })
        }
        Ok(DockerCredential::UsernamePassword(username, password)) => Some(DockerCredentials {
            username: Some(username),
            password: Some(password),
            serveraddress,
            ..Default::default()
        }),
        Err(_) => {
            progress("no login was found for its registry");
            None
        }
    }
}
