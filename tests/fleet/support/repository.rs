//! A git repository, and a person who works on it in a clone of their own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{World, text, until};

pub struct Repository {
    /// Its address, as the person uses it.
    pub url: String,
    clone: PathBuf,
}

impl Repository {
    /// An empty one at `team/app.git` in the world's folder.
    pub fn empty(world: &World) -> Self {
        let path = world.path("team/app.git");
        fs::create_dir_all(&path).unwrap();
        git(&path, &["init", "--quiet", "--bare", "--initial-branch=main"]);
        Self::at(world, path.to_str().unwrap())
    }

    /// One whose `main` has a file `a`, and ignores `*.log`.
    pub fn new(world: &World) -> Self {
        Self::empty(world).seeded()
    }

    /// An empty one that is served somewhere.
    pub fn at(world: &World, url: &str) -> Self {
        let clone = tempfile::tempdir_in(world.path("")).unwrap().keep();
        git(&clone, &["init", "--quiet", "--initial-branch=main"]);
        git(&clone, &["remote", "add", "origin", url]);
        Self { url: url.into(), clone }
    }

    pub fn seeded(self) -> Self {
        self.push("main", "echo one > a; echo '*.log' > .gitignore");
        self
    }

    /// Runs `script` on the tip of `branch`, or else of `main`, and pushes the result as a commit. Returns its id.
    #[track_caller]
    pub fn push(&self, branch: &str, script: &str) -> String {
        self.sh(&format!(
            "git fetch -q --prune; git checkout -qf --detach origin/{branch} 2>/dev/null || git checkout -qf --detach origin/main 2>/dev/null || true
             {script}
             git add -A; git commit -qm 'By a person'; git push -q origin HEAD:refs/heads/{branch}; git rev-parse HEAD"
        ))
    }

    /// What a script prints in the person's clone.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        run(Command::new("sh").args(["-ec", script]), &self.clone)
    }

    /// The same, once the clone is up to date.
    #[track_caller]
    pub fn ask(&self, script: &str) -> String {
        self.sh(&format!("git fetch -q --prune; {script}"))
    }

    /// The branches that jobs have pushed.
    pub fn branches(&self) -> Vec<String> {
        let listed = self.ask("git for-each-ref --format='%(refname:lstrip=3)' refs/remotes/origin/drover");
        listed.lines().map(Into::into).collect()
    }

    /// A file of the job's branch. The branch must be at the job's commit.
    #[track_caller]
    pub fn file(&self, job: &Value, path: &str) -> String {
        let branch = format!("origin/{}", text(&job["changes"]["branch"]));
        assert_eq!(self.ask(&format!("git rev-parse {branch}")), job["changes"]["headCommit"]);
        self.sh(&format!("git show {branch}:{path}"))
    }
}

#[track_caller]
pub fn git(folder: &Path, args: &[&str]) -> String {
    run(Command::new("git").args(args), folder)
}

#[track_caller]
fn run(command: &mut Command, folder: &Path) -> String {
    command.current_dir(folder).env_clear().env("PATH", "/usr/bin:/bin").env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        command
            .env(format!("GIT_{role}_NAME"), "person")
            .env(format!("GIT_{role}_EMAIL"), "person@example.invalid");
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// The paths that a job has changed.
pub fn changed(job: &Value) -> Vec<&str> {
    let files = job["changes"]["files"].as_array().unwrap_or_else(|| panic!("{job:#}"));
    files.iter().map(|file| text(&file["path"])).collect()
}

impl World {
    /// Lets jobs with a clone reach the folder `work`, at the path that it has on the host. Returns that path.
    pub fn share_work(&mut self) -> String {
        let path = self.path("work").display().to_string();
        if self.sandboxed {
            self.defaults += &format!("\ndocker: {{volumes: ['{path}:{path}']}}");
        }
        path
    }

    /// Runs a job whose tool call runs `script` from a file. As a command, `claude` would refuse what writes to `.git`.
    #[track_caller]
    pub fn run_script(&self, agent: &str, script: &str) -> Value {
        let file = self.write("work/script", script);
        self.trigger(agent, &format!("RUN: sh {}", file.display()), &["--fresh"])
    }

    /// A command that says that it has got to `point`, and goes on once the test lets it `pass`.
    pub fn stop_at(&self, point: &str) -> String {
        let path = self.path("work").join(point).display().to_string();
        format!("touch {path}.reached; until [ -e {path}.passed ]; do sleep 0.05; done")
    }

    #[track_caller]
    pub fn until_at(&self, point: &str) {
        until(&format!("it is at {point}"), || {
            self.path(&format!("work/{point}.reached")).exists().then_some(())
        });
    }

    pub fn pass(&self, point: &str) {
        self.write(&format!("work/{point}.passed"), "");
    }

    #[track_caller]
    pub fn diff(&self, job: &Value) -> String {
        self.run(&["diff", text(&job["id"])]).succeeds().stdout
    }

    #[track_caller]
    pub fn assert_no_clone_left(&self) {
        let count = |folder: &str| self.path(".herdctl").join(folder).read_dir().map_or(0, Iterator::count);
        assert_eq!(count("checkouts"), 0);
        until("the trash is empty", || (count("trash") == 0).then_some(()));
        self.assert_nothing_left();
    }
}
