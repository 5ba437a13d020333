//! `drover job`

use std::process::ExitCode;

use anyhow::Result;
use drover_actors::{History, Job, JobStatus};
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
    super::jobs::note_orphans(location, job.status == JobStatus::Running)?;
    let run = History::open(&location.state()?)?.run(&job.run_id)?;
    if json {
        output::json(&json!({"job": job, "run": run}))?;
    } else {
        print(&job)?;
        run.iter().try_for_each(|run| output::print_run(run, Some(&job.id)))?;
    }
    if args.logs {
        if !json {
            output::line("")?;
        }
        Signals::exit_on_signal(INTERRUPTED)?;
        super::logs::of_job(job, None, true, location, json).await?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print(job: &Job) -> Result<()> {
    output::line(format_args!(
        "{}  {}",
        styled(BOLD, &job.id),
        styled(output::status_style(job.status), output::outcome(job))
    ))?;
    let mut table = Table::default();
    table.field("agent", Some(&job.agent));
    table.field("trigger", Some(job.trigger_type));
    table.field("schedule", job.schedule.as_ref());
    table.field("subject", job.subject.as_ref());
    table.field("runtime", Some(job.runtime));
    table.field("sandbox", job.sandbox);
    table.field("node", job.node.as_ref());
    table.field("container", job.container_id.as_ref().map(|id| format!("{id:.12}")));
    if job.started_at.is_none() {
        table.field("queued", Some(output::date_time(job.created_at)));
    }
    table.field("due", job.retry_at.filter(|_| job.status == JobStatus::Pending).map(output::date_time));
    table.field("started", job.started_at.map(output::date_time));
    table.field("took", job.duration_seconds.map(output::duration));
    table.field(
        "billing",
        job.billing
            .zip(job.credential.as_ref())
            .map(|(billing, source)| format!("{billing}, from {source}: {}", billing.note())),
    );
    table.field(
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
    table.field("peak memory", job.peak_memory_bytes.map(bytesize::ByteSize));
    table.field("session", job.session_id);
    table.field("forked from", job.forked_from);
    table.field("changes", job.changes.as_ref().map(output::changes));
    table.field("verify", job.verification.as_ref().map(output::verification));
    table.field("pull request", job.pull_request_url.as_ref());
    table.field("log", Some(job.output_file.display()));
    table.field("prompt", Some(excerpt(&job.prompt, 300)));
    for denial in &job.permission_denials {
        table.field("denied", Some(excerpt(&format!("{} {}", denial.tool, denial.input), 120)));
    }
    for call in &job.approvals {
        let by = call.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        table.field("approval", Some(format_args!("{} {}{by}", call.tool, call.decision)));
    }
    for host in &job.blocked_hosts {
        table.field("blocked", Some(format_args!("{host} (the log says what to add to `docker.egress`)")));
    }
    for hook in &job.hooks {
        let tries = if hook.attempts > 1 { format!(" after {} tries", hook.attempts) } else { String::new() };
        let detail = hook
            .detail
            .as_ref()
            .filter(|detail| !detail.is_empty())
            .map(|detail| format!(": {}", excerpt(detail, 200)));
        table.field(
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
    job.warnings.iter().for_each(|warning| table.field("warning", Some(warning)));
    // With an output, the summary only repeats that.
    table.field("summary", job.summary.as_ref().filter(|_| job.output.is_none()));
    table.field("output", job.output.as_ref().map(|output| format!("{output:#}")));
    table.field("error", job.error.as_ref());
    table.field("transient", job.transient.then_some("yes: the cause may pass by itself"));
    table.print()
}
