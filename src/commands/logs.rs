//! `drover logs`

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;

use anyhow::Result;
use drover_actors::{History, Job, JobQuery, JobStatus, LogLine, LogReader, StateDir, StateWatch};

use crate::control::Lock;
use crate::location::Location;
use crate::output::event::{self, Detail};
use crate::output::{self, DIM, payloads, styled};
use crate::signals::Signals;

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
    begun: bool,
    ended: bool,
}

/// Follows the logs of the jobs that pass a filter.
pub(super) struct Feed {
    state: StateDir,
    query: JobQuery,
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
    job.check_log()?;
    let state = location.state()?;
    let printer = Printer { json, detail: Detail::Full };
    let mut followed = Followed::new(job);
    if let Some(lines) = lines {
        followed.last(lines)?.iter().try_for_each(|line| printer.print(&followed.job, line))?;
    }
    let (mut watch, mut status, mut may_have_changed) = (StateWatch::new(&state), None, follow);
    loop {
        // Asked first, so that the read after it misses nothing.
        if may_have_changed {
            let id = std::slice::from_ref(&followed.job.id);
            status = History::open(&state)?.brief_jobs(id)?.pop().map(|job| job.status);
        }
        let more_to_come = status == Some(JobStatus::Pending)
            || status == Some(JobStatus::Running) && Lock::holder(&state).is_some();
        let was_busy = followed.drain(|job, line| printer.print(job, &line))?;
        if !more_to_come {
            return Ok(());
        }
        may_have_changed = watch.wait(was_busy).await;
    }
}

async fn of_fleet(args: &Args, location: &Location, json: bool) -> Result<()> {
    let mut feed = Feed::new(location.state()?, args.agent.clone(), json);
    let has_jobs = feed.print_recent(args.lines.unwrap_or(DEFAULT_LINES))?;
    feed.report_missing_logs(args.follow)?;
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
    let (mut watch, mut was_busy) = (StateWatch::new(&feed.state), true);
    loop {
        was_busy = if watch.wait(was_busy).await { feed.print_new()? } else { feed.print_begun()? };
    }
}

impl Feed {
    pub fn new(state: StateDir, agent: Option<String>, json: bool) -> Self {
        let printer = Printer { json, detail: Detail::Brief };
        let mut query = JobQuery::default();
        query.agent = agent;
        Self { state, query, jobs: Vec::new(), printer }
    }

    /// Prints the last `count` entries. False if there are no jobs at all.
    fn print_recent(&mut self, count: u32) -> Result<bool> {
        let history = History::open(&self.state)?;
        let mut ids = history.find(&self.query, count.max(1))?.ids;
        let newest: HashSet<_> = ids.iter().cloned().collect();
        for status in [JobStatus::Pending, JobStatus::Running] {
            let mut query = self.query.clone();
            query.status = Some(status);
            ids.extend(history.find(&query, u32::MAX)?.ids.into_iter().filter(|id| !newest.contains(id)));
        }
        self.query.after = ids.first().cloned();
        let jobs = history.brief_jobs(&ids)?;
        let mut entries = Vec::new();
        for job in jobs.into_iter().rev() {
            let mut followed = Followed::new(job);
            entries.extend(followed.last(count)?.into_iter().map(|line| (followed.job.clone(), line)));
            self.jobs.push(followed);
        }
        entries.sort_by_key(|(_, line)| line.timestamp);
        let recent = &entries[entries.len().saturating_sub(count as usize)..];
        recent.iter().try_for_each(|(job, line)| self.printer.print(job, line))?;
        Ok(self.query.after.is_some())
    }

    /// Says so if logs are missing. That is an error if there is nothing else to show.
    fn report_missing_logs(&self, follows: bool) -> Result<()> {
        let mut missing: Vec<_> = self.jobs.iter().filter_map(|known| known.job.check_log().err()).collect();
        let Some(mut latest) = missing.pop() else { return Ok(()) };
        if !missing.is_empty() {
            latest.message += &format!(". The same goes for {}", output::count(missing.len(), "earlier job"));
        }
        if !follows && self.jobs.iter().all(|known| !known.begun) {
            return Err(latest.into());
        }
        output::note(format_args!("warning: {latest}"));
        Ok(())
    }

    /// Prints what has been written since the last time. False if that was nothing.
    pub fn print_new(&mut self) -> Result<bool> {
        // Opened anew, as the database may not have existed before.
        let history = History::open(&self.state)?;
        for job in history.brief_jobs(&history.find(&self.query, u32::MAX)?.ids)?.into_iter().rev() {
            self.query.after = Some(job.id.clone());
            if self.jobs.iter().all(|known| known.job.id != job.id) {
                self.jobs.push(Followed::new(job));
            }
        }
        self.print(|_| true)
    }

    /// As [`Self::print_new`], for when no job has been added or launched.
    fn print_begun(&mut self) -> Result<bool> {
        self.print(|followed| followed.begun || followed.job.status != JobStatus::Pending)
    }

    fn print(&mut self, is_wanted: impl Fn(&Followed) -> bool) -> Result<bool> {
        let mut any = false;
        for followed in self.jobs.iter_mut().filter(|followed| is_wanted(followed)) {
            any |= followed.drain(|job, line| self.printer.print(job, &line))?;
        }
        self.jobs.retain(|followed| !followed.ended);
        Ok(any)
    }
}

impl Followed {
    fn new(job: Job) -> Self {
        Self { reader: LogReader::of(&job), begun: false, ended: job.status.is_final(), job: Rc::new(job) }
    }

    /// False if there was nothing new.
    fn drain(&mut self, mut each: impl FnMut(&Job, LogLine) -> Result<()>) -> Result<bool> {
        let mut any = false;
        while let lines = self.reader.read()?
            && !lines.is_empty()
        {
            (any, self.begun) = (true, true);
            self.ended |= lines.iter().any(|line| line.event.is_last());
            lines.into_iter().try_for_each(|line| each(&self.job, line))?;
        }
        Ok(any)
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
        event::lines(line, self.detail)
            .iter()
            .try_for_each(|text| output::line(format_args!("{prefix} {text}")))
    }
}
