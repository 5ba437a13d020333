//! Reload: all or nothing, and a running job keeps the config that it started with.

use std::sync::Arc;

use drover_config::{Environment, Loaded, Problems};

use super::changes::Changes;
use crate::actor::{Panicked, Task};
use crate::fleet::{FleetMsg, Reply, State, answer};
use crate::refusal::{Refusal, RefusalCode};

pub(crate) struct Reloads {
    process_environment: Environment,
    loading: Option<(Task, Vec<Reply<Changes>>)>,
    /// Those who asked during a load, which may have read the files before their edit.
    next: Vec<Reply<Changes>>,
}

impl Reloads {
    pub fn new(process_environment: Environment) -> Self {
        Self { process_environment, loading: None, next: Vec::new() }
    }
}

impl State {
    pub(crate) fn request_reload(&mut self, reply: Reply<Changes>) {
        self.reloads.next.push(reply);
        self.start_loading();
    }

    fn start_loading(&mut self) {
        if self.reloads.loading.is_some() || self.reloads.next.is_empty() {
            return;
        }
        let (file, environment) = (self.config.file.clone(), self.reloads.process_environment.clone());
        let load = async move {
            let loaded =
                tokio::task::spawn_blocking(move || Box::new(drover_config::load(&file, &environment))).await;
            loaded.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error.to_string())))
        };
        self.reloads.loading =
            Some((Task::run(&self.me, load, FleetMsg::Loaded), std::mem::take(&mut self.reloads.next)));
    }

    pub(crate) fn finish_reload(&mut self, loaded: Result<Box<Result<Loaded, Problems>>, Panicked>) {
        let refusal =
            RefusalCode::InvalidConfig.because("the config was not reloaded, and the old one stays in force");
        let result = match loaded.map(|loaded| *loaded) {
            Ok(Ok(Loaded { mut fleet, warnings, .. })) => {
                // A token that the dashboard was started with is still good.
                fleet.private_variables.extend(self.config.private_variables.iter().cloned());
                fleet.secrets = fleet.secrets.with_earlier(&self.config.secrets).unwrap_or(fleet.secrets);
                let changes = Changes { warnings, ..Changes::between(&self.config, &fleet) };
                self.config = Arc::new(fleet);
                self.rejections = Default::default();
                self.prune_soon();
                self.match_agents_to_config();
                Ok(changes)
            }
            Ok(Err(problems)) => Err(Refusal { problems: Some(problems), ..refusal }),
            Err(panic) => Err(Refusal { message: format!("{refusal}: {panic}"), ..refusal }),
        };
        log(&result);
        let callers = self.reloads.loading.take().map(|(_, callers)| callers).unwrap_or_default();
        callers.into_iter().for_each(|reply| answer(reply, result.clone()));
        self.start_loading();
    }
}

fn log(result: &Result<Changes, Refusal>) {
    match result {
        Ok(changes) => {
            tracing::info!("reloaded: {}", changes.lines().join("; "));
            changes
                .warnings
                .listed
                .iter()
                .for_each(|warning| tracing::warn!("{}: {}", warning.location(), warning.message));
        }
        Err(refusal) => {
            tracing::error!("{refusal}");
            for error in refusal.problems.iter().flat_map(Problems::errors) {
                tracing::error!("{}: {}; {}", error.location(), error.message, error.help);
            }
        }
    }
}
