//! The standing warnings of all agents. Finding them reads files for each agent, so the result is kept.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use drover_config::Fleet;

use super::host::Host;
use super::report::Warning;
use super::warnings::group;
use crate::support::text::fingerprint;

/// How long a survey is used before another is begun.
const LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct Survey {
    /// The agents that have warnings, by their place in the config, each with a fingerprint of them.
    agents: BTreeMap<usize, u64>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Default)]
pub(crate) struct SurveyCache(Arc<Mutex<Option<Cached>>>);

struct Cached {
    fleet: Weak<Fleet>,
    expires_at: Instant,
    survey: Arc<Survey>,
}

impl Survey {
    fn take(fleet: &Fleet, host: &Host) -> Self {
        let mut agents = BTreeMap::new();
        let messages = fleet.agents.values().enumerate().flat_map(|(place, agent)| {
            let messages = host.standing_warnings(fleet, agent);
            agents.extend(fingerprint_of(&messages).map(|fingerprint| (place, fingerprint)));
            messages.into_iter().map(|message| (&agent.name, message))
        });
        Self { warnings: group(messages), agents }
    }

    pub fn agents(&self) -> impl Iterator<Item = usize> {
        self.agents.keys().copied()
    }

    /// Whether it is still right about the agent at this place.
    pub fn holds_for(&self, place: usize, fleet: &Fleet, host: &Host) -> bool {
        self.agents.get(&place).copied()
            == fingerprint_of(&host.standing_warnings(fleet, &fleet.agents[place]))
    }
}

impl SurveyCache {
    /// The latest survey of this config. One that has expired is still returned, and renewed in the background.
    pub(super) fn latest(&self, fleet: &Arc<Fleet>, host: &Host) -> Option<Arc<Survey>> {
        let mut cached = self.lock();
        let cached = cached.as_mut().filter(|cached| cached.fleet.as_ptr() == Arc::as_ptr(fleet))?;
        if cached.expires_at < Instant::now() {
            cached.expires_at = Instant::now() + LIFETIME;
            let (cache, fleet, host) = (self.clone(), fleet.clone(), host.clone());
            tokio::task::spawn_blocking(move || cache.renew(&fleet, &host));
        }
        Some(cached.survey.clone())
    }

    pub(super) fn renew(&self, fleet: &Arc<Fleet>, host: &Host) -> Arc<Survey> {
        let survey = Arc::new(Survey::take(fleet, host));
        let expires_at = Instant::now() + LIFETIME;
        *self.lock() = Some(Cached { fleet: Arc::downgrade(fleet), expires_at, survey: survey.clone() });
        survey
    }

    fn lock(&self) -> MutexGuard<'_, Option<Cached>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn fingerprint_of(messages: &[String]) -> Option<u64> {
    (!messages.is_empty()).then(|| fingerprint(&messages.join("\n")))
}
