//! Which queued jobs may start.

use std::collections::{HashMap, HashSet};

use drover_config::{AgentName, Size};
use uuid::Uuid;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    pub jobs: u32,
    pub memory: u64,
}

/// What a job takes out of the limits while it is active.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub agent: AgentName,
    pub memory: u64,
    pub session: Option<Uuid>,
}

/// A container or a standby that holds memory while it has no job.
#[derive(Clone, Debug)]
pub(crate) struct IdleMemory {
    pub agent: AgentName,
    pub id: String,
    pub memory: u64,
    /// Whether it can be taken over or evicted. If not, its memory is about to be free or counted with a job.
    pub is_available: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Wait {
    #[error("the agent is at its limit of {0} (instances.max_concurrent)")]
    AgentFull(u32),
    #[error("session {0} is in use by another job")]
    SessionBusy(Uuid),
    #[error("the fleet is at its limit of {0} (limits.max_jobs)")]
    FleetFull(u32),
    #[error("it needs {0} of memory, which other containers hold (limits.memory)")]
    Memory(Size),
    #[error("an older job is waiting for memory (limits.memory)")]
    BehindOlderJob,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    Start,
    Wait(Wait),
    /// It would not fit even into an idle fleet.
    Never,
}

/// The fleet's limits and what is taken of them, during one walk through the queue, oldest job first.
pub(crate) struct Admission {
    capacity: Capacity,
    jobs: u32,
    memory: u64,
    jobs_by_agent: HashMap<AgentName, u32>,
    sessions: HashSet<Uuid>,
    /// The agent of the oldest job that waits for memory. Newer jobs may take neither the memory nor
    /// that agent's slots, or a stream of them would starve it.
    waiting_for_memory: Option<AgentName>,
    /// Longest idle first.
    idle_memory: Vec<IdleMemory>,
    /// The idle memory that the latest job to start was to take over.
    taken_over: Option<IdleMemory>,
    /// The idle memory that has to go, to make room for the job that waits.
    pub evictions: Vec<IdleMemory>,
}

impl Admission {
    pub fn new<'a>(
        capacity: Capacity,
        running: impl IntoIterator<Item = &'a Claim>,
        idle_memory: Vec<IdleMemory>,
    ) -> Self {
        let (jobs_by_agent, sessions) = Default::default();
        let mut admission = Self {
            capacity,
            jobs: 0,
            memory: 0,
            jobs_by_agent,
            sessions,
            waiting_for_memory: None,
            idle_memory,
            taken_over: None,
            evictions: Vec::new(),
        };
        running.into_iter().for_each(|claim| admission.add(claim));
        admission
    }

    pub fn is_full(&self) -> bool {
        self.jobs >= self.capacity.jobs
    }

    /// Whether a job has been found to wait for memory.
    pub fn is_short_of_memory(&self) -> bool {
        self.waiting_for_memory.is_some()
    }

    /// Decides on the next job in the queue. One that may start is counted against the limits.
    pub fn consider(&mut self, claim: &Claim, max_concurrent: u32) -> Decision {
        if claim.memory > self.capacity.memory {
            return Decision::Never;
        }
        if self.jobs_by_agent.get(&claim.agent).is_some_and(|jobs| *jobs >= max_concurrent) {
            return Decision::Wait(Wait::AgentFull(max_concurrent));
        }
        if let Some(session) = claim.session.filter(|session| self.sessions.contains(session)) {
            return Decision::Wait(Wait::SessionBusy(session));
        }
        if self.is_full() {
            return Decision::Wait(Wait::FleetFull(self.capacity.jobs));
        }
        if self.waiting_for_memory.as_ref().is_some_and(|agent| claim.memory > 0 || *agent == claim.agent) {
            return Decision::Wait(Wait::BehindOlderJob);
        }
        if !self.make_room(claim) {
            self.waiting_for_memory = Some(claim.agent.clone());
            return Decision::Wait(Wait::Memory(Size(claim.memory)));
        }
        self.add(claim);
        Decision::Start
    }

    /// Undoes the latest [`Decision::Start`], for a job that ended before it was launched.
    pub fn release(&mut self, claim: &Claim) {
        self.jobs -= 1;
        self.memory = self.memory.saturating_sub(claim.memory);
        self.jobs_by_agent.entry(claim.agent.clone()).and_modify(|jobs| *jobs -= 1);
        self.sessions.retain(|session| Some(*session) != claim.session);
        self.idle_memory.extend(self.taken_over.take());
    }

    /// Whether a standby fits with no job waiting for memory and nothing evicted. If so, it is counted.
    pub fn reserve_for_standby(&mut self, claim: &Claim) -> bool {
        let evictions = self.evictions.len();
        let fits = self.waiting_for_memory.is_none() && self.make_room(claim);
        self.evictions.truncate(evictions);
        self.memory += if fits { claim.memory } else { 0 };
        fits
    }

