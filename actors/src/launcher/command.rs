//! What a launcher is asked to start.

use drover_config::Credential;

use crate::job::Failure;

/// A program with its arguments. It carries the content of the files that it needs, since only the
/// launcher knows where to put them. Once they are written, it is a `Command<String>`.
pub(crate) struct Command<A = Argument> {
    pub program: Program,
    pub args: Vec<A>,
    /// Variables beside those that the launcher sets.
    pub variables: Vec<(&'static str, A)>,
}

pub(crate) enum Program {
    /// `claude`, with the credential that it is to use.
    Claude(Credential),
    /// A program on the job's PATH. It gets no credential.
    Other(String),
    /// As `Other`, for one that needs no network. It can run beside `claude`, and leaves that its way out.
    Offline(&'static str),
}

pub(crate) enum Argument {
    Text(String),
    /// `prefix`, followed by the path at which the program finds `file`.
    File {
        prefix: String,
        file: JobFile,
    },
}

/// A file that a job is handed, and that goes when the job ends.
pub(crate) struct JobFile {
    pub name: &'static str,
    pub content: String,
}

impl Command {
    /// Puts a path in the place of each file. `write` stores one, and returns that path.
    pub fn write_files(
        self,
        mut write: impl FnMut(&JobFile) -> Result<String, Failure>,
    ) -> Result<Command<String>, Failure> {
        let mut text = |argument| match argument {
            Argument::Text(text) => Ok(text),
            Argument::File { prefix, file } => write(&file).map(|path| prefix + &path),
        };
        let args = self.args.into_iter().map(&mut text).collect::<Result<_, _>>()?;
        let variables = self.variables.into_iter().map(|(name, value)| text(value).map(|text| (name, text)));
        Ok(Command { program: self.program, args, variables: variables.collect::<Result<_, _>>()? })
    }
}

impl<T: Into<String>> From<T> for Argument {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}
