//! Timers that go by the wall clock. They share one task, since each idle agent has one.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::watch;

use super::task::Task;
use crate::support::clock::{now, sleep_towards};

/// An alarm's time, and a number that tells it from others at that time.
type Key = (Timestamp, u64);

#[derive(Default)]
struct Pending {
    rings: BTreeMap<Key, Box<dyn FnOnce() + Send + Sync>>,
    ever_set: u64,
}

#[derive(Clone)]
pub(crate) struct AlarmClock {
    pending: watch::Sender<Pending>,
    _task: Arc<Task>,
}

/// An alarm, which is cancelled when it is dropped.
pub(crate) struct Alarm {
    pending: watch::Sender<Pending>,
    key: Key,
}

impl AlarmClock {
    pub fn start() -> Self {
        Self::reading(now)
    }

    fn reading(clock: impl Fn() -> Timestamp + Send + 'static) -> Self {
        let pending = watch::Sender::default();
        Self { _task: Arc::new(Task::spawn(ring_when_due(pending.clone(), clock))), pending }
    }

    /// Calls `ring` at `time`, or when the clock is set back. It must do no more than send a message, which can be
    /// stale, as that of [`Task::timer`] can.
    pub fn set(&self, time: Timestamp, ring: impl FnOnce() + Send + Sync + 'static) -> Alarm {
        let mut key = (time, 0);
        self.pending.send_modify(|pending| {
            pending.ever_set += 1;
            key.1 = pending.ever_set;
            pending.rings.insert(key, Box::new(ring));
        });
        Alarm { pending: self.pending.clone(), key }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.pending.send_if_modified(|pending| pending.rings.remove(&self.key).is_some());
    }
}

async fn ring_when_due(pending: watch::Sender<Pending>, clock: impl Fn() -> Timestamp) {
    let (mut changes, mut now) = (pending.subscribe(), clock());
    loop {
        let next = changes.borrow_and_update().rings.keys().next().map(|(time, _)| *time);
        match next {
            Some(time) => _ = tokio::time::timeout(sleep_towards(time, now), changes.changed()).await,
            None => _ = changes.changed().await,
        }
        let before = std::mem::replace(&mut now, clock());
        let last_due = (if now < before { Timestamp::MAX } else { now }, u64::MAX);
        pending.send_if_modified(|pending| {
            pending.rings.extract_if(..=last_due, |_, _| true).for_each(|(_, ring)| ring());
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;
    use tokio::time::Instant;

    use super::*;

    /// The seconds after which alarms ring, on a clock that jumps by `jump` after 100 seconds.
    async fn rings(kept: &[i64], dropped: &[i64], jump: i64) -> Vec<u64> {
        let start = Instant::now();
        let clock = AlarmClock::reading(move || {
            let passed = start.elapsed().as_secs() as i64;
            Timestamp::from_second(if passed < 100 { passed } else { passed + jump }).unwrap()
        });
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let set = move |second: &i64| {
            let sender = sender.clone();
            let ring = move || sender.send(start.elapsed().as_secs()).unwrap();
            (clock.set(Timestamp::from_second(*second).unwrap(), ring), clock.clone())
        };
        let _kept: Vec<_> = kept.iter().map(&set).collect();
        dropped.iter().map(set).for_each(drop);
        let mut seconds = Vec::new();
        while let Some(second) = receiver.recv().await {
            seconds.push(second);
        }
        seconds
    }

    #[tokio::test(start_paused = true)]
    async fn an_alarm_follows_the_wall_clock() {
        assert_eq!(rings(&[1000], &[], 0).await, [1000]);
        assert_eq!(rings(&[1000], &[], 500).await, [500]);
        assert_eq!(rings(&[1000], &[], 5000).await, [120]);
        assert_eq!(rings(&[1000, 2000], &[], -5000).await, [120, 120]);
    }

    #[tokio::test(start_paused = true)]
    async fn each_alarm_rings_once_at_its_own_time_unless_it_is_dropped() {
        assert_eq!(rings(&[70, 30, -5, 30], &[10, 30, 90], 0).await, [0, 30, 30, 70]);
    }
}
