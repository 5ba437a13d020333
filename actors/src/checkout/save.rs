//! Keeps a job's change on the host: its bundle, and the diff that the host works out from that.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::Arc;

use drover_config::Secrets;
use tempfile::NamedTempFile;
use tokio::fs::File;

use crate::git::{Branch, Commit, GitError, Quarantine, Remote};
use crate::job::JobChanges;
use crate::launcher::LaunchContext;
use crate::store::keep;
use crate::support::lines::MAX_LINE_BYTES;
use crate::support::text::shorten;

const MAX_DIFF_BYTES: u64 = 256 << 20;
const MAX_FILES_LISTED: usize = 1000;
const MAX_PATH_BYTES: usize = 1000;

/// The record of a job that has changed nothing.
pub(super) fn unchanged(branch: &Branch) -> JobChanges {
    let start = branch.start.as_ref().map(Commit::to_string);
    JobChanges {
        branch: branch.remote.as_ref().map(|_| branch.name.clone()),
        base_commit: start.clone(),
        head_commit: start,
        ..JobChanges::default()
    }
}

/// Checks that the bundle is sound, and then stores it and its diff.
pub(super) async fn save(
    context: &LaunchContext,
    remote: Remote<'_>,
    branch: &Branch,
    head: &Commit,
    bundle: NamedTempFile,
    secrets: Arc<Secrets>,
) -> Result<JobChanges, GitError> {
    let quarantine = Quarantine::new(remote, branch).await?;
    quarantine.receive(bundle.path(), head).await?;
    let mut files = quarantine.changed_files(head).await?;
    let file_count = files.len() as u64;
    files.truncate(MAX_FILES_LISTED);
    for file in &mut files {
        secrets.redact_in_place(&mut file.path);
        shorten(&mut file.path, MAX_PATH_BYTES);
    }

    let (state, stored) = (&context.state, context.state.change_files(context.job.id()));
    let (raw, diff) = (state.draft()?, state.draft()?);
    match quarantine
        .write_diff(head, &mut File::from_std(raw.reopen()?), state.room_for(MAX_DIFF_BYTES))
        .await
    {
        Err(GitError::TooMuchOutput) => context
            .job
            .warn(format!("the diff is cut short; {} has the whole change", stored.bundle.display())),
        other => other?,
    }
    let target = diff.reopen()?;
    tokio::task::spawn_blocking(move || redact(raw.reopen()?, target, &secrets))
        .await
        .map_err(io::Error::from)??;
    keep(bundle, stored.bundle).await?;
    keep(diff, stored.diff).await?;

    let (name, head_commit) = (Some(branch.name.clone()), Some(head.to_string()));
    Ok(JobChanges { branch: name, head_commit, files, file_count, ..unchanged(branch) })
}

/// Copies a patch. A line that holds no secret stays as it is, whatever its encoding.
fn redact(from: impl Read, to: impl Write, secrets: &Secrets) -> io::Result<()> {
    let (mut from, mut to, mut line) = (BufReader::new(from), BufWriter::new(to), Vec::new());
    while (&mut from).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? > 0 {
        match secrets.redact(&String::from_utf8_lossy(&line)) {
            std::borrow::Cow::Owned(redacted) => to.write_all(redacted.as_bytes())?,
            std::borrow::Cow::Borrowed(_) => to.write_all(&line)?,
        }
        line.clear();
    }
    to.flush()
}