    /// Whether the claim's memory is free. A job takes over its own agent's idle memory. That of others is
    /// evicted if that would be enough, and then the job waits until it is free.
    fn make_room(&mut self, claim: &Claim) -> bool {
        self.taken_over = None;
        if claim.memory == 0 {
            return true;
        }
        let Some(left) = self.capacity.memory.saturating_sub(self.memory).checked_sub(claim.memory) else {
            return false;
        };
        let mut others = self.idle_memory.clone();
        if let Some(own) = others.iter().rposition(|idle| idle.agent == claim.agent && idle.is_available) {
            self.taken_over = Some(others.remove(own));
        }
        let held = |idle_memory: &[IdleMemory]| idle_memory.iter().map(|idle| idle.memory).sum::<u64>();
        if held(&others) <= left {
            self.idle_memory = others;
            return true;
        }
        others.retain(|idle| idle.is_available);
        while held(&others) > left {
            self.evictions.push(others.remove(0));
        }
        false
    }

    /// Counts the session that a job has been given since it was admitted.
    pub fn add_session(&mut self, claim: &Claim) {
        self.sessions.extend(claim.session);
    }

    fn add(&mut self, claim: &Claim) {
        self.jobs += 1;
        self.memory = self.memory.saturating_add(claim.memory);
        *self.jobs_by_agent.entry(claim.agent.clone()).or_default() += 1;
        self.sessions.extend(claim.session);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CAPACITY: Capacity = Capacity { jobs: 4, memory: 8 };
    const MAX_CONCURRENT: u32 = 2;

    fn claims(count: usize) -> impl Strategy<Value = Vec<Claim>> {
        let claim =
            (0..4u8, 0..=CAPACITY.memory, prop::option::of(0..2u8)).prop_map(|(agent, memory, session)| {
                Claim {
                    agent: agent.to_string().as_str().into(),
                    memory,
                    session: session.map(|session| Uuid::from_u64_pair(agent.into(), session.into())),
                }
            });
        prop::collection::vec(claim, count)
    }

    fn dispatch(queue: &mut Vec<(usize, Claim)>, running: &mut Vec<Claim>) {
        let mut admission = Admission::new(CAPACITY, &*running, Vec::new());
        let started =
            queue.extract_if(.., |(_, claim)| admission.consider(claim, MAX_CONCURRENT) == Decision::Start);
        running.extend(started.map(|(_, claim)| claim));
    }

    #[test]
    fn idle_containers_count_and_the_oldest_go_first() {
        let idle =
            |agent: &str| IdleMemory { agent: agent.into(), id: agent.into(), memory: 2, is_available: true };
        let consider = |agent: &str, memory| {
            let mut admission = Admission::new(CAPACITY, [], ["a", "b", "c", "d"].map(idle).into());
            let decision = admission.consider(&Claim { agent: agent.into(), memory, session: None }, 1);
            (
                decision == Decision::Start,
                admission.evictions.into_iter().map(|idle| idle.id).collect::<String>(),
            )
        };
        assert_eq!([consider("c", 2), consider("host", 0)], [(true, String::new()), (true, String::new())]);
        assert_eq!([consider("new", 3), consider("a", 4)], [(false, "ab".into()), (false, "b".into())]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_limit_is_exceeded_and_the_queue_drains(claims in claims(40), ends in any::<[usize; 32]>()) {
            let (mut queue, mut running) = (claims.into_iter().enumerate().collect::<Vec<_>>(), Vec::new());
            for end in ends.into_iter().cycle().take(40) {
                dispatch(&mut queue, &mut running);
                prop_assert!((1..=CAPACITY.jobs as usize).contains(&running.len()));
                prop_assert!(running.iter().map(|claim| claim.memory).sum::<u64>() <= CAPACITY.memory);
                for claim in &running {
                    let of_agent = running.iter().filter(|other| other.agent == claim.agent);
                    let in_session = running.iter().filter(|other| other.session == claim.session);
                    prop_assert!(of_agent.count() as u32 <= MAX_CONCURRENT);
                    prop_assert!(claim.session.is_none() || in_session.count() == 1);
                }
                running.remove(end % running.len());
            }
            prop_assert!(queue.is_empty());
        }

        #[test]
        fn no_stream_of_newer_jobs_starves_the_oldest(claims in claims(200)) {
            let mut arrivals = claims.into_iter().enumerate();
            let (mut queue, mut running) = (arrivals.by_ref().take(10).collect::<Vec<_>>(), Vec::new());
            let mut waited = HashMap::new();
            for arrival in arrivals {
                queue.push(arrival);
                dispatch(&mut queue, &mut running);
                if let Some((oldest, _)) = queue.first() {
                    let rounds = waited.entry(*oldest).or_insert(0);
                    *rounds += 1;
                    // The jobs that were running, and those that slipped by while its agent was busy.
                    prop_assert!(*rounds <= 2 * CAPACITY.jobs);
                }
                running.remove(0);
            }
        }
    }
}
