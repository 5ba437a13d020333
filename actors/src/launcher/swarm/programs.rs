//! Gets the worker and `claude` into a volume on a node, where all later jobs find them.
//!
//! A *helper* does that. It is a short-lived service whose worker comes in pieces, as secrets, and so needs nothing on
//! the node. That worker is then sent the programs over its channel.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use drover_config::User;
use drover_worker::{Chore, Identity, NetworkLock, Setup, Spawn};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::Instant;

use super::miss::Miss;
use super::remote::{Line, Remote};
use super::service::SecretFile;
use super::site::Site;
use super::spec::{self, PROGRAMS, Role};
use crate::job::ExitReason;
use crate::launcher::container::claude::HostFile;
use crate::launcher::container::paths::JOB_FILES;
use crate::launcher::container::progress;
use crate::launcher::worker;
use crate::process::Exit;
use crate::support::turns;

/// A secret holds less than 500 KB.
const PIECE_BYTES: usize = 480_000;
const PIECES: &str = "/run/secrets/drover-worker";
const ASSEMBLED: &str = "/tmp/drover-worker";

/// Prints the node, and fails unless the program `$1` is there.
const LOOK_AROUND: &str = r#"echo "$DROVER_NODE_ID $DROVER_NODE"; [[ -x $1 ]]"#;

/// When each node was last supplied, by node, image and program.
static SUPPLIED: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

pub(super) struct Node {
    pub id: String,
    pub name: String,
}

impl HostFile {
    pub fn folder(&self) -> String {
        format!("{PROGRAMS}/{}", self.id)
    }

    pub fn path(&self) -> String {
        format!("{}/claude", self.folder())
    }
}

pub(super) fn worker_path(site: &Site) -> String {
    format!("{PROGRAMS}/worker-{}/drover-worker", site.worker.id)
}

/// The node that a container is on, and whether it has the program at `path`.
pub(super) async fn look_around(line: &Line, path: &str) -> Result<(Node, bool), Miss> {
    let command = ["bash", "-c", LOOK_AROUND, "drover", path].map(Into::into).into();
    let ran = line.in_time(worker::capture(&line.worker, Spawn { command, ..Spawn::default() })).await;
    let ran = ran.map_err(Miss::of_call("run bash"))?;
    let (id, name) = ran.stdout.lines().last().and_then(|line| line.split_once(' ')).unwrap_or_default();
    Ok((Node { id: format!("{id:.64}"), name: format!("{name:.255}") }, ran.is_success))
}

/// Gives a node the programs, which it was found to lack at some time after `since`.
pub(super) async fn supply(
    site: &Site<'_>,
    node: &str,
    claude: Option<&HostFile>,
    since: Instant,
) -> Result<(), Miss> {
    let key = format!("{node} {} {:?}", site.image.name, claude.map(|claude| &claude.id));
    let (_turn, supplied) =
        (turns::take(&key, || ()).await, || SUPPLIED.lock().unwrap_or_else(PoisonError::into_inner));
    if supplied().get(&key).is_none_or(|time| *time < since) {
        helper(site, Some(node), claude).await?.close().await;
        supplied().insert(key, Instant::now());
    }
    Ok(())
}

/// Starts a helper on `node`, or on any, and installs what that node lacks.
pub(super) async fn helper(
    site: &Site<'_>,
    node: Option<&str>,
    claude: Option<&HostFile>,
) -> Result<Remote, Miss> {
    let piece = |(index, content)| SecretFile {
        path: format!("{PIECES}.{index:02}"),
        content: Bytes::from_static(content),
        owner: 0,
        mode: 0o400,
    };
    let pieces = site.worker.content.chunks(PIECE_BYTES).enumerate().map(piece).collect();
    let script = format!(
        r#"cat {PIECES}.* > {ASSEMBLED} && chmod 755 {ASSEMBLED} && exec {ASSEMBLED} "$@"; exit 126"#
    );
    let spec =
        spec::service(site, Role::Helper, ["bash", "-c", &script, "drover"].map(Into::into).into(), node);
    let helper = Remote::start(site, spec, pieces, node.is_some()).await?;
    let User { uid, gid } = User::UNPRIVILEGED;
    let setup = Setup {
        user: Some(Identity { uid, gid }),
        folders: vec![PROGRAMS.into()],
        volumes: vec![("/tmp".into(), true)],
        job_folder: JOB_FILES.into(),
        network: Some(NetworkLock::Everything),
        ..Setup::default()
    };
    let line = &helper.line;
    line.in_time(line.worker.prepare(setup)).await.map_err(Miss::of_call("set up a container"))?;
    if let Some(claude) = claude
        && let (node, false) = look_around(line, &claude.path()).await?
    {
        progress::of_job(site.context)(&format!("copying claude to {}", node.name));
        let unreadable =
            |error| ExitReason::Sandbox.because(format!("cannot read {}: {error}", claude.path.display()));
        let file = tokio::fs::File::open(&claude.path).await.map_err(unreadable)?;
        install(line, &node, &claude.path(), file.metadata().await.map_err(unreadable)?.len(), file).await?;
    }
    if let (node, false) = look_around(line, &worker_path(site)).await? {
        install(line, &node, &worker_path(site), site.worker.content.len() as u64, site.worker.content)
            .await?;
    }
    Ok(helper)
}

async fn install(
    line: &Line,
    node: &Node,
    path: &str,
    length: u64,
    content: impl AsyncRead + Unpin,
) -> Result<(), Miss> {
    let command = [ASSEMBLED, Chore::Install.name(), path].map(Into::into).into();
    let installed = async {
        let process = worker::spawn(&line.worker, Spawn { command, ..Spawn::default() }).await?;
        process
            .exchange(Cursor::new(length.to_be_bytes()).chain(content), &mut tokio::io::sink(), u64::MAX)
            .await
    };
    match installed.await.map_err(Miss::of_call("install a program"))? {
        Some(Exit { code: Some(0), .. }) => Ok(()),
        Some(Exit { code: Some(_), stderr, .. }) => {
            let (node, why) = (&node.name, stderr.text());
            let why = format!(
                "the node {node} cannot store drover's programs ({why:.300}); check that its disk has room"
            );
            Err(ExitReason::Sandbox.because(why).into())
        }
        _ => Err(Miss::Withdrawn),
    }
}
