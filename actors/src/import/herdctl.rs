//! Turns herdctl's jobs, sessions and schedules into drover's, in one transaction.

use std::fs;
use std::path::{Path, PathBuf};

use drover_config::{Fleet, RuntimeKind, Secrets, parse_yaml};
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::files::{self, JobFile, SessionFile, StateFile};
use super::transcript;
use crate::job::{Event, ExitReason, LogLine, Session, SessionScope, WorkspaceId};
use crate::policy::schedule::Cursor;
use crate::store::{
    CursorMove, History, ImportedJob, PauseScope, QueryResult, StateDir, Store, StoreError, Tables,
};

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Imported {
    pub jobs: usize,
    pub sessions: usize,
    pub schedules: usize,
    /// Each damaged file, and what is wrong with it.
    pub skipped: Vec<(PathBuf, String)>,
}

struct Import<'a> {
    tables: &'a Tables<'a>,
    state: StateDir,
    secrets: Secrets,
    zone: TimeZone,
    done: Imported,
}

impl StateDir {
    /// Whether it holds a history of herdctl's that has not been imported.
    pub fn awaits_import(&self) -> Result<bool, StoreError> {
        let has_jobs =
            || !self.database().exists() && !files_in(&self.path().join("jobs"), "yaml").is_empty();
        if !self.path().join("state.yaml").exists() && !has_jobs() {
            return Ok(false);
        }
        History::open(self)?.read(|tables| tables.has_import().map(|has_import| !has_import))
    }

    /// The pid of a herdctl that is running on it.
    pub fn live_herdctl(&self) -> Option<u32> {
        let file = self.path().join("herdctl.pid");
        let pid = Pid::from_u32(fs::read_to_string(&file).ok()?.trim().parse().ok()?);
        let written =
            file.metadata().ok()?.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs();
        let mut system = System::new().ok()?;
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[pid]),
            true,
            ProcessRefreshKind::nothing(),
        );
        // A process that is younger than the file only has the same number.
        let process = system.process(pid).filter(|process| process.start_time() <= written + 2)?;
        (process.status() != ProcessStatus::Zombie).then(|| pid.as_u32())
    }

    /// Imports herdctl's history, all or nothing. The caller must hold the directory's lock.
    pub async fn import(&self, fleet: Option<&Fleet>) -> Result<Imported, StoreError> {
        let secrets = fleet.map(|fleet| fleet.secrets.clone()).unwrap_or_default();
        let zone = fleet.map_or_else(TimeZone::system, |fleet| fleet.settings.timezone.0.clone());
        let store = Store::open(self, false)?;
        fs::create_dir_all(self.imported_logs()).map_err(|error| StoreError::unwritable(self, error))?;
        let state = self.clone();
        store
            .transact(|tables| Import { tables, state, secrets, zone, done: Imported::default() }.run())
            .await
    }
}

