//! The small processes that drover's own binary doubles as.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::gateway::relay;
use crate::process::tether;

/// Runs the helper that `arguments` name, if any. A binary that runs a fleet must call this first, and exit if it
/// gets a code.
pub fn run_as_helper(arguments: &[OsString]) -> Option<ExitCode> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (what, ran) = match arguments {
        [_, first, program, rest @ ..] if first == tether::ARGUMENT => {
            (program, runtime().and_then(|runtime| runtime.block_on(tether::run(program, rest))))
        }
        [_, first, socket] if first == relay::ARGUMENT => {
            (first, runtime().and_then(|runtime| runtime.block_on(relay::run(socket.into()))))
        }
        _ => return None,
    };
    Some(ExitCode::from(ran.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "cannot run {}: {error}", what.display());
        127
    })))
}
