//! Gets the image that a container needs: by building drover's own, or by pulling any other.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bollard::query_parameters::{BuildImageOptions, CreateImageOptions, InspectImageOptions};
use bollard::{Docker, body_full};
use bytesize::ByteSize;
use drover_config::{Environment, ImageName};
use futures_util::StreamExt;

use super::archive;
use super::engine::{Engine, describe, failed_to, is_not_found};
use super::login::login;
use crate::job::{ExitReason, Failure};
use crate::launcher::container::ProgressSink;
use crate::support::text::digest;
use crate::support::turns;

/// The files that the default image is built from.
const CONTEXT: [(&str, &str); 2] =
    [("Dockerfile", include_str!("Dockerfile")), ("install-tools.sh", include_str!("install-tools.sh"))];

/// The build's arguments that come from the environment, each with its variable there.
const ARGUMENTS: [(&str, &str); 8] = [
    ("NODE_MIRROR", "DROVER_NODE_MIRROR"),
    ("GH_MIRROR", "DROVER_GH_MIRROR"),
    ("http_proxy", "HTTP_PROXY"),
    ("https_proxy", "HTTPS_PROXY"),
    ("no_proxy", "NO_PROXY"),
    ("http_proxy", "http_proxy"),
    ("https_proxy", "https_proxy"),
    ("no_proxy", "no_proxy"),
];

const DEFAULT_BASE: &str = "debian:bookworm-slim";
const BASE_VARIABLE: &str = "DROVER_BASE_IMAGE";
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

/// An image that the engine holds.
pub(super) struct Image {
    pub name: String,
    pub id: String,
    pub architecture: String,
}

/// Whether the engine is up and holds this image. `None` stands for drover's own.
pub async fn has_image(environment: &Environment, image: Option<&ImageName>) -> bool {
    let name = image.map_or_else(|| default_name(environment), ImageName::to_string);
    match Engine::connect(environment).await {
        Ok(engine) => matches!(find(&engine.api, &name).await, Ok(Some(_))),
        Err(_) => false,
    }
}

