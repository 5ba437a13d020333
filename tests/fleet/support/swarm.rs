//! A real Docker Swarm of three nodes, from `scripts/test-cluster`.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use super::{World, docker, has_docker, image, skip, text, until};

/// What the cluster's image does without, since each node has to pull it.
const LEFT_OUT: [&str; 10] = [
    "./usr/share/nodejs",
    "./usr/share/perl*",
    "./usr/lib/python3*",
    "./usr/lib/*/perl*",
    "./usr/lib/*/libnode*",
    "./usr/lib/*/libicu*",
    "./usr/bin/gh",
    "./usr/bin/python*",
    "./usr/include",
    "./var/lib/[ad]p*",
];

/// The node that tests may harm. Other jobs are kept off it.
pub const VICTIM: &str = "node3";

/// A tool call that goes on until the test calls [`World::release_on_node`].
pub const HOLD_ON_NODE: &str = "RUN: touch /tmp/began; until [ -e /tmp/released ]; do sleep 0.05; done";

pub struct Swarm {
    name: String,
    /// The first three octets of its addresses.
    net: String,
    pub image: String,
    victim: Mutex<()>,
    /// Takes the cluster down when this process ends, however it does.
    _undertaker: Child,
}

impl Swarm {
    /// This process's cluster, or `None` if there can be none here.
    pub fn shared() -> Option<&'static Self> {
        static SHARED: LazyLock<Option<Swarm>> = LazyLock::new(|| {
            let is_possible = rustix::process::geteuid().is_root()
                && ["/sys/fs/cgroup/memory", "/usr/bin/docker-registry"]
                    .iter()
                    .all(|path| Path::new(path).exists());
            is_possible.then(Swarm::start)
        });
        let swarm = has_docker().then(|| SHARED.as_ref())?;
        if swarm.is_none() {
            skip("a cluster needs root, cgroup v1 and docker-registry");
        }
        swarm
    }

    fn start() -> Self {
        let pid = std::process::id();
        let (name, net) = (format!("drover-cluster-{pid}"), format!("10.213.{}", 1 + pid % 250));
        let mut undertaker = Command::new("setsid");
        undertaker
            .args(["sh", "-c", r#"cat; "$0" down"#, SCRIPT])
            .envs([("CLUSTER_NAME", &name), ("CLUSTER_NET", &net)]);
        let _undertaker =
            undertaker.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let swarm =
            Self { image: format!("{net}.2:5000/agent:1"), name, net, victim: Mutex::default(), _undertaker };
        swarm.script(&["up", "3"]);
        let mut files = Command::new("docker");
        files.args([
            "run",
            "--rm",
            "--network=none",
            "--log-driver=none",
            image(),
            "tar",
            "-cC/",
            "--one-file-system",
        ]);
        let mut files = files
            .args(LEFT_OUT.map(|path| format!("--exclude={path}")))
            .arg(".")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut import = Command::new("docker");
        import
            .args(["--host", &swarm.socket("node1"), "import", "-", &swarm.image])
            .stdin(files.stdout.take().unwrap());
        assert!(import.output().unwrap().status.success());
        files.wait().unwrap();
        swarm.docker(&["push", &swarm.image]);
        swarm
    }

    #[track_caller]
    pub fn script(&self, args: &[&str]) {
        let output = Command::new(SCRIPT)
            .args(args)
            .envs([("CLUSTER_NAME", &self.name), ("CLUSTER_NET", &self.net)])
            .output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    }

    pub fn socket(&self, node: &str) -> String {
        format!("unix://{}/{}/{node}/api/docker.sock", std::env::temp_dir().display(), self.name)
    }

    /// The address at which the nodes reach this machine.
    pub fn supervisor(&self) -> String {
        format!("{}.1", self.net)
    }

    /// Runs `docker` on the manager.
    pub fn docker(&self, args: &[&str]) -> String {
        self.on("node1", args)
    }

    pub fn on(&self, node: &str, args: &[&str]) -> String {
        docker(&[&["--host", &self.socket(node)], args].concat())
    }

    /// The right to harm [`VICTIM`], once that is well again.
    pub fn victim(&self) -> MutexGuard<'_, ()> {
        let turn = self.victim.lock().unwrap_or_else(PoisonError::into_inner);
        self.restore(VICTIM);
        turn
    }

    /// Undoes a cut, a kill and a drain.
    pub fn repair(&self, node: &str) {
        self.script(&["heal", node]);
        if self.on(node, &["version", "--format={{.Server.Version}}"]).is_empty() {
            self.script(&["boot", node]);
        }
        until("the manager answers", || {
            (self.docker(&["node", "update", "--availability=active", node]) == node).then_some(())
        });
    }

    /// Repairs a node, and waits until it takes jobs.
    pub fn restore(&self, node: &str) {
        self.repair(node);
        until("the node is ready", || {
            (self.docker(&["node", "inspect", "--format={{.Status.State}}", node]) == "ready").then_some(())
        });
    }

    /// The bytes that have been sent to a node.
    pub fn bytes_to(&self, node: &str) -> u64 {
        let link = Command::new("ip")
            .args(["-n", &format!("{}-switch", self.name), "-s", "-j", "link", "show", node])
            .output();
        serde_json::from_slice::<Value>(&link.unwrap().stdout).unwrap()[0]["stats64"]["tx"]["bytes"]
            .as_u64()
            .unwrap()
    }
}

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-cluster");

