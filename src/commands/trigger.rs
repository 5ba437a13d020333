//! `drover trigger`

use std::process::ExitCode;

use anyhow::Result;
use drover_actors::{JobRequest, SessionRequest};

use super::attached::{self, PrintOptions};
use super::input;
use crate::location::{Location, sandbox_is_switched_off};

#[derive(clap::Args)]
pub struct Args {
    /// The agent's qualified name
    agent: String,

    /// The prompt, or `-` to read it from stdin [default: the schedule's or the agent's]
    #[arg(short, long, allow_hyphen_values = true)]
    prompt: Option<String>,

    /// Use this schedule's prompt, and run its stages
    #[arg(short = 'S', long)]
    schedule: Option<String>,

    /// The piece of work that the job belongs to: its jobs run in order, in one session and on one branch
    #[arg(long, value_name = "KEY")]
    subject: Option<String>,

    /// Queue no job if the agent already has one with this key, and show that one
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,

    /// Queue the job with the supervisor, and return
    #[arg(short, long, conflicts_with = "wait")]
    detach: bool,

    /// Start a new session, instead of resuming the agent's latest
    #[arg(long, conflicts_with_all = ["resume", "fork"])]
    fresh: bool,

    /// Resume this session, or the one that this job ran in
    #[arg(long, value_name = "ID")]
    resume: Option<String>,

    /// Branch off the session, and leave the original as it is
    #[arg(long)]
    fork: bool,

    /// Run a Docker agent on the host, with no sandbox
    #[arg(long)]
    no_sandbox: bool,

    /// Print only how the job ended
    #[arg(short, long)]
    quiet: bool,

    /// Accepted as in herdctl; waiting is the default
    #[arg(short, long)]
    wait: bool,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<ExitCode> {
    let mut request = JobRequest::new(&args.agent);
    request.schedule = args.schedule;
    request.prompt = args.prompt.map(input::text_or_stdin).transpose()?;
    request.subject = args.subject;
    request.idempotency_key = args.idempotency_key;
    request.session = SessionRequest::from_flags(args.fresh, args.resume, args.fork);
    request.no_sandbox = args.no_sandbox || sandbox_is_switched_off();
    attached::submit(request, args.detach, PrintOptions { json, quiet: args.quiet }, location).await
}
