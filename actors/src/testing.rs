//! What the unit tests share.

use std::fs;
use std::sync::Arc;

use drover_config::{Agent, Environment, Fleet};
use jiff::Timestamp;
use tempfile::TempDir;

use crate::store::StateDir;

/// A fleet that is loaded from a temporary folder, with a HOME of its own and a dummy key.
pub(crate) struct TestFleet {
    pub fleet: Arc<Fleet>,
    pub state: StateDir,
    pub folder: TempDir,
}

impl TestFleet {
    /// `settings` is the fleet file without its agents. Each agent is a name and the rest of its file.
    pub fn new(settings: &str, agents: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let mut text = format!("version: 1\n{settings}\nagents:\n");
        for (name, rest) in agents {
            fs::create_dir(root.join(name)).unwrap();
            let file = format!("name: {name}\nworking_directory: {name}\n{rest}\n");
            fs::write(root.join(format!("{name}.yaml")), file).unwrap();
            text += &format!("  - path: {name}.yaml\n");
        }
        fs::write(root.join("herdctl.yaml"), text).unwrap();
        let home = root.join("home");
        let variables = [("HOME", home.to_str().unwrap()), ("ANTHROPIC_API_KEY", "sk-ant-dummy-000000")];
        let loaded = drover_config::load(&root.join("herdctl.yaml"), &Environment::from_iter(variables));
        let state = StateDir::at(&root.join("state")).unwrap().create().unwrap();
        Self { fleet: Arc::new(loaded.unwrap().fleet), state, folder }
    }

    pub fn agent(&self, name: &str) -> Arc<Agent> {
        self.fleet.agents[name].clone()
    }
}

/// A time so many seconds after the epoch.
pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// The same cases on every run.
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        cases: 128,
        ..Default::default()
    }
}
