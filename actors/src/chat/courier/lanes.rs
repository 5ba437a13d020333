//! Sends the outbox: an address's messages in order, and different addresses side by side.

use std::collections::HashMap;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::send::{self, Unsent};
use crate::chat::connection::Connection;
use crate::chat::link::Link;
use crate::job::{ChatAddress, PostContent};
use crate::policy::backoff::doubled;
use crate::store::PendingPost;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// An address, and whether the lane is for its new messages or for its other changes.
type Lane = (ChatAddress, bool);

#[derive(Default)]
pub(super) struct Lanes {
    tasks: JoinSet<(Lane, Result<(), Unsent>)>,
    /// The post that each busy lane is on.
    busy: HashMap<Lane, i64>,
    /// How often in a row each lane has failed.
    failures: HashMap<Lane, u32>,
}

impl Lanes {
    pub async fn start_due(&mut self, link: &Link, connection: &Connection) {
        let scope = connection.scope();
        for pending in link.read(move |tables| tables.next_posts(&scope)).await {
            let lane = lane_of(&pending);
            // A message changes lanes once it is posted, which is before its task has ended.
            if self.busy.contains_key(&lane) || self.busy.values().any(|seq| *seq == pending.seq) {
                continue;
            }
            let backoff =
                self.failures.get(&lane).map(|failures| doubled(FIRST_BACKOFF, (failures - 1).min(10)));
            self.busy.insert(lane.clone(), pending.seq);
            let link = link.clone();
            self.tasks.spawn(async move {
                sleep(backoff.unwrap_or_default().min(LONGEST_BACKOFF)).await;
                (lane, send::deliver(&link, pending).await)
            });
        }
    }

    /// Whether all that is left has failed before.
    pub fn is_caught_up(&self) -> bool {
        self.busy.keys().all(|lane| self.failures.contains_key(lane))
    }

    /// Returns when a lane has become free.
    pub async fn next_free(&mut self) {
        let Some(ended) = self.tasks.join_next().await else { return std::future::pending().await };
        let (lane, result) = ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        self.busy.remove(&lane);
        match result {
            Ok(()) => _ = self.failures.remove(&lane),
            Err(Unsent) => *self.failures.entry(lane).or_default() += 1,
        }
    }
}

fn lane_of(PendingPost { post, remote_id, .. }: &PendingPost) -> Lane {
    (post.address.clone(), remote_id.is_none() && !matches!(post.content, PostContent::Reaction { .. }))
}
