//! Finds the binary behind a wrapper script or a version manager's shim, which would not run in a container.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::broadcast;

use crate::launcher::container::owner::ContainerOwner;
use crate::launcher::host::version;
use crate::launcher::version::ClaudeVersion;
use crate::process::{Process, Tethered};
use crate::store::CacheEntry;
use crate::support::{awake, files, turns};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: u64 = 4 << 20;

/// With these, `claude` loads nobody's settings or servers, and waits for a prompt.
const FLAGS: [&str; 5] = [
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--setting-sources=",
    "--strict-mcp-config",
];

/// A shim reads the folder that it runs in and those above, and so is not run in any that an agent can write to.
const DIRECTORY: &str = "/";

/// The version of the program that `wrapper` ends up running. Only on Linux is that of use to a container.
pub(super) async fn version_behind(wrapper: &Path, owner: &ContainerOwner) -> Option<ClaudeVersion> {
    if !cfg!(target_os = "linux") {
        return None;
    }
    version::ask(wrapper, &owner.fleet, Path::new(DIRECTORY)).await
}

/// That program. It goes by `version`, since a wrapper stays the same file when what it starts is updated.
pub(super) async fn program_behind(
    wrapper: &Path,
    version: ClaudeVersion,
    owner: &ContainerOwner,
) -> Option<PathBuf> {
    let entry = CacheEntry::new(&owner.state, "wrapper", (wrapper, files::identity(wrapper), version));
    let _turn = turns::take(entry.name(), || ()).await;
    if let Some(known) = entry.get::<PathBuf>().filter(|path| path.exists()) {
        return Some(known);
    }
    awake::timeout(DEADLINE, start_and_look(wrapper, owner)).await?.inspect(|path| entry.put(path))
}

/// Starts it with no credential and no prompt, asks for its pid, and looks at what that process runs.
async fn start_and_look(wrapper: &Path, owner: &ContainerOwner) -> Option<PathBuf> {
    let config = tempfile::tempdir().ok()?;
    let mut command = Tethered::new(&owner.fleet, wrapper, Path::new(DIRECTORY));
    command
        .0
        .args(FLAGS)
        .env("CLAUDE_CONFIG_DIR", config.path())
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let (keeps_it_alive, signals) = broadcast::channel(1);
    let Process { mut stdin, stdout, exit } =
        command.spawn(&format!("wrapper-{}", uuid::Uuid::new_v4()), signals, config).ok()?;
    let request = json!({"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}});
    stdin.write_all(format!("{request}\n").as_bytes()).await.ok()?;
    let mut lines = BufReader::new(stdout.take(MAX_OUTPUT_BYTES)).lines();
    let pid = loop {
        let line: Value = lines.next_line().await.ok()??.parse().unwrap_or_default();
        if line["type"] == "control_response" {
            break line["response"]["response"]["pid"].as_u64()?;
        }
    };
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).ok();
    drop(keeps_it_alive);
    exit.await;
    program
}