impl Import<'_> {
    fn run(mut self) -> QueryResult<Imported> {
        if !self.tables.begin_import("herdctl")? {
            return Ok(self.done);
        }
        let folder = self.state.path().to_owned();
        let sessions: Vec<SessionFile> =
            files_in(&folder.join("sessions"), "json").iter().filter_map(|file| self.read(file)).collect();
        let mut jobs: Vec<JobFile> =
            files_in(&folder.join("jobs"), "yaml").iter().filter_map(|file| self.read(file)).collect();
        jobs.sort_by_key(|job| job.started_at);
        for job in jobs {
            let latest = sessions.iter().find(|session| session.agent_name == job.agent);
            self.job(job, latest)?;
        }
        sessions.iter().try_for_each(|session| self.session(session))?;
        let state = Some(folder.join("state.yaml")).filter(|file| file.exists());
        state.and_then(|file| self.read(&file)).map_or(Ok(()), |state| self.schedules(state))?;
        Ok(self.done)
    }

    fn read<T: DeserializeOwned>(&mut self, file: &Path) -> Option<T> {
        let parsed =
            fs::read_to_string(file).map_err(|error| error.to_string()).and_then(|text| parse_yaml(&text));
        parsed
            .map_err(|why| {
                self.done.skipped.push((file.to_owned(), format!("{:.200}", self.secrets.redact(&why))))
            })
            .ok()
    }

    fn job(&mut self, job: JobFile, latest: Option<&SessionFile>) -> QueryResult<()> {
        let (reason, usage, finished_at) =
            (job.reason(), job.usage(), job.finished_at.unwrap_or(job.started_at));
        let (mut lines, logged_error) = self.log(&job);
        let error = match reason {
            ExitReason::Success => None,
            ExitReason::Interrupted => Some("herdctl left it unfinished".into()),
            _ => logged_error.or(Some(format!("herdctl recorded it as {reason}"))),
        };
        let last = Event::last(error.clone().map(|message| (reason, message)));
        lines.push(LogLine { event: last, timestamp: finished_at, parent_tool_use_id: None });
        let own_session = latest.filter(|latest| Some(latest.session_id) == job.session_id);
        let imported = ImportedJob {
            runtime: latest.and_then(|latest| latest.runtime_type).unwrap_or(RuntimeKind::Sdk),
            place: own_session.map(SessionFile::place),
            summary: job.summary.as_deref().map(|summary| self.secrets.redact(summary).into_owned()),
            prompt: self.secrets.seal(job.prompt.as_deref().unwrap_or_default()),
            day: job.started_at.to_zoned_datetime(self.zone.clone()).date(),
            id: job.id,
            agent: job.agent,
            schedule: job.schedule,
            trigger_type: job.trigger_type,
            started_at: job.started_at,
            session_id: job.session_id,
            forked_from: job.forked_from,
            log: lines,
            reason,
            finished_at,
            usage,
            error,
        };
        self.done.jobs += usize::from(self.tables.import_job(&imported)?);
        Ok(())
    }

    /// The job's log as drover's events, and the last error in it.
    fn log(&mut self, job: &JobFile) -> (Vec<LogLine>, Option<String>) {
        let (file, mut lines, mut error, mut damaged) = (self.state.log(&job.id), Vec::new(), None, 0);
        let bytes = fs::read(&file).unwrap_or_default();
        for line in bytes.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            match serde_json::from_slice(line).map(|line| files::log_line(line, job.started_at)) {
                Ok(Some(mut line)) => {
                    line.event.redact(&self.secrets);
                    match line.event {
                        Event::Error { message, .. } => error = Some(message),
                        // herdctl stores the final answer a second time.
                        Event::ToolResult { result, .. } if job.summary.as_ref() == Some(&result) => {}
                        _ => lines.push(line),
                    }
                }
                Ok(None) => {}
                Err(_) => damaged += 1,
            }
        }
        if damaged > 0 {
            self.done
                .skipped
                .push((file, format!("{damaged} of its lines cannot be read; the rest were imported")));
        }
        (lines, error)
    }

    fn session(&mut self, session: &SessionFile) -> QueryResult<()> {
        let scope = SessionScope {
            agent: session.agent_name.clone(),
            runtime: session.runtime_type.unwrap_or(RuntimeKind::Sdk),
            place: session.place(),
            workspace: WorkspaceId(session.working_directory.clone().unwrap_or_default().into()),
        };
        let imported = Session {
            id: session.session_id,
            scope,
            subject: None,
            last_used_at: session.last_used_at,
            strikes: 0,
        };
        let is_new = self.tables.import_session(&imported, session.created_at, session.job_count)?;
        self.done.sessions += usize::from(is_new);
        if session.docker_enabled
            && let Err(error) =
                transcript::copy_for_container(&self.state, &session.agent_name, session.session_id)
        {
            let file = self.state.docker_sessions().join(format!("{}.jsonl", session.session_id));
            self.done.skipped.push((file, error.to_string()));
        }
        Ok(())
    }

    fn schedules(&mut self, state: StateFile) -> QueryResult<()> {
        for (agent, schedules) in state.agents {
            for (schedule, state) in schedules.schedules.unwrap_or_default() {
                if state.status.as_deref() == Some("disabled") {
                    self.tables.set_paused(&PauseScope::Schedule(agent.clone(), schedule.clone()), true)?;
                }
                if let Some(position) = state.last_run_at
                    && self.tables.schedule(&agent, &schedule)?.cursor.is_none()
                {
                    let to = Cursor { timing: String::new(), position };
                    self.tables.advance(&agent, &CursorMove { schedule, to, skip: None })?;
                    self.done.schedules += 1;
                }
            }
        }
        Ok(())
    }
}

fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension) && path.is_file()).collect()
}