impl World {
    /// A world whose agents run on the cluster, on the nodes that no test harms.
    pub fn on_cluster(runtime: &str) -> Option<Self> {
        let (swarm, mut world) = (Swarm::shared()?, Self::of(runtime, true)?);
        world.swarm = Some(swarm);
        world.set_cluster(&format!("manager: '{}'", swarm.socket("node1")));
        Some(world)
    }

    pub fn swarm(&self) -> &'static Swarm {
        self.swarm.unwrap()
    }

    /// Writes the fleet's `cluster`, with a free port and these further keys.
    pub fn set_cluster(&mut self, keys: &str) -> &mut Self {
        self.settings = format!("cluster: {{listen: '{}:0', {keys}}}", self.swarm().supervisor());
        self.save()
    }

    pub fn set_lease(&mut self, lease: &str) -> &mut Self {
        self.set_cluster(&format!("manager: '{}', lease: {lease}", self.swarm().socket("node1")))
    }

    /// The names of this world's services and secrets.
    pub fn on_swarm(&self) -> Vec<String> {
        let filter = format!("--filter=label=test={}", self.label());
        let listed = ["service", "secret"]
            .map(|kind| self.swarm().docker(&[kind, "ls", "--format={{.Name}}", &filter]));
        listed.iter().flat_map(|names| names.lines()).map(Into::into).collect()
    }

    /// Starts a job whose prompt begins with `HOLD_ON_NODE`, and waits until that runs.
    #[track_caller]
    pub fn begin_on_node(&self, agent: &str, prompt: &str) -> Value {
        self.began_on_node(&self.detach(agent, prompt, &["--fresh"]))
    }

    #[track_caller]
    pub fn began_on_node(&self, id: &str) -> Value {
        until("the job's tool call has begun", || {
            let job = self.job(id);
            assert!(job["exitReason"].is_null(), "{job:#}");
            (job["node"].is_string() && !self.in_container(&job, "ls /tmp/began").is_empty()).then_some(job)
        })
    }

    pub fn release_on_node(&self, job: &Value) {
        self.in_container(job, "touch /tmp/released");
    }

    /// What a command of root's prints in a job's container.
    pub fn in_container(&self, job: &Value, command: &str) -> String {
        let (node, service) = (text(&job["node"]), text(&job["containerId"]));
        let id = self
            .swarm()
            .on(node, &["ps", "--quiet", &format!("--filter=label=com.docker.swarm.service.id={service}")]);
        self.swarm().on(node, &["exec", &id, "sh", "-c", command])
    }

    #[track_caller]
    pub fn until_nothing_is_on_swarm(&self) {
        until("its services and secrets are gone", || self.on_swarm().is_empty().then_some(()));
        until("its processes are gone", || self.processes().is_empty().then_some(()));
    }
}
