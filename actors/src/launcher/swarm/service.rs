//! One service with its secrets, from their creation to their removal.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::models::{
    SecretSpec, ServiceSpec, Task, TaskSpecContainerSpecFile, TaskSpecContainerSpecSecrets,
};
use bollard::query_parameters::{ListTasksOptions, LogsOptions};
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

use super::manager::{Manager, patiently};
use super::site::Site;
use super::sweep::InUse;
use crate::job::Failure;
use crate::launcher::docker::engine::is_not_found;
use crate::launcher::guard::JobGuard;

/// How long a job waits for its service's removal. What is left then is swept up later.
const REMOVAL_DEADLINE: Duration = Duration::from_secs(5);
const LOGS_DEADLINE: Duration = Duration::from_secs(3);

/// A file for a container, which gets there as a secret.
#[derive(Clone)]
pub(super) struct SecretFile {
    pub path: String,
    pub content: Bytes,
    pub owner: u32,
    pub mode: u32,
}

/// A service that is removed on drop. Everything goes by its name, so a request whose answer was lost can be repeated.
pub(super) struct Service {
    manager: Arc<Manager>,
    name: Arc<InUse>,
    secrets: usize,
    /// The job that it serves, which does not end before it is gone.
    guard: Mutex<Option<JobGuard>>,
    is_removed: AtomicBool,
}

pub(super) enum Lookup {
    Found(Box<Task>),
    NoTask,
    NoService,
}

impl Service {
    /// Returns the service, and its id.
    pub async fn create(
        site: &Site<'_>,
        spec: ServiceSpec,
        files: Vec<SecretFile>,
    ) -> Result<(Arc<Self>, String), Failure> {
        // A name has at most 63 characters, and no dot.
        let agent = site.context.agent.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let name = format!("drover-{agent:.32}-{:.12}", uuid::Uuid::new_v4().simple().to_string());
        let service = Arc::new(Self {
            manager: site.manager.clone(),
            name: InUse::new(name).into(),
            secrets: files.len(),
            guard: Some(site.context.job.guard.clone()).into(),
            is_removed: false.into(),
        });
        // Detached, because the manager finishes a creation that nobody waits for, and the removal must follow that.
        let attempt = || async {
            let creation = service.clone().create_all(spec.clone(), files.clone(), site.image.login.clone());
            tokio::spawn(creation).await.map_err(std::io::Error::other)?
        };
        let id = patiently(site.cluster, &site.context.job, attempt).await?;
        Ok((service, id))
    }

    pub fn set_guard(&self, guard: Option<JobGuard>) {
        *self.guard.lock().unwrap_or_else(PoisonError::into_inner) = guard;
    }

    /// Its first task. Only an update from outside makes another.
    pub async fn task(&self) -> Result<Lookup, Error> {
        let filters = Some(HashMap::from([("service".to_owned(), vec![self.name.to_string()])]));
        let tasks = match self.manager.ask(|api| api.list_tasks(Some(ListTasksOptions { filters }))).await {
            Err(error) if is_not_found(&error) => return Ok(Lookup::NoService),
            listed => listed?,
        };
        let created = |task: &Task| task.created_at.as_ref()?.parse::<jiff::Timestamp>().ok();
        Ok(tasks.into_iter().min_by_key(created).map_or(Lookup::NoTask, |task| Lookup::Found(task.into())))
    }

    /// The last line that its worker has printed.
    pub async fn last_words(&self) -> Option<String> {
        let options = LogsOptions { stderr: true, tail: "1".into(), ..Default::default() };
        let line =
            self.manager.ask(|api| async { api.service_logs(&self.name, Some(options)).try_next().await });
        Some(format!(
            "{:.300}",
            tokio::time::timeout(LOGS_DEADLINE, line).await.ok()?.ok()??.to_string().trim()
        ))
    }

    pub fn remove(&self) -> impl Future<Output = ()> + use<> {
        let (manager, name, secrets) = (self.manager.clone(), self.name.clone(), self.secrets);
        let is_removed = self.is_removed.swap(true, Ordering::Relaxed);
        let unless_gone = |error| if is_not_found(&error) { Ok(()) } else { Err(error) };
        async move {
            let removal = async {
                manager.ask(|api| api.delete_service(&name)).await.or_else(unless_gone)?;
                let names: Vec<_> = (0..secrets).map(|index| name.of_secret(index)).collect();
                let remove =
                    async |name| manager.ask(|api| api.delete_secret(name)).await.or_else(unless_gone);
                try_join_all(names.iter().map(String::as_str).map(remove)).await
            };
            if !is_removed && let Ok(Ok(_)) = tokio::time::timeout(REMOVAL_DEADLINE, removal).await {
                name.set_gone();
            }
        }
    }

    async fn create_all(
        self: Arc<Self>,
        mut spec: ServiceSpec,
        files: Vec<SecretFile>,
        login: Option<DockerCredentials>,
    ) -> Result<String, Error> {
        let secrets = files
            .into_iter()
            .enumerate()
            .map(|(index, file)| self.create_secret(index, file, spec.labels.clone()));
        let secrets = futures_util::future::join_all(secrets).await.into_iter().collect::<Result<_, _>>()?;
        spec.task_template.get_or_insert_default().container_spec.get_or_insert_default().secrets =
            Some(secrets);
        spec.name = Some(self.name.to_string());
        let id = match self.manager.ask(|api| api.create_service(spec, login)).await {
            Err(error) if exists(&error) => {
                self.manager.ask(|api| api.inspect_service(&self.name, None)).await?.id
            }
            created => created?.id,
        };
        Ok(id.unwrap_or_default())
    }

    async fn create_secret(
        &self,
        index: usize,
        SecretFile { path, content, owner, mode }: SecretFile,
        labels: Option<HashMap<String, String>>,
    ) -> Result<TaskSpecContainerSpecSecrets, Error> {
        let (name, data) = (self.name.of_secret(index), Some(BASE64_STANDARD.encode(content)));
        let spec = SecretSpec { name: Some(name.clone()), labels, data, ..Default::default() };
        let secret_id = match self.manager.ask(|api| api.create_secret(spec)).await {
            Err(error) if exists(&error) => self.manager.ask(|api| api.inspect_secret(&name)).await?.id,
            created => Some(created?.id),
        };
        let file = TaskSpecContainerSpecFile {
            name: Some(path),
            uid: Some(owner.to_string()),
            gid: Some("0".into()),
            mode: Some(mode),
        };
        Ok(TaskSpecContainerSpecSecrets { file: Some(file), secret_id, secret_name: Some(name) })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let (removal, guard) = (self.remove(), self.guard.get_mut().ok().and_then(Option::take));
            runtime.spawn(async move {
                removal.await;
                drop(guard);
            });
        }
    }
}

fn exists(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 409, .. })
}
