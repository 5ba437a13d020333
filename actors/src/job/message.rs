//! What a person says to a running job.

use tokio::sync::oneshot;

pub(crate) const MESSAGE_UNREAD: &str = "a message that was sent to the job may not have reached the model";

/// A message on its way to `claude`. Dropping it tells its sender that it came too late.
pub(crate) struct UserMessage {
    pub text: String,
    /// Told once `claude` has been given it, and the job will wait for its answer.
    pub accepted: oneshot::Sender<()>,
}
