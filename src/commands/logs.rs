//! `drover logs`

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use drover_actors::{History, Job, JobFilter, JobStatus, LogLine, LogReader, StateDir};

use crate::control::Lock;
use crate::location::Location;
use crate::output::event::{self, Detail};
use crate::output::{self, DIM, payloads, styled};
use crate::signals::Signals;

const POLL: Duration = Duration::from_millis(100);
const DEFAULT_LINES: u32 = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Only this agent's jobs
    agent: Option<String>,

    /// Only this job
    #[arg(long, value_name = "ID", conflicts_with = "agent")]
    job: Option<String>,

    /// Keep printing, new jobs included
    #[arg(short, long)]
    follow: bool,

    /// How many entries to start with [default: 50, or all of one job's]
    #[arg(short = 'n', long)]
    lines: Option<u32>,
}

/// One job's log, as far as it has been read.
struct Followed {
    job: Rc<Job>,
    reader: LogReader,
    ended: bool,
}

/// Follows the logs of the jobs that pass a filter.
pub(super) struct Feed {
    state: StateDir,
    filter: JobFilter,
    jobs: Vec<Followed>,
    printer: Printer,
}

#[derive(Clone, Copy)]
struct Printer {
    json: bool,
    /// How much of each entry is printed. Lines of several jobs are brief, and each says which job it is
    /// from.
    detail: Detail,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<()> {
    if args.follow {
        Signals::exit_on_signal(0)?;
    }
    match &args.job {
        Some(id) => of_job(location.job(id)?, args.lines, args.follow, location, json).await,
        None => of_fleet(&args, location, json).await,
    }
}

pub(super) async fn of_job(
    job: Job,
    lines: Option<u32>,
    follow: bool,
    location: &Location,
    json: bool,
) -> Result<()> {
    let state = location.state()?;
    let printer = Printer { json, detail: Detail::Full };
    let mut followed = Followed::new(job);
    if let Some(lines) = lines {
        followed.last(lines)?.iter().try_for_each(|line| printer.print(&followed.job, line))?;
    }
    loop {
        // Asked first, so that the read after it misses nothing.
        let more_to_come = follow
            && History::open(&state)?.job(&followed.job.id)?.is_some_and(|job| {
                job.status == JobStatus::Pending
                    || job.status == JobStatus::Running && Lock::holder(&state).is_some()
            });
        followed.drain(|job, line| printer.print(job, &line))?;
        if !more_to_come {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn of_fleet(args: &Args, location: &Location, json: bool) -> Result<()> {
    let mut feed = Feed::new(location.state()?, args.agent.clone(), json);
    let has_jobs = feed.print_recent(args.lines.unwrap_or(DEFAULT_LINES))?;
    if let Some(agent) = &args.agent {
        location.check_agent(agent, has_jobs)?;
    }
    if !args.follow {
        match &args.agent {
            _ if has_jobs => {}
            Some(agent) => {
                output::note(format_args!("{agent} has no jobs. `drover trigger {agent}` runs one."))
            }
            None => output::note("No jobs. `drover trigger AGENT` runs one."),
        }
        return Ok(());
    }
    loop {
        tokio::time::sleep(POLL).await;
        feed.print_new()?;
    }
}

impl Feed {
    pub fn new(state: StateDir, agent: Option<String>, json: bool) -> Self {
        let printer = Printer { json, detail: Detail::Brief };
        Self { state, filter: JobFilter { agent, ..JobFilter::default() }, jobs: Vec::new(), printer }
    }

    /// Prints the last `count` entries. False if there are no jobs at all.
    fn print_recent(&mut self, count: u32) -> Result<bool> {
        let history = History::open(&self.state)?;
        let (mut jobs, _) = history.jobs(&self.filter, count.max(1))?;
        self.filter.after = jobs.first().map(|job| job.id.clone());
        for status in [JobStatus::Pending, JobStatus::Running] {
            let filter = JobFilter { status: Some(status), agent: self.filter.agent.clone(), after: None };
            let unfinished = history.jobs(&filter, u32::MAX)?.0;
            let older: Vec<_> =
                unfinished.into_iter().filter(|job| jobs.iter().all(|known| known.id != job.id)).collect();
            jobs.extend(older);
        }
        let mut entries = Vec::new();
        for job in jobs.into_iter().rev() {
            let mut followed = Followed::new(job);
            entries.extend(followed.last(count)?.into_iter().map(|line| (followed.job.clone(), line)));
            self.jobs.push(followed);
        }
        entries.sort_by_key(|(_, line)| line.timestamp);
        let recent = &entries[entries.len().saturating_sub(count as usize)..];
        recent.iter().try_for_each(|(job, line)| self.printer.print(job, line))?;
        Ok(self.filter.after.is_some())
    }

    /// Prints what has been written since the last time.
    pub fn print_new(&mut self) -> Result<()> {
        // Opened anew, as the database may not have existed before.
        for job in History::open(&self.state)?.jobs(&self.filter, u32::MAX)?.0.into_iter().rev() {
            self.filter.after = Some(job.id.clone());
            if self.jobs.iter().all(|known| known.job.id != job.id) {
                self.jobs.push(Followed::new(job));
            }
        }
        for followed in &mut self.jobs {
            followed.drain(|job, line| self.printer.print(job, &line))?;
        }
        self.jobs.retain(|followed| !followed.ended);
        Ok(())
    }
}

impl Followed {
    fn new(job: Job) -> Self {
        Self { reader: LogReader::of(&job), ended: job.status.is_final(), job: Rc::new(job) }
    }

    fn drain(&mut self, mut each: impl FnMut(&Job, LogLine) -> Result<()>) -> Result<()> {
        while let lines = self.reader.read()?
            && !lines.is_empty()
        {
            self.ended |= lines.iter().any(|line| line.event.is_last());
            lines.into_iter().try_for_each(|line| each(&self.job, line))?;
        }
        Ok(())
    }

    fn last(&mut self, count: u32) -> Result<VecDeque<LogLine>> {
        self.reader = LogReader::of_last(&self.job, count as usize)?;
        let mut last = VecDeque::new();
        self.drain(|_, line| {
            last.push_back(line);
            last.drain(..last.len().saturating_sub(count as usize));
            Ok(())
        })?;
        Ok(last)
    }
}

impl Printer {
    fn print(self, job: &Job, line: &LogLine) -> Result<()> {
        if self.json {
            return output::json(&payloads::log_entry(job, line));
        }
        let time = output::local(line.timestamp, "%T");
        let suffix = job.id.as_str().rsplit('-').next().unwrap_or_default();
        let prefix = match self.detail {
            Detail::Full => styled(DIM, time),
            Detail::Brief => styled(DIM, format_args!("{time} {suffix} {:<10}", job.agent)),
        };
        event::lines(&line.event, self.detail)
            .iter()
            .try_for_each(|text| output::line(format_args!("{prefix} {text}")))
    }
}
