//! Loads the config again, for those who ask.

use drover_config::{Environment, Fleet, Loaded, Problems};

use super::changes::Changes;
use crate::actor::{Reporter, Task};
use crate::fleet::context::Context;
use crate::fleet::reply::{Reply, answer};
use crate::refusal::{Refusal, RefusalCode};

pub(crate) type LoadResult = Result<Box<Loaded>, Refusal>;

pub(crate) struct Reloader {
    events: Reporter<LoadResult>,
    process_environment: Environment,
    loading: Option<Load>,
    /// Those who asked during a load, which may have read the files before their edit.
    next_callers: Vec<Reply<Changes>>,
}

struct Load {
    callers: Vec<Reply<Changes>>,
    _task: Task,
}

impl Reloader {
    pub fn new(events: Reporter<LoadResult>, process_environment: Environment) -> Self {
        Self { events, process_environment, loading: None, next_callers: Vec::new() }
    }

    pub fn request(&mut self, context: &Context, reply: Reply<Changes>) {
        self.next_callers.push(reply);
        self.start_loading(context);
    }

    /// Puts a config that has loaded in force, and answers the callers. True if the config was replaced.
    pub fn on_loaded(&mut self, context: &mut Context, loaded: LoadResult) -> bool {
        let result = loaded.map(|loaded| replace_config(context, *loaded));
        log(&result);
        for reply in self.loading.take().into_iter().flat_map(|load| load.callers) {
            answer(reply, result.clone());
        }
        self.start_loading(context);
        result.is_ok()
    }

    fn start_loading(&mut self, context: &Context) {
        if self.loading.is_some() || self.next_callers.is_empty() {
            return;
        }
        let (file, environment) = (context.config().file.clone(), self.process_environment.clone());
        let refusal = || {
            RefusalCode::InvalidConfig.because("the config was not reloaded, and the old one stays in force")
        };
        let load = move || match drover_config::load(&file, &environment) {
            Ok(loaded) => Ok(Box::new(loaded)),
            Err(problems) => Err(Refusal { problems: Some(problems), ..refusal() }),
        };
        let on_panic = move |panic| Err(Refusal { message: format!("{}: {panic}", refusal()), ..refusal() });
        let _task = Task::blocking(&self.events, load, move |loaded| loaded.unwrap_or_else(on_panic));
        self.loading = Some(Load { callers: std::mem::take(&mut self.next_callers), _task });
    }
}

fn replace_config(context: &mut Context, Loaded { mut fleet, warnings, .. }: Loaded) -> Changes {
    let old = context.config();
    // A token that the dashboard was started with is still good.
    fleet.private_variables.extend(old.private_variables.iter().cloned());
    fleet.secrets = fleet.secrets.with_earlier(&old.secrets).unwrap_or(fleet.secrets);
    let changes = Changes { warnings, ..Changes::between(old, &fleet) };
    share_unchanged(old, &mut fleet);
    context.set_config(fleet);
    changes
}

/// Keeps the old copy of what has not changed. The new one then leaves whole pages free, and not gaps between both.
fn share_unchanged(old: &Fleet, new: &mut Fleet) {
    let agents = new.agents.values().map(|agent| {
        let agent = old.agents.get(&agent.name).filter(|before| *before == agent).unwrap_or(agent);
        (agent.name.clone(), agent.clone())
    });
    new.agents = agents.collect();
    new.files = new.files.iter().cloned().collect();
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
