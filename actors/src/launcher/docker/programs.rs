//! Keeps programs for containers in volumes, which work wherever the engine runs.
//!
//! A volume is filled once, and is then only mounted read-only. Its labels cannot be changed, so a second, empty
//! volume marks it as complete. Each attempt has a name of its own, and so needs no lock against other fleets.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use bollard::models::{Volume, VolumeCreateRequest};
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions, UploadToContainerOptions};
use bollard::{Docker, body_try_stream};
use drover_config::Access;
use drover_worker::Binary;
use tokio::io::AsyncRead;

use super::created::Created;
use super::engine::failed_to;
use super::mounts::{Mounts, Source, WORKER, WORKER_FOLDER};
use super::site::Site;
use super::{archive, request};
use crate::job::{ExitReason, Failure};
use crate::launcher::container::labels::{PROGRAM_LABEL, PROGRAM_PREFIX, SOURCE_LABEL};
use crate::launcher::container::paths::at;
use crate::policy::containers::Disposal;
use crate::support::text::digest;
use crate::support::turns;

const COMPLETE: &str = "-complete";
const UPLOAD_DEADLINE: Duration = Duration::from_secs(30 * 60);

pub(super) struct Program {
    /// Its path in a container. The volume is mounted at that path's folder.
    pub path: &'static str,
    /// Equal for two programs only if their content is.
    pub id: String,
    /// Where it came from. It replaces any other program from there.
    pub source: String,
}

/// The mounts that give a container the worker.
pub(super) async fn worker(site: &Site<'_>) -> Result<Mounts, Failure> {
    let architecture = &site.engine.traits.architecture;
    let binary = Binary::for_architecture(architecture).ok_or_else(|| {
        ExitReason::Sandbox.because(format!(
            "this build of drover has no worker for containers on {architecture}; build it again with a Rust that \
             rustup has installed, and see the build's warnings and docs/docker.md"
        ))
    })?;
    let source = format!("{:?}", std::env::current_exe().ok());
    let program = Program { path: WORKER, id: format!("worker-{}", binary.id), source };
    let volume = ensure(site, &program, async { Ok((binary.content.len() as u64, binary.content)) }).await?;
    Ok(Mounts([(at(WORKER_FOLDER), volume)].into()))
}

/// The volume that holds the program. If there is none, `content` is asked for its length and its bytes.
pub(super) async fn ensure<R: AsyncRead + Send + 'static>(
    site: &Site<'_>,
    program: &Program,
    content: impl Future<Output = Result<(u64, R), Failure>>,
) -> Result<Source, Failure> {
    let api = &site.engine.api;
    if let Some(found) = find(api, program).await? {
        return Ok(found);
    }
    let _turn = turns::take(&program.id, || ()).await;
    if let Some(found) = find(api, program).await? {
        return Ok(found);
    }
    let (length, content) = content.await?;
    let name = format!("{PROGRAM_PREFIX}{}-{:.8}", program.id, uuid::Uuid::new_v4().to_string());
    create(api, &name, program).await?;
    if let Err(failure) = fill(site, &name, Path::new(program.path), length, content).await {
        remove(api, &name).await;
        return Err(failure);
    }
    // Another fleet may have been quicker.
    if let Some(found) = find(api, program).await? {
        remove(api, &name).await;
        return Ok(found);
    }
    create(api, &format!("{name}{COMPLETE}"), program).await?;
    for other in labelled(api, SOURCE_LABEL, &digest(&program.source)).await? {
        if other.labels.get(PROGRAM_LABEL) != Some(&program.id) && !other.name.ends_with(COMPLETE) {
            remove(api, &other.name).await;
        }
    }
    Ok(Source::Volume(name, Access::ReadOnly))
}

async fn find(api: &Docker, program: &Program) -> Result<Option<Source>, Failure> {
    let volumes = labelled(api, PROGRAM_LABEL, &program.id).await?;
    let marked = volumes.iter().filter_map(|mark| mark.name.strip_suffix(COMPLETE));
    let whole = marked.filter_map(|name| volumes.iter().find(|volume| volume.name == name));
    // The oldest, so that all jobs agree even if another is still to come.
    let oldest = whole.min_by_key(|volume| (&volume.created_at, &volume.name));
    Ok(oldest.map(|volume| Source::Volume(volume.name.clone(), Access::ReadOnly)))
}

/// The engine writes to a volume only through a container, which need not run.
async fn fill(
    site: &Site<'_>,
    volume: &str,
    path: &Path,
    length: u64,
    content: impl AsyncRead + Send + 'static,
) -> Result<(), Failure> {
    const FOLDER: &str = "/drover-program";
    let mounts = Mounts([(at(FOLDER), Source::Volume(volume.into(), Access::ReadWrite))].into());
    let request = request::for_helper(site, &mounts);
    let helper = Created::new(site.engine, &site.owner.agent.name, request, site.guard.clone()).await?;
    let archive =
        archive::of_one_file(&path.file_name().unwrap_or_default().to_string_lossy(), length, content);
    let archive = archive.map_err(|error| ExitReason::Sandbox.because(error.to_string()))?;
    let options = UploadToContainerOptions { path: FOLDER.into(), ..Default::default() };
    let api = site.engine.api.clone().with_timeout(UPLOAD_DEADLINE);
    let uploaded = api.upload_to_container(&helper.id, Some(options), body_try_stream(archive)).await;
    helper.dispose(Disposal::Remove).await;
    uploaded.map_err(failed_to("store a program for its containers"))
}

async fn create(api: &Docker, name: &str, program: &Program) -> Result<(), Failure> {
    let labels = [(PROGRAM_LABEL.into(), program.id.clone()), (SOURCE_LABEL.into(), digest(&program.source))];
    let request =
        VolumeCreateRequest { name: Some(name.into()), labels: Some(labels.into()), ..Default::default() };
    api.create_volume(request).await.map(drop).map_err(failed_to("create a volume"))
}

/// Removes a volume with its mark. The engine refuses while any container has it.
async fn remove(api: &Docker, name: &str) {
    if api.remove_volume(name, None::<RemoveVolumeOptions>).await.is_ok() {
        let _ = api.remove_volume(&format!("{name}{COMPLETE}"), None::<RemoveVolumeOptions>).await;
    }
}

async fn labelled(api: &Docker, label: &str, value: &str) -> Result<Vec<Volume>, Failure> {
    let filters = Some(HashMap::from([("label".to_owned(), vec![format!("{label}={value}")])]));
    let listed = api.list_volumes(Some(ListVolumesOptions { filters })).await;
    Ok(listed.map_err(failed_to("list its volumes"))?.volumes.unwrap_or_default())
}
