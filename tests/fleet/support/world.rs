//! A world for one test: a temporary fleet, HOME and scripted model, and the real binary.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::{
    CLAUDE, KEY, Output, RUNTIME, Running, Swarm, VICTIM, assert_ended, docker, has_docker, image, kill,
    model, text, until,
};

/// What reached the model.
#[derive(Clone)]
pub struct Request {
    pub credentials: Vec<String>,
    pub body: Value,
}

pub struct World {
    folder: tempfile::TempDir,
    pub api: String,
    pub variables: BTreeMap<&'static str, String>,
    /// Lines for the fleet file's top level, and for its `defaults`.
    pub settings: String,
    pub defaults: String,
    pub sandboxed: bool,
    /// The cluster that its agents run on.
    pub swarm: Option<&'static Swarm>,
    agents: Vec<String>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl World {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("drover-test-").tempdir().unwrap();
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let (seen, clock) = (requests.clone(), folder.path().join("faults/clock"));
        let api = RUNTIME.block_on(model::serve(move |headers, body| {
            let sent = ["x-api-key", "authorization"]
                .into_iter()
                .filter_map(|name| headers.get(name)?.to_str().ok());
            let credentials = sent.map(|value| value.trim_start_matches("Bearer ").to_owned()).collect();
            if body.get("context_management").is_some() || body["tools"].get(0).is_some() {
                seen.lock().unwrap().push(Request { credentials, body: body.clone() });
            }
            fs::read_to_string(&clock)
                .ok()
                .and_then(|time| time.parse().ok())
                .unwrap_or_else(jiff::Timestamp::now)
        }));
        let api = api.unwrap();
        for name in ["home", "work", "faults"] {
            fs::create_dir(folder.path().join(name)).unwrap();
            fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o777)).unwrap();
        }
        let mut variables = BTreeMap::from([
            ("PATH", "/usr/bin:/bin".to_owned()),
            ("HOME", folder.path().join("home").display().to_string()),
            ("DROVER_CLAUDE", CLAUDE.clone()),
            ("DROVER_FAULTS", folder.path().join("faults").display().to_string()),
            ("ANTHROPIC_API_KEY", KEY.to_owned()),
            ("ANTHROPIC_BASE_URL", api.clone()),
            // It has no releases, and keeps drover from looking for them anywhere else.
            ("DROVER_CLAUDE_MIRROR", api.clone()),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".to_owned()),
            // It reaches containers too, so a value of its own marks this world's processes.
            ("API_TIMEOUT_MS", fastrand::u32(1_000_000..1_000_000_000).to_string()),
        ]);
        variables.extend(std::env::var("DOCKER_HOST").ok().map(|host| ("DOCKER_HOST", host)));
        let (settings, defaults, agents) = Default::default();
        Self { folder, api, variables, settings, defaults, sandboxed: false, swarm: None, agents, requests }
    }

    /// A world whose agents all use `runtime`, or `None` if it needs Docker and there is none.
    pub fn of(runtime: &str, sandboxed: bool) -> Option<Self> {
        (!sandboxed || has_docker()).then(|| {
            let mut world = Self::new();
            (world.defaults, world.sandboxed) = (format!("runtime: {runtime}"), sandboxed);
            world
        })
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Writes by renaming, so that drover never reads half a file.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (path, draft) = (self.path(relative), self.path("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    /// Adds or rewrites an agent.
    pub fn agent(&mut self, name: &str, keys: &str) -> &mut Self {
        self.write(&format!("{name}.yaml"), format!("name: {name}\n{keys}\n"));
        if self.agents.iter().all(|known| known != name) {
            self.agents.push(name.to_owned());
        }
        self.save()
    }

    pub fn remove_agent(&mut self, name: &str) -> &mut Self {
        self.agents.retain(|known| known != name);
        self.save()
    }

    /// Containers have no network, and reach the model through the gateway.
    pub fn save(&mut self) -> &mut Self {
        let place = match self.swarm {
            Some(Swarm { image, .. }) => {
                format!("image: '{image}', placement: cluster, constraints: [node.hostname!={VICTIM}]")
            }
            None => format!("image: '{}'", if self.sandboxed { image() } else { "unused" }),
        };
        let (enabled, label, settings) = (self.sandboxed, self.label(), &self.settings);
        let defaults = self.defaults.replace('\n', "\n  ");
        let agents: String = self.agents.iter().map(|name| format!("  - path: {name}.yaml\n")).collect();
        let fleet = format!(
            "{settings}\ndocker: {{enabled: {enabled}, {place}, network: none, keep: none, labels: {{test: {label}}}}}\n\
             defaults:\n  working_directory: work\n  allowed_tools: [Bash]\n  {defaults}\nagents:\n{agents}"
        );
        self.write("herdctl.yaml", fleet);
        self
    }

    /// Puts a bash script in the place of `claude`. It finds `$transcript` set, and can call `result`.
    pub fn fake_claude(&mut self, body: &str) {
        let path =
            self.write("fake-claude", format!("{}\n{body}\n", include_str!("../../fixtures/fake-claude.sh")));
        self.variables.insert("DROVER_CLAUDE", path.display().to_string());
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_drover"));
        command
            .args(args)
            .current_dir(self.folder.path())
            .env_clear()
            .envs(&self.variables)
            .stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::new(&mut self.command(args))
    }

    pub fn run(&self, args: &[&str]) -> Output {
        self.spawn(args).wait()
    }

    /// The JSON of a command that must succeed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.run(&[args, &["--json"]].concat()).succeeds().last()
    }

    /// The code and message of a command that must be refused.
    #[track_caller]
    pub fn refusal(&self, args: &[&str]) -> String {
        let output = self.run(&[args, &["--json"]].concat());
        assert_eq!(output.code, Some(1), "{output:?}");
        let error = &output.last()["error"];
        format!("{}: {}", text(&error["code"]), text(&error["message"]))
    }

    pub fn start(&self) -> Running {
        let supervisor = self.spawn(&["start"]);
        until("the supervisor is up", || supervisor.stderr().contains("supervising").then_some(()));
        supervisor
    }

    /// Starts with the dashboard, and returns its address and its token.
    pub fn start_web(&self) -> (Running, String, String) {
        let supervisor = self.spawn(&["start", "--web-port=0"]);
        let said = until("the supervisor is up", || {
            Some(supervisor.stderr()).filter(|said| said.contains("supervising"))
        });
        let (address, query) =
            said.split("dashboard: http://").nth(1).unwrap().lines().next().unwrap().split_once('/').unwrap();
        (supervisor, address.to_owned(), query.trim_start_matches("?token=").to_owned())
    }

    /// Runs a job to its end, and checks that the exit code and `success` tell the truth.
    #[track_caller]
    pub fn trigger(&self, agent: &str, prompt: &str, flags: &[&str]) -> Value {
        self.run(&[&["trigger", agent, "--json", "-p", prompt], flags].concat()).job()
    }

    #[track_caller]
    pub fn detach(&self, agent: &str, prompt: &str, flags: &[&str]) -> String {
        text(&self.json(&[&["trigger", agent, "-d", "-p", prompt], flags].concat())["job"]["id"]).to_owned()
    }

    /// Starts a `HANG` or `HOLD` job, and waits until its tool call has begun.
    #[track_caller]
    pub fn begin(&self, agent: &str, prompt: &str) -> String {
        let id = self.detach(agent, prompt, &[]);
        self.began(&id);
        id
    }

    #[track_caller]
    pub fn began(&self, id: &str) {
        until("the job's tool call has begun", || {
            self.path(&format!("work/began-{id}")).exists().then_some(())
        });
    }

    /// What a shell command prints when it is an agent's tool call, stderr included.
    #[track_caller]
    pub fn output_of(&self, agent: &str, command: &str) -> String {
        let job = self.trigger(agent, &format!("RUN: ({command}) 2>&1 || true\nSAY: {{output}}"), &[]);
        assert_ended(&job, "completed", "success");
        text(&job["summary"]).to_owned()
    }

    pub fn release(&self) {
        self.write("work/released", "");
    }

    pub fn job(&self, id: &str) -> Value {
        self.json(&["job", id])["job"].take()
    }

    /// Oldest first.
    pub fn jobs(&self) -> Vec<Value> {
        self.json(&["jobs", "--limit=100000"])["jobs"].as_array().unwrap().iter().rev().cloned().collect()
    }

    #[track_caller]
    pub fn ended(&self, id: &str) -> Value {
        until("the job has ended", || Some(self.job(id)).filter(|job| !job["exitReason"].is_null()))
    }

    pub fn status(&self, agent: &str) -> Value {
        self.json(&["status", agent])["agent"].take()
    }

    pub fn log(&self, job: &Value) -> Vec<Value> {
        let log = fs::read_to_string(text(&job["outputFile"])).unwrap_or_default();
        log.lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// The log's warnings, one to a line.
    pub fn warnings(&self, job: &Value) -> String {
        let warnings = self.log(job).into_iter().filter(|line| line["subtype"] == "warning");
        warnings.map(|line| format!("{}\n", text(&line["content"]))).collect()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// The live processes of this world's jobs, in containers too, with their command lines.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let ours = format!("API_TIMEOUT_MS={}\0", self.variables["API_TIMEOUT_MS"]);
        let describe = |entry: fs::DirEntry| {
            let read =
                |name| Some(String::from_utf8_lossy(&fs::read(entry.path().join(name)).ok()?).into_owned());
            read("environ").filter(|environment| {
                environment.contains(&ours)
                    && ["DROVER_JOB_ID=", "DROVER_RUN_ID="].iter().any(|mark| environment.contains(mark))
            })?;
            Some((entry.file_name().to_str()?.parse().ok()?, read("cmdline")?.replace('\0', " ")))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
    }

    /// The pids of this world's `claude` processes. A child of one looks the same until it has started its program.
    pub fn claudes(&self) -> Vec<u32> {
        let is_claude = |command: &str| command.contains("--output-format") && !command.starts_with("drover");
        let alike: Vec<_> = self
            .processes()
            .into_iter()
            .filter(|(_, command)| is_claude(command))
            .map(|(pid, _)| pid)
            .collect();
        let parent = |pid: u32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
        };
        alike
            .iter()
            .copied()
            .filter(|pid| parent(*pid).is_some_and(|parent| !alike.contains(&parent)))
            .collect()
    }

    pub fn containers(&self, stopped_too: bool) -> Vec<String> {
        if !self.sandboxed {
            return Vec::new();
        }
        let (all, filter) = (format!("--all={stopped_too}"), format!("--filter=label=test={}", self.label()));
        docker(&["ps", "--quiet", "--no-trunc", &all, &filter]).lines().map(str::to_owned).collect()
    }

    /// The containers, once those that completed jobs have left empty are gone. Only these may outlast their job.
    pub fn lasting_containers(&self) -> Vec<String> {
        let mut left = self.containers(true);
        if !left.is_empty() {
            let completed = self.json(&["jobs", "--status=completed", "--limit=100000"]).to_string();
            let (going, lasting): (Vec<_>, _) = left.into_iter().partition(|id| completed.contains(id));
            until("they are gone", || {
                self.containers(true).iter().all(|id| !going.contains(id)).then_some(())
            });
            left = lasting;
        }
        left
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.processes(), []);
        assert_eq!(self.lasting_containers(), [""; 0]);
    }

    pub fn label(&self) -> String {
        self.folder.path().file_name().unwrap().display().to_string()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|(pid, _)| kill(pid, rustix::process::Signal::KILL));
        self.containers(true).iter().for_each(|id| drop(docker(&["rm", "--force", "--volumes", id])));
        if let Some(swarm) = self.swarm {
            let kind = |name: &str| if name.contains('.') { "secret" } else { "service" };
            self.on_swarm().iter().for_each(|name| drop(swarm.docker(&[kind(name), "rm", name])));
        }
    }
}
