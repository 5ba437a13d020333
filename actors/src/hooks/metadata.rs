//! Reads the file in which a job leaves values for its hooks.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use drover_config::{Agent, Secrets};
use jiff::Timestamp;
use rustix::fs::{Mode, OFlags, openat};
use serde_json::value::RawValue;

use crate::support::{condition, json};
use crate::workspace::Workspace;

/// A JSON object, redacted and kept as text.
#[derive(Debug)]
pub(crate) struct Metadata {
    pub(super) json: Box<RawValue>,
    /// The `when` of each of the agent's hooks that it makes true.
    pub(super) conditions_met: HashSet<String>,
}

impl Metadata {
    pub const MAX_BYTES: u64 = 1 << 20;

    pub fn is_wanted_by(agent: &Agent) -> bool {
        !agent.hooks.after_run.is_empty() || !agent.hooks.on_error.is_empty()
    }

    /// What a job that began at `since` has left, or a warning for that job. `from_clone` is the file's content, if
    /// it was in a clone. Blocks.
    pub fn read(
        agent: &Agent,
        workspace: &Workspace,
        from_clone: Option<&str>,
        since: Timestamp,
        secrets: &Secrets,
    ) -> Result<Option<Self>, String> {
        let is_on_host = workspace.repo().is_none() || Path::new(&agent.metadata_file).is_absolute();
        let file = is_on_host.then(|| open(workspace.path(), &agent.metadata_file, since)).flatten();
        let json = match (from_clone, file) {
            (Some(content), _) => parse(content.as_bytes(), secrets),
            (None, Some(file)) if Self::is_wanted_by(agent) => parse(file, secrets),
            (None, _) => return Ok(None),
        };
        let json =
            json.map_err(|why| format!("the hooks did not get {}, as it {why}", agent.metadata_file))?;
        let conditions =
            agent.hooks.after_run.iter().chain(&agent.hooks.on_error).flat_map(|hook| &hook.when);
        let met = conditions
            .filter(|path| keys_within(path).is_some_and(|keys| condition::is_true(json.get(), keys)));
        Ok(Some(Self { conditions_met: met.cloned().collect(), json }))
    }
}

/// The rest of a path that leads into the metadata.
pub(super) fn keys_within(path: &str) -> Option<impl Iterator<Item = &str>> {
    let mut keys = path.trim().split('.');
    (keys.next() == Some("metadata")).then_some(keys)
}

fn parse(file: impl Read, secrets: &Secrets) -> Result<Box<RawValue>, String> {
    let mut bytes = Vec::new();
    file.take(Metadata::MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| format!("cannot be read ({error})"))?;
    if bytes.len() as u64 > Metadata::MAX_BYTES {
        return Err("is over 1 MiB".into());
    }
    json::check_depth(&bytes).map_err(|excess| excess.to_string())?;
    let object = redacted(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes), secrets);
    match object {
        Ok(object) if object.get().starts_with('{') => Ok(object),
        Ok(_) => Err("is not a JSON object".into()),
        Err(error) => Err(format!("is not a JSON object ({error})")),
    }
}

/// The JSON on one line, with each string redacted as it reads, however it is escaped.
fn redacted(text: &[u8], secrets: &Secrets) -> serde_json::Result<Box<RawValue>> {
    let (valid, mut compact) = (serde_json::from_slice::<&RawValue>(text)?, Vec::new());
    for token in json::tokens(valid.get().as_bytes()) {
        match token {
            [b'"', ..] => serde_json::to_writer(
                &mut compact,
                &secrets.redact(&serde_json::from_slice::<String>(token)?),
            )?,
            [b'-' | b'0'..=b'9', ..] => match secrets.redact(&String::from_utf8_lossy(token)) {
                Cow::Owned(masked) => serde_json::to_writer(&mut compact, &masked)?,
                Cow::Borrowed(_) => compact.extend(token),
            },
            other => compact.extend(other.trim_ascii()),
        }
    }
    serde_json::from_slice(&compact)
}

/// Opens the file if it has changed since the job began. An old one would fire a hook again and again.
fn open(workspace: &Path, name: &str, since: Timestamp) -> Option<File> {
    let path = workspace.join(name);
    let (folder, rest) = match path.strip_prefix(workspace) {
        Ok(rest) => (workspace, rest),
        Err(_) => (path.parent()?, Path::new(path.file_name()?)),
    };
    // The agent writes here, and a link would have the host read a file of its choosing.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let step = |folder: File, name| openat(&folder, name, flags, Mode::empty()).ok().map(File::from);
    let file = rest.iter().try_fold(File::open(folder).ok()?, step)?;
    let facts = file.metadata().ok().filter(std::fs::Metadata::is_file)?;
    let changed = Timestamp::new(facts.ctime(), facts.ctime_nsec() as i32).ok()?;
    (changed >= since).then_some(file)
}
