//! A local repository for a trial.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

/// Makes a bare repository at `path`, whose `main` has one commit with these files.
pub fn create(path: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    let mut import =
        "commit refs/heads/main\ncommitter drover <drover@drover.invalid> 0 +0000\ndata 5\nStart\n"
            .to_owned();
    for (name, content) in files {
        import += &format!("M 100644 inline {name}\ndata {}\n{content}\n", content.len());
    }
    git(path, &["init", "--quiet", "--bare", "--template=", "--initial-branch=main"], "")?;
    git(path, &["fast-import", "--quiet"], &import)
}

fn git(repository: &Path, args: &[&str], input: &str) -> io::Result<()> {
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("GIT_DIR", repository);
    let mut child =
        git.args(args).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes())).transpose()?;
    child.wait()?.success().then_some(()).ok_or_else(|| io::Error::other(format!("git {} failed", args[0])))
}
