//! Fetches the messages that were sent while no socket was open.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{sleep, timeout};

use crate::chat::api::{ApiError, ApiResult, Incoming, Span};
use crate::chat::link::Link;
use crate::job::ChatAddress;
use crate::support::clock::now;

/// A message that was missed for longer is not answered: its sender has stopped waiting.
const LONGEST_GAP: SignedDuration = SignedDuration::from_hours(1);

/// Besides the listed channels, so many conversations of the last day are read.
const RECENT_CONVERSATIONS: u32 = 40;

/// How long a conversation's new messages wait for its history.
const DEADLINE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);

/// Where messages may have been missed, the likeliest first.
pub(super) async fn addresses(link: &Link) -> Vec<ChatAddress> {
    let connection = link.connection();
    let channels = connection.bots().flat_map(|(_, bot)| bot.access.channels());
    let mut addresses: Vec<_> = channels.map(|id| ChatAddress::of_channel(connection.service, id)).collect();
    let (scope, since) = (connection.scope(), now() - SignedDuration::from_hours(24));
    let mut recent =
        link.read(move |tables| tables.recent_conversations(&scope, since, RECENT_CONVERSATIONS)).await;
    recent.retain(|address| !addresses.contains(address));
    addresses.extend(recent);
    addresses
}

/// Oldest first.
pub(super) async fn fetch(link: &Link, address: &ChatAddress, since: Timestamp) -> ApiResult<Vec<Incoming>> {
    let mut result = Err(ApiError::Transient("it takes too long; drover tries again".into()));
    let tries = async {
        loop {
            result = read(link, address, since.max(Timestamp::now() - LONGEST_GAP)).await;
            if !result.as_ref().is_err_and(ApiError::may_pass) {
                break;
            }
            sleep(RETRY).await;
        }
    };
    let _ = timeout(DEADLINE, tries).await;
    // A thread may well have been deleted.
    if address.thread.is_none() {
        link.report_result(&format!("read {} for missed messages", address.channel), &result);
    }
    result
}

async fn read(link: &Link, address: &ChatAddress, since: Timestamp) -> ApiResult<Vec<Incoming>> {
    let mut messages = Vec::new();
    for raw in link.api.history(address, Span::After(since)).await? {
        messages.extend(link.api.read(&raw).await?);
    }
    Ok(messages)
}