/// Builds the image of agents that name none, and returns its name.
pub async fn build_default_image(
    environment: &Environment,
    base: Option<&ImageName>,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<String, String> {
    let built = async { build(&Engine::connect(environment).await?.api, environment, base, progress).await };
    built.await.map(|()| default_name(environment)).map_err(|failure| failure.message)
}

/// Fetches the image if it is missing. `None` stands for drover's own.
pub(super) async fn ensure(
    api: &Docker,
    environment: &Environment,
    image: Option<&ImageName>,
    progress: ProgressSink<'_>,
) -> Result<Image, Failure> {
    let name = image.map_or_else(|| default_name(environment), ImageName::to_string);
    if let Some(found) = find(api, &name).await? {
        return Ok(found);
    }
    let _turn =
        turns::take(&name, || progress(&format!("waiting for another job to fetch the image {name}"))).await;
    match (find(api, &name).await?, image) {
        (Some(found), _) => return Ok(found),
        (None, Some(image)) => pull(api, environment, image, progress).await?,
        (None, None) => build(api, environment, None, progress).await?,
    }
    find(api, &name)
        .await?
        .ok_or_else(|| ExitReason::Sandbox.because(format!("the image {name} did not arrive")))
}

/// The name of drover's own image. A new context or base makes a new name, and so a new build.
fn default_name(environment: &Environment) -> String {
    format!("drover-agent:{:.12}", digest(format!("{CONTEXT:?} {:?}", environment.get(BASE_VARIABLE))))
}

async fn find(api: &Docker, name: &str) -> Result<Option<Image>, Failure> {
    match api.inspect_image(name, None::<InspectImageOptions>).await {
        Ok(image) => Ok(image.id.map(|id| Image {
            name: name.into(),
            id,
            architecture: image.architecture.unwrap_or_default(),
        })),
        Err(error) if is_not_found(&error) => Ok(None),
        Err(error) => Err(failed_to("look for the image")(error)),
    }
}

async fn pull(
    api: &Docker,
    environment: &Environment,
    image: &ImageName,
    progress: ProgressSink<'_>,
) -> Result<(), Failure> {
    progress(&format!("pulling the image {image}"));
    // With no tag, the engine would pull every one.
    let untagged = !image.as_str().rsplit('/').next().unwrap_or_default().contains(':');
    let options = CreateImageOptions {
        from_image: Some(image.to_string()),
        tag: untagged.then(|| "latest".into()),
        ..Default::default()
    };
    let mut steps = api.create_image(Some(options), None, login(environment, image, progress).await);
    let (mut layers, mut last_report) = (HashMap::new(), Instant::now());
    while let Some(step) = steps.next().await {
        let step = step.map_err(|error| {
            let advice = "correct `docker.image`, or run `docker login`";
            ExitReason::Sandbox
                .because(format!("cannot pull the image {image} ({}); {advice}", describe(error)))
        })?;
        if let Some(detail) = step.progress_detail.filter(|_| step.status.as_deref() == Some("Downloading")) {
            layers.insert(
                step.id,
                [detail.current, detail.total].map(|bytes| bytes.unwrap_or(0).unsigned_abs()),
            );
        }
        if last_report.elapsed() >= PROGRESS_EVERY && !layers.is_empty() {
            let [done, all] = [0, 1].map(|index| ByteSize(layers.values().map(|layer| layer[index]).sum()));
            progress(&format!("pulling the image {image}: {done} of {all}"));
            last_report = Instant::now();
        }
    }
    progress(&format!("pulled the image {image}"));
    Ok(())
}

async fn build(
    api: &Docker,
    environment: &Environment,
    base: Option<&ImageName>,
    progress: ProgressSink<'_>,
) -> Result<(), Failure> {
    let failed = |why: String| {
        ExitReason::Sandbox
            .because(format!("cannot build the default image: {why}; `drover image build` tries again"))
    };
    let base = base.map(ImageName::as_str).or(environment.get(BASE_VARIABLE)).unwrap_or(DEFAULT_BASE);
    let base = ImageName::new(base).ok_or_else(|| failed(format!("{BASE_VARIABLE} is not an image name")))?;
    if find(api, base.as_str()).await?.is_none() {
        pull(api, environment, &base, progress).await?;
    }
    let name = default_name(environment);
    progress(&format!("building the image {name} on {base}"));
    let context = body_full(archive::of_texts(&CONTEXT).map_err(|error| failed(error.to_string()))?.into());
    let set = ARGUMENTS.into_iter().filter_map(|(name, variable)| Some((name, environment.get(variable)?)));
    let arguments =
        set.chain([("BASE", base.as_str())]).map(|(name, value)| (name.to_owned(), value.to_owned()));
    let options = BuildImageOptions {
        t: Some(name),
        buildargs: Some(arguments.collect()),
        // So that the packages come the way the host's own do, through its resolver and its proxy.
        networkmode: Some("host".into()),
        // So that a new build has the latest Node and gh.
        nocache: true,
        rm: true,
        forcerm: true,
        ..Default::default()
    };
    let (mut steps, mut last_report, mut last) =
        (api.build_image(options, None, Some(context)), Instant::now(), String::new());
    while let Some(step) = steps.next().await {
        let output = step
            .map_err(|error| failed(format!("{last} ({:.200})", describe(error))))?
            .stream
            .unwrap_or_default();
        output.lines().filter(|line| line.starts_with("WARNING: ")).for_each(progress);
        let Some(line) = output.lines().rfind(|line| {
            line.contains(char::is_whitespace)
                && !line.starts_with("Removing")
                && !line.starts_with("WARNING: ")
        }) else {
            continue;
        };
        last = format!("{:.120}", line.trim());
        if last.starts_with("Step ") || last_report.elapsed() >= PROGRESS_EVERY {
            progress(&last);
            last_report = Instant::now();
        }
    }
    Ok(())
}
