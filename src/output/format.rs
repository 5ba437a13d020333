//! How values are worded, on a terminal and on a page.

use drover_actors::{
    AgentStatus, ExitReason, HookStatus, Job, JobChanges, JobStatus, ScheduleStatus, Verification,
};
use drover_config::AgentName;
use jiff::Timestamp;

pub fn started_by(job: &Job) -> String {
    let source = job.schedule.clone().unwrap_or_else(|| job.trigger_type.to_string());
    let stage = (job.stage > 0).then(|| format!(", stage {}", job.stage));
    let attempt = (job.attempt > 1).then(|| format!(", attempt {}", job.attempt));
    source + &stage.unwrap_or_default() + &attempt.unwrap_or_default()
}

/// A job's status, with the reason for a failure, such as `failed (max_turns)`.
pub fn outcome(job: &Job) -> String {
    state(job.status, job.exit_reason)
}

pub fn state(status: JobStatus, exit_reason: Option<ExitReason>) -> String {
    match exit_reason {
        Some(reason) if status == JobStatus::Failed => format!("{status} ({reason})"),
        _ => status.to_string(),
    }
}

pub fn local(time: Timestamp, format: &str) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime(format).to_string()
}

pub fn date_time(time: Timestamp) -> String {
    local(time, "%F %T")
}

/// Where an agent's jobs run and how they get their credential, such as `docker (broker)`.
pub fn sandbox_label(agent: &AgentStatus) -> String {
    agent.payment.auth.map_or(agent.sandbox.to_string(), |auth| format!("{} ({auth})", agent.sandbox))
}

pub fn timing(schedule: &ScheduleStatus) -> String {
    match (&schedule.interval, &schedule.cron, &schedule.timezone) {
        (Some(interval), ..) => format!("every {interval}"),
        (_, Some(cron), Some(zone)) => format!("{cron} ({zone})"),
        _ => format!("on request ({})", schedule.kind),
    }
}

pub fn relative(time: Timestamp) -> String {
    match time.duration_since(Timestamp::now()).as_secs_f64() {
        ..1.0 => "due".into(),
        seconds => format!("in {}", duration(seconds)),
    }
}

/// A duration in its two largest units.
pub fn duration(seconds: f64) -> String {
    match seconds as u64 {
        ..10 => format!("{seconds:.1}s"),
        whole @ ..60 => format!("{whole}s"),
        whole @ ..3600 => format!("{}m {}s", whole / 60, whole % 60),
        whole @ ..86_400 => format!("{}h {}m", whole / 3600, whole % 3600 / 60),
        whole => format!("{}d {}h", whole / 86_400, whole % 86_400 / 3600),
    }
}

pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 1.0 { format!("${amount:.3}") } else { format!("${amount:.2}") }
}

pub fn cost(amount: f64, estimated: bool) -> String {
    format!("{}{}", if estimated { "~" } else { "" }, dollars(amount))
}

pub fn cost_of(job: &Job) -> Option<String> {
    job.cost_usd.map(|amount| cost(amount, job.cost_estimated))
}

/// An amount with its budget, if there is one, such as `$1.20 of $5.00`.
pub fn spent(amount: f64, budget: Option<f64>) -> String {
    dollars(amount) + &budget.map(|budget| format!(" of {}", dollars(budget))).unwrap_or_default()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The start of `text`, on one line.
pub fn excerpt(text: &str, limit: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    let start: String = words.take(limit + 2).collect();
    let start = start.trim_end();
    if start.chars().count() > limit { format!("{start:.0$}…", limit - 1) } else { start.to_owned() }
}

/// The warning that the environment overrides these variables of `.env`.
pub fn overridden(names: &[String]) -> String {
    format!(".env is overridden by the environment that drover was started in: {}", names.join(", "))
}

/// A job's change in one line.
pub fn changes(changes: &JobChanges) -> String {
    let Some(branch) = changes.branch.as_ref().filter(|_| !changes.is_empty()) else {
        return "no change".into();
    };
    let files = count(changes.file_count as usize, "file");
    format!("{files} changed on {branch}, {}", if changes.published { "pushed" } else { "not pushed" })
}

pub fn verification(result: &Verification) -> String {
    format!("{} at attempt {}", if result.passed { "passed" } else { "failed" }, result.attempts)
}

/// The first of some agents, and how many more there are.
pub fn some_agents<'a>(names: impl IntoIterator<Item = &'a AgentName>, total: usize) -> String {
    let names: Vec<&str> = names.into_iter().take(3).map(|name| &**name).collect();
    match total.saturating_sub(names.len()) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

pub fn completed_with_warnings(job: &Job) -> bool {
    let hook_failed = job.hooks.iter().any(|hook| hook.status == HookStatus::Failed);
    job.status == JobStatus::Completed
        && (hook_failed
            || !job.warnings.is_empty()
            || !job.permission_denials.is_empty()
            || !job.blocked_hosts.is_empty())
}
