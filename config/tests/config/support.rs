//! A folder of config files for one test.

use std::fs;

use drover_config::{Environment, Loaded, Problem, Problems, discover, load};
use serde_json::Value;
use tempfile::TempDir;

pub const ONE_AGENT: &str = "agents: [{path: a.yaml}]\n";

pub struct Folder(pub TempDir);

impl Folder {
    pub fn with<C: AsRef<[u8]>>(files: &[(&str, C)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, content)| folder.write(name, content));
        folder
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn load(&self) -> Result<Loaded, Problems> {
        self.load_with(&[("HOME", "/home/me"), ("SET", "by the process")])
    }

    pub fn load_with(&self, variables: &[(&str, &str)]) -> Result<Loaded, Problems> {
        let environment = Environment::from_iter(variables.iter().copied());
        load(&discover(self.0.path()).unwrap(), &environment)
    }

    /// The agents as `config show` gives them, with this folder written as `@`.
    pub fn agents(&self) -> Value {
        let shown =
            self.load().unwrap_or_else(|problems| panic!("{problems}")).fleet.to_json()["agents"].to_string();
        shown.replace(self.0.path().canonicalize().unwrap().to_str().unwrap(), "@").parse().unwrap()
    }

    pub fn errors(&self) -> Vec<Problem> {
        self.load().err().expect("it loaded").errors().cloned().collect()
    }

    #[track_caller]
    pub fn is_refused_with(&self, message: &str) {
        let errors = self.errors();
        assert!(errors.iter().any(|error| error.message.contains(message)), "{errors:#?}");
    }
}

pub fn agent(content: impl AsRef<[u8]>) -> Folder {
    Folder::with(&[("herdctl.yaml", ONE_AGENT.as_bytes()), ("a.yaml", content.as_ref())])
}
