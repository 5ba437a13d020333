//! Calls the functions of `files.sh`.

use std::time::Duration;

use bytesize::ByteSize;

use crate::launcher::{Command, LaunchContext, Launcher, Program};
use crate::process::Exit;
use crate::support::awake;
use crate::support::text::last_bytes;

const DEADLINE: Duration = Duration::from_secs(60);

/// Returns what the function has printed, which may be up to `limit` bytes.
pub(super) async fn call(
    context: &LaunchContext,
    launcher: &dyn Launcher,
    args: &[&str],
    input: &[u8],
    limit: u64,
) -> Result<Vec<u8>, String> {
    let args = ["-c", include_str!("files.sh"), "drover"]
        .iter()
        .chain(args)
        .map(|&argument| argument.into())
        .collect();
    let command = Command { program: Program::Offline("bash"), args, variables: Vec::new() };
    let (process, mut output) =
        (launcher.spawn(command).await.map_err(|failure| failure.message)?, Vec::new());
    let exchanged = awake::timeout(DEADLINE, process.exchange(input, &mut output, limit)).await;
    match exchanged.ok_or("it took too long")?.map_err(|error| error.to_string())? {
        Some(Exit { code: Some(0), .. }) => Ok(output),
        Some(Exit { stderr, .. }) => Err(stderr.last_lines(&context.job.log.secrets)),
        None => Err(format!("it is over the limit of {}", ByteSize(limit))),
    }
}

/// The last part of a name that somebody else has chosen, with nothing in it that a shell or a header would read.
pub(super) fn safe_name(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).next().unwrap_or(name);
    let safe: String =
        last.chars().map(|c| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' }).collect();
    let end = last_bytes(&safe, 100);
    if end.trim_matches('.').is_empty() { "file".into() } else { end.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_extension_and_leads_nowhere() {
        let names = ["../../.bashrc", "a b\"$(c)\n.png", "..", "", "größe.pdf"].map(safe_name);
        assert_eq!(names, [".bashrc", "a_b___c__.png", "file", "file", "größe.pdf"]);
        assert!(safe_name(&("é".repeat(300) + ".txt")).ends_with("é.txt"));
    }
}
