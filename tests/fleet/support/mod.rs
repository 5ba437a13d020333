//! What the tests share: the programs that they need, waiting, and assertions. Each test begins with a [`World`].

mod browser;
mod chat;
mod disk;
mod engine;
mod gitea;
mod github;
mod http;
#[path = "../../../src/demo/model.rs"]
mod model;
mod mutate;
mod pipeline;
mod process;
mod relay;
mod repository;
mod server;
mod sshd;
mod swarm;
mod terminal;
mod tls;
mod tracker;
mod world;

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use chat::{CHAT_CLIENTS, Chat, Discord, GUILD, Place, PostFault, Posted, Slack};
pub use disk::SmallDisk;
pub use engine::Engine;
pub use gitea::{Gitea, free_port};
pub use github::{Fault, GITHUB_TOKEN, GitHub};
pub use http::http;
pub use mutate::fuzz;
pub use pipeline::{FIX, REVIEW, outline};
pub use process::{Output, Running, kill};
pub use relay::Relay;
pub use repository::{Repository, changed, git};
use serde_json::Value;
pub use server::Server;
pub use sshd::Sshd;
pub use swarm::{HOLD_ON_NODE, Swarm, VICTIM};
pub use terminal::Terminal;
pub use tls::Tls;
pub use tracker::Who;
pub use world::{Request, World};

pub const KEY: &str = "dummy-api-key-0123456789";

/// A tool call that leaves a detached process behind, says so, and then hangs.
pub const HANG: &str =
    "RUN: setsid tail -f /dev/null >/dev/null 2>&1 & touch began-$DROVER_JOB_ID; tail -f /dev/null";

/// A tool call that goes on until the test calls [`World::release`].
pub const HOLD: &str = "RUN: touch began-$DROVER_JOB_ID; until [ -e released ]; do sleep 0.05; done";

static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
static CLAUDE: LazyLock<String> = LazyLock::new(|| script("find-claude", &["--pinned"]).expect("no claude"));
static IMAGE: LazyLock<Option<String>> = LazyLock::new(|| script("test-image", &[]));

/// The directive by which the model gives this structured output.
pub fn answer(output: Value) -> String {
    format!("TOOL: StructuredOutput {output}")
}

fn script(name: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts").join(name))
        .args(args)
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Says past the test harness's capture that a test did not run. In CI that is a failure.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI may skip nothing: {why}");
    let _ = writeln!(
        std::io::stderr(),
        "!!! SKIPPED {}: {why}",
        std::thread::current().name().unwrap_or_default()
    );
}

pub fn has_docker() -> bool {
    if IMAGE.is_none() {
        skip("it needs Docker and the test image");
    }
    IMAGE.is_some()
}

/// The oldest `claude` that drover supports.
pub fn oldest_claude() -> String {
    static OLDEST: LazyLock<String> =
        LazyLock::new(|| script("find-claude", &["--oldest"]).expect("no claude"));
    OLDEST.clone()
}

pub fn image() -> &'static str {
    IMAGE.as_deref().unwrap()
}

pub fn engine_socket() -> String {
    std::env::var("DOCKER_HOST").map_or("/var/run/docker.sock".into(), |host| host.replace("unix://", ""))
}

pub fn docker(args: &[&str]) -> String {
    String::from_utf8_lossy(&Command::new("docker").args(args).output().unwrap().stdout).trim().to_owned()
}

#[track_caller]
pub fn until<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    // An emulated machine needs more.
    let seconds = std::env::var("DROVER_TEST_PATIENCE").map_or(90, |seconds| seconds.parse().unwrap());
    within(Duration::from_secs(seconds), what, check)
}

#[track_caller]
pub fn within<T>(limit: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < limit, "gave up waiting until {what}");
        // Many checks start a program, which takes the processor from what they wait for.
        std::thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(25), Duration::from_millis(250)),
        );
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn assert_has(haystack: impl ToString, needle: &str) {
    let haystack = haystack.to_string();
    assert!(haystack.contains(needle), "{needle:?} is not in {haystack:.3000}");
}

#[track_caller]
pub fn assert_lacks(haystack: impl ToString, needle: &str) {
    let haystack = haystack.to_string();
    assert!(!haystack.contains(needle), "{needle:?} is in {haystack:.3000}");
}

#[track_caller]
pub fn assert_ended(job: &Value, status: &str, reason: &str) {
    assert_eq!((job["status"].as_str(), job["exitReason"].as_str()), (Some(status), Some(reason)), "{job:#}");
}

/// Asserts that there are requests, and that `check` holds for each.
#[track_caller]
pub fn assert_each(requests: &[Request], check: impl Fn(&Request) -> bool) {
    assert!(!requests.is_empty(), "nothing reached the model");
    assert_eq!(requests.iter().position(|request| !check(request)), None, "a request is not as expected");
}
