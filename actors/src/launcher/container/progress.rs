//! Reports of a slow step in making a container.

use crate::job::Event;
use crate::launcher::context::LaunchContext;

/// Is told how a slow step, such as a pull, is getting on.
pub(crate) type ProgressSink<'a> = &'a (dyn Fn(&str) + Sync);

/// Tells drover's log, and the job's.
pub(in crate::launcher) fn of_job(LaunchContext { agent, job, .. }: &LaunchContext) -> impl Fn(&str) + Sync {
    |text| {
        tracing::info!(agent = %agent.name, "{}", job.log.secrets.redact(text));
        let _ = job.log.append([Event::notice(text)]);
    }
}
