//! How messages reach an actor.

use std::sync::Arc;

use ractor::{ActorProcessingErr, ActorRef, Message};

pub(crate) type Handled = Result<(), ActorProcessingErr>;

/// Carries a child's events to its parent, whose message type the child need not know.
pub(crate) struct Reporter<E>(Arc<dyn Fn(E) + Send + Sync>);

impl<E> Reporter<E> {
    pub fn to<M: Message>(parent: &ActorRef<M>, convert: impl Fn(E) -> M + Send + Sync + 'static) -> Self {
        let parent = parent.clone();
        Self::new(move |event| tell(&parent, convert(event)))
    }

    pub fn new(report: impl Fn(E) + Send + Sync + 'static) -> Self {
        Self(Arc::new(report))
    }

    /// A reporter for another kind of event, which `convert` turns into this kind.
    pub fn map<F>(&self, convert: impl Fn(F) -> E + Send + Sync + 'static) -> Reporter<F>
    where
        E: 'static,
    {
        let outer = self.clone();
        Reporter::new(move |event| outer.report(convert(event)))
    }

    pub fn report(&self, event: E) {
        (self.0)(event);
    }
}

impl<E> Clone for Reporter<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Sends a message. If the actor has ended, its parent is already dealing with that.
pub(crate) fn tell<M: Message>(actor: &ActorRef<M>, message: M) {
    let _ = actor.cast(message);
}

/// Somewhere to send messages: an actor, or a [`Reporter`].
pub(crate) trait Recipient<M>: Clone + Send + 'static {
    fn deliver(&self, message: M);
}

impl<M: Message> Recipient<M> for ActorRef<M> {
    fn deliver(&self, message: M) {
        tell(self, message);
    }
}

impl<E: 'static> Recipient<E> for Reporter<E> {
    fn deliver(&self, event: E) {
        self.report(event);
    }
}
