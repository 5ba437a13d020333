//! Calls the functions of `clone.sh` and `commit.sh`.

use tokio::io::{AsyncRead, AsyncWrite};

use crate::job::{ExitReason, Failure};
use crate::launcher::{Argument, Command, JobFile, LaunchContext, Launcher, Program};
use crate::process::Exit;

const SOURCE: &str = concat!(include_str!("clone.sh"), include_str!("commit.sh"), r#""$@""#);
/// No path is longer.
const MAX_ITEM_BYTES: usize = 4096;
const MAX_REPORT_BYTES: u64 = 4 << 20;

/// What every function is told about the clone.
#[derive(Default)]
pub(super) struct Script {
    pub branch: String,
    /// The mirror's objects, as the job sees them.
    pub objects: String,
    pub packed_refs: String,
    /// Patterns, as in `.gitignore`, of what is neither committed nor removed.
    pub excludes: Vec<String>,
}

/// One call of a function.
pub(super) struct Call<'a> {
    launcher: &'a dyn Launcher,
    context: &'a LaunchContext,
    command: Command,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    /// The job's place has failed, and not the function.
    #[error(transparent)]
    Lost(Failure),
    #[error("it is too large")]
    TooMuchOutput,
    #[error("{0}")]
    Failed(String),
}

/// What a function has printed: lines that each begin with a keyword. It is the job's word, like all from its place.
pub(super) struct Report(String);

impl Script {
    pub fn call<'a>(
        &self,
        context: &'a LaunchContext,
        launcher: &'a dyn Launcher,
        args: &[&str],
    ) -> Call<'a> {
        let file = |name, content| Argument::File { prefix: String::new(), file: JobFile { name, content } };
        let excludes = self.excludes.iter().map(|pattern| format!("{pattern}\n")).collect();
        let command = Command {
            program: Program::Other("bash".into()),
            args: ["-c", SOURCE, "drover"].iter().chain(args).map(|&argument| argument.into()).collect(),
            variables: vec![
                ("DROVER_BRANCH", self.branch.as_str().into()),
                ("DROVER_AUTHOR", (&*context.agent.name).into()),
                ("DROVER_OBJECTS", self.objects.as_str().into()),
                ("DROVER_REFS", file("refs", self.packed_refs.clone())),
                ("DROVER_EXCLUDES", file("excludes", excludes)),
            ],
        };
        Call { launcher, context, command }
    }
}

impl Call<'_> {
    pub async fn stream(
        self,
        input: impl AsyncRead + Unpin,
        output: &mut (impl AsyncWrite + Unpin),
        limit: u64,
    ) -> Result<(), CallError> {
        let process = self.launcher.spawn(self.command).await.map_err(CallError::Lost)?;
        let error = match process.exchange(input, output, limit).await {
            Ok(Some(Exit { code: Some(0), .. })) => return Ok(()),
            Ok(Some(Exit { code: None, .. })) => CallError::Lost(ExitReason::Error.because("git was lost")),
            Ok(Some(Exit { stderr, .. })) => {
                CallError::Failed(stderr.last_lines(&self.context.job.log.secrets))
            }
            Ok(None) => CallError::TooMuchOutput,
            Err(error) => CallError::Failed(error.to_string()),
        };
        self.launcher.end_processes().await;
        Err(error)
    }

    pub async fn report_for(self, input: impl AsyncRead + Unpin) -> Result<Report, CallError> {
        let mut output = Vec::new();
        self.stream(input, &mut output, MAX_REPORT_BYTES).await?;
        Ok(Report(String::from_utf8_lossy(&output).into_owned()))
    }

    pub async fn report(self) -> Result<Report, CallError> {
        self.report_for(tokio::io::empty()).await
    }
}

impl CallError {
    /// The failure of a job for which drover could not do `action`.
    pub fn failure(self, reason: ExitReason, action: &str) -> Failure {
        match self {
            Self::Lost(failure) => failure,
            other => reason.because(format!("cannot {action}: {other}")),
        }
    }
}

impl Report {
    /// What follows `keyword`, in each line that has it.
    pub fn all<'a>(&'a self, keyword: &'a str) -> impl Iterator<Item = &'a str> {
        let pairs = self.0.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
        pairs.filter_map(move |(word, rest)| (word == keyword).then_some(rest))
    }

    /// The first few of [`Self::all`], for a message. `None` if there are none.
    pub fn list(&self, keyword: &str) -> Option<String> {
        let mut items: Vec<_> =
            self.all(keyword).filter(|item| item.len() <= MAX_ITEM_BYTES).take(11).collect();
        items.get_mut(10).into_iter().for_each(|last| *last = "…");
        (!items.is_empty()).then(|| items.join(", "))
    }
}

/// The pattern that matches `path` alone, from the top of the clone.
pub(super) fn pattern_for(path: &str) -> String {
    let escaped = path.chars().flat_map(|c| "[]*?\\ ".contains(c).then_some('\\').into_iter().chain([c]));
    format!("/{}", escaped.collect::<String>())
}
