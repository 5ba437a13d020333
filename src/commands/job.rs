//! `drover job`

use std::process::ExitCode;

use anyhow::Result;
use drover_actors::Job;
use serde_json::json;

use crate::location::Location;
use crate::output::{self, BOLD, Table, excerpt, styled};
use crate::signals::{INTERRUPTED, Signals};

#[derive(clap::Args)]
pub struct Args {
    /// The job's id, or any start or end of it that is unique
    id: String,

    /// Print its log too, following it until the job ends
    #[arg(short = 'L', long)]
    logs: bool,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<ExitCode> {
    let job = location.job(&args.id)?;
    super::jobs::note_orphans(location, std::slice::from_ref(&job))?;
    if json { output::json(&json!({"job": job})) } else { print(&job) }?;
    if args.logs {
        if !json {
            output::line("")?;
        }
        Signals::exit_at_the_next(INTERRUPTED)?;
        super::logs::of_job(job, None, true, location, json).await?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print(job: &Job) -> Result<()> {
    output::line(format_args!(
        "{}  {}",
        styled(BOLD, &job.id),
        styled(output::status_style(job.status), output::verdict(job))
    ))?;
    let mut table = Table::default();
    table.fact("agent", Some(&job.agent));
    table.fact("trigger", Some(job.trigger_type));
    table.fact("schedule", job.schedule.as_ref());
    table.fact("runtime", Some(job.runtime));
    table.fact("sandbox", job.sandbox);
    table.fact("container", job.container_id.as_ref().map(|id| format!("{id:.12}")));
    if job.started_at.is_none() {
        table.fact("queued", Some(output::date_time(job.created_at)));
    }
    table.fact("started", job.started_at.map(output::date_time));
    table.fact("took", job.duration_seconds.map(output::duration));
    table.fact(
        "billing",
        job.billing
            .zip(job.credential.as_ref())
            .map(|(billing, source)| format!("{billing}, from {source}: {}", billing.note())),
    );
    table.fact(
        "cost",
        job.usage.as_ref().map(|usage| {
            let total = usage.total;
            let turns = output::count(usage.num_turns as usize, "turn");
            format!(
                "{} ({}{turns}, {} tokens in, {} out)",
                output::dollars(total.cost_usd),
                if usage.estimated { "an estimate; " } else { "" },
                total.input_tokens,
                total.output_tokens
            )
        }),
    );
    table.fact("peak memory", job.peak_memory_bytes.map(bytesize::ByteSize));
    table.fact("session", job.session_id);
    table.fact("forked from", job.forked_from);
    table.fact("log", Some(job.output_file.display()));
    table.fact("prompt", Some(excerpt(&job.prompt, 300)));
    for denial in &job.permission_denials {
        table.fact("denied", Some(excerpt(&format!("{} {}", denial.tool, denial.input), 120)));
    }
    for host in &job.blocked_hosts {
        table.fact("blocked", Some(format_args!("{host} (the log says what to add to `docker.egress`)")));
    }
    for hook in &job.hooks {
        let tries = if hook.attempts > 1 { format!(" after {} tries", hook.attempts) } else { String::new() };
        let detail = hook
            .detail
            .as_ref()
            .filter(|detail| !detail.is_empty())
            .map(|detail| format!(": {}", excerpt(detail, 200)));
        table.fact(
            "hook",
            Some(format_args!(
                "{} ({}) {}{tries}{}",
                hook.name,
                hook.kind,
                hook.status,
                detail.unwrap_or_default()
            )),
        );
    }
    job.warnings.iter().for_each(|warning| table.fact("warning", Some(warning)));
    table.fact("summary", job.summary.as_ref());
    table.fact("error", job.error.as_ref());
    table.print()
}
