//! Sends one post, so that it appears once however often that is tried.

use jiff::{SignedDuration, Timestamp};

use crate::chat::api::{ApiError, ApiResult, Span};
use crate::chat::link::Link;
use crate::job::{POST_PATIENCE, PostContent};
use crate::store::{ChatWrite, NewPost, PendingPost, Tried};
use crate::support::clock::now;
use crate::support::text::digest;

/// How far the service's clock may be behind.
const SKEW: SignedDuration = SignedDuration::from_mins(2);

/// The post is still in the outbox.
pub(super) struct Unsent;

pub(super) async fn deliver(link: &Link, pending: PendingPost) -> Result<(), Unsent> {
    let (PendingPost { seq, version, changed_at, post, .. }, result) = (&pending, send(link, &pending).await);
    let is_reaction = matches!(post.content, PostContent::Reaction { .. });
    let action = format!("{} in {}", if is_reaction { "react" } else { "post" }, post.address.channel);
    link.report_result(&action, &result);
    let mut writes = Vec::new();
    let remote_id = match result {
        Ok(remote_id) => remote_id,
        Err(ApiError::Transient(_) | ApiError::Unauthorized(_)) if now() < *changed_at + POST_PATIENCE => {
            return Err(Unsent);
        }
        Err(error) => {
            let warning = format!("a message to {} was not delivered: {error}", post.address.service.title());
            writes.extend(
                post.job.clone().filter(|_| !is_reaction).map(|job| ChatWrite::Warning(job, warning)),
            );
            pending.remote_id.clone()
        }
    };
    writes.push(ChatWrite::Settled { seq: *seq, version: *version, remote_id });
    link.save(writes).await;
    Ok(())
}

/// Returns the id of the message that now shows it, if one does.
async fn send(
    link: &Link,
    PendingPost { seq, remote_id, tried, post, .. }: &PendingPost,
) -> ApiResult<Option<String>> {
    // It is as long as Discord's nonce may be.
    let (api, address, marker) =
        (&link.api, &post.address, format!("{:.25}", digest(format!("{seq} {}", post.key))));
    let found = match (remote_id, tried) {
        (None, Some(tried)) => find(link, post, &marker, tried).await?,
        _ => remote_id.clone(),
    };
    match (&post.content, found) {
        (PostContent::Reaction { message, emoji, is_on }, _) => {
            api.react(message, emoji, *is_on).await.map(|()| None)
        }
        (PostContent::Deleted, Some(id)) => api.delete(address, &id).await.map(|()| None),
        (PostContent::Deleted, None) => Ok(None),
        (PostContent::Message(message), Some(id)) => {
            let is_current = tried.as_ref().is_some_and(|tried| tried.text == message.text);
            if !is_current {
                api.edit(address, &id, &marker, message).await?;
            }
            Ok(Some(id))
        }
        (PostContent::Message(message), None) => {
            // The first try's time stays, since a history can lag.
            let at = tried.as_ref().map_or_else(Timestamp::now, |tried| tried.at);
            link.save(vec![ChatWrite::Tried(*seq, Tried { at, text: message.text.clone() })]).await;
            api.post(address, &marker, message).await.map(Some)
        }
    }
}

/// Looks for the message of a try whose result is not known. Where the history is closed to the bot, it is taken to
/// have failed: a message twice is better than none.
async fn find(link: &Link, post: &NewPost, marker: &str, tried: &Tried) -> ApiResult<Option<String>> {
    link.api.identity().await?;
    let history = match link.api.history(&post.address, Span::After(tried.at - SKEW)).await {
        Err(ApiError::Refused { .. }) => return Ok(None),
        history => history?,
    };
    for id in history.iter().rev().filter_map(|raw| link.api.recognize(raw, marker, &tried.text)) {
        let (channel, candidate) = (post.address.channel.clone(), id.clone());
        if !link.read(move |tables| tables.has_post(&channel, &candidate)).await {
            return Ok(Some(id));
        }
    }
    Ok(None)
}
