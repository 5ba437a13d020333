//! A question from a task to the FleetSupervisor.

use tokio::sync::oneshot;

use crate::actor::Reporter;
use crate::refusal::{Refusal, RefusalCode};

pub(crate) type Answer<T> = oneshot::Sender<Result<T, Refusal>>;

/// Reports the event that `question` makes, and waits for its answer. Only a task may do this, and no handler.
pub(crate) async fn ask<E: Send + 'static, T>(
    events: &Reporter<E>,
    question: impl FnOnce(Answer<T>) -> E,
) -> Result<T, Refusal> {
    let (answer, answered) = oneshot::channel();
    events.report(question(answer));
    answered.await.unwrap_or_else(|_| Err(RefusalCode::Stopping.because("drover has stopped")))
}
