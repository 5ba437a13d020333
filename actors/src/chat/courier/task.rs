//! The courier's loop. It sleeps while nothing is open.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::approvals::Approvals;
use super::follow::Followers;
use super::lanes::Lanes;
use crate::chat::link::{ChatEvent, Link};

/// How often open messages and approvals are looked at.
const TICK: Duration = Duration::from_millis(300);

pub(in crate::chat) async fn run(link: Link, mut wakes: watch::Receiver<u64>) {
    let (mut followers, mut approvals, mut lanes) =
        (Followers::default(), Approvals::default(), Lanes::default());
    let (mut next_look, mut wake, mut reported) = (Some(Instant::now()), 0, 0);
    loop {
        let connection = link.connection();
        if next_look.is_some_and(|next| next <= Instant::now()) {
            wake = *wakes.borrow_and_update();
            let is_open =
                followers.review(&link, &connection).await | approvals.review(&link, &connection).await;
            next_look = is_open.then(|| Instant::now() + TICK);
        }
        lanes.start_due(&link, &connection).await;
        if lanes.is_caught_up() && std::mem::replace(&mut reported, wake) < wake {
            link.events.report(ChatEvent::CaughtUp(wake));
        }
        tokio::select! {
            () = lanes.next_free() => {}
            () = sleep_until(next_look.unwrap_or_else(Instant::now)), if next_look.is_some() => {}
            () = link.courier.notified() => next_look = next_look.or(Some(Instant::now())),
            Ok(()) = wakes.changed() => next_look = Some(Instant::now()),
        }
    }
}
