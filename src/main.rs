//! The `drover` command: everything that talks to people or to other programs. The fleet itself is
//! run by `drover_actors`, and reached through its `FleetHandle`.

mod commands;
mod control;
mod demo;
mod digest;
mod doctor;
mod location;
mod logging;
mod memory;
mod output;
mod search;
mod service;
mod signals;
mod terminal;
mod user;
mod web;

use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    if let Some(code) = drover_actors::run_as_helper(&arguments) {
        return code;
    }
    allow_more_open_files();
    memory::tune();
    let cli = commands::Cli::parse_from(arguments);
    let json = cli.json;
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(cli.run());
        runtime.shutdown_background();
        result
    });
    logging::flush();
    result.unwrap_or_else(|error| output::report(&error, json))
}

/// Raises the limit on open files. The usual 1,024 would let one job's connections through the proxy crowd
/// out the others'.
fn allow_more_open_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(65_536);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|now| now.max(wanted)), maximum });
}
