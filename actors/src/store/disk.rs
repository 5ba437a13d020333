//! The files beside the database, for the actors: their handlers do no file I/O but through the [`Store`].

use std::io;

use drover_config::Secrets;

use super::database::Store;
use super::error::StoreError;
use super::log::JobLog;
use super::state_dir::StateDir;
use crate::job::{Event, JobId};

impl Store {
    /// Fails unless the disk has room for a job.
    pub async fn check_room(&self) -> Result<(), StoreError> {
        self.on_disk(StateDir::check_room).await
    }

    /// Makes room for storing an outcome, or for pruning.
    pub async fn free_reserve_if_full(&self) {
        self.tidy(StateDir::free_reserve_if_full).await;
    }

    /// Sets off the removal of the folders that pruning has moved aside.
    pub async fn empty_trash(&self) {
        self.tidy(StateDir::empty_trash).await;
    }

    /// Opens the log of a job that is about to be launched, if there is room for one, and writes its `first` lines.
    pub async fn open_log(
        &self,
        job: JobId,
        secrets: Secrets,
        first: Vec<Event>,
    ) -> Result<JobLog, StoreError> {
        self.on_disk(move |state| {
            state.check_room()?;
            let log = JobLog::open(state, &job, secrets)?;
            log.append(first)?;
            Ok(log)
        })
        .await
    }

    /// Adds a line, already redacted, to a job's log. The database says the same, so a failure is no loss.
    pub async fn append_to_log(&self, job: JobId, event: Event) {
        let _ =
            self.on_disk(move |state| JobLog::open(state, &job, Secrets::default())?.append([event])).await;
    }

    async fn tidy(&self, work: fn(&StateDir)) {
        let _ = self
            .on_disk(move |state| {
                work(state);
                Ok(())
            })
            .await;
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StateDir) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.blocking(|state| work(state).map_err(|error| StoreError::unwritable(state, error))).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::LogReader;
    use crate::testing::TestFleet;

    #[tokio::test]
    async fn a_log_holds_its_first_lines_and_then_what_is_appended() {
        let test = TestFleet::new("", &[("a", "")]);
        let (store, job) = (Store::open(&test.state, false).unwrap(), JobId::mint());
        store.open_log(job.clone(), Secrets::default(), vec![Event::notice("first")]).await.unwrap();
        store.append_to_log(job.clone(), Event::notice("last")).await;
        let lines = LogReader::new(&test.state, &job).read().unwrap();
        let events: Vec<_> = lines.into_iter().map(|line| line.event).collect();
        assert_eq!(events, ["first", "last"].map(Event::notice));
    }
}
