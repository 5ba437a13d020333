//! What all the actors are built with.

pub(crate) mod awake;
#[cfg(debug_assertions)]
mod faults;
pub(crate) mod files;
pub(crate) mod http;
pub(crate) mod json;
pub(crate) mod lines;
mod task;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use ractor::{ActorProcessingErr, ActorRef, Message};
use sha2::{Digest, Sha256};

pub(crate) use task::{Panicked, Task};

/// Handlers await only the store, so one that takes this long is stuck.
const HANDLER_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) type Handled = Result<(), ActorProcessingErr>;

/// SHA-256, in hex.
pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Stands in for text of any length, such as an id that an agent chose, where it is only compared.
pub(crate) fn fingerprint(text: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(text)
}

/// Cuts `text` to about `limit` bytes, and says whether it did. Redact first: a cut could leave half a secret.
pub(crate) fn shorten(text: &mut String, limit: usize) -> bool {
    let is_long = text.len() > limit;
    if is_long {
        *text = format!("{}…", &text[..text.floor_char_boundary(limit)]);
    }
    is_long
}

/// The wall clock.
pub(crate) fn now() -> Timestamp {
    #[cfg(debug_assertions)]
    if let Some(time) = faults::clock() {
        return time;
    }
    Timestamp::now()
}

/// How long to sleep before the clock is read again. Timers stand still during a suspend, and know nothing
/// of a clock that is set.
pub(crate) fn sleep_towards(time: Timestamp, now: Timestamp) -> Duration {
    #[cfg(debug_assertions)]
    if faults::clock().is_some() {
        return faults::CLOCK_POLL;
    }
    Duration::try_from(time.duration_since(now)).unwrap_or_default().min(Duration::from_secs(60))
}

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

/// Turns a handler that hangs into one that fails, which its supervisor knows how to deal with.
pub(crate) struct Watchdog {
    #[cfg(debug_assertions)]
    faults: Option<faults::Injector>,
}

impl Watchdog {
    /// Tests name the actor by `kind` and `agent`, and `nudge` is a message that does it no harm.
    #[cfg_attr(not(debug_assertions), expect(unused_variables))]
    pub fn new<M: Message>(kind: &str, agent: &str, actor: &ActorRef<M>, nudge: fn() -> M) -> Arc<Self> {
        Arc::new(Self {
            #[cfg(debug_assertions)]
            faults: faults::Injector::new(kind, agent, Reporter::to(actor, move |()| nudge())),
        })
    }

    pub async fn watch(self: Arc<Self>, handler: impl Future<Output = Handled>) -> Handled {
        #[cfg(debug_assertions)]
        if let Some(fault) = self.faults.as_ref().and_then(faults::Injector::take) {
            return within(faults::HANDLER_DEADLINE, fault.strike()).await;
        }
        within(HANDLER_DEADLINE, handler).await
    }
}

async fn within(deadline: Duration, handler: impl Future<Output = Handled>) -> Handled {
    let hung = || format!("it hung for {}", humantime::format_duration(deadline));
    awake::timeout(deadline, handler).await.ok_or_else(hung)?
}

/// Displays these types as the word that they serialize to.
macro_rules! display_as_serialized {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}
pub(crate) use display_as_serialized;
