//! Whether an agent may queue another job.

#[derive(Clone, Copy)]
pub(crate) struct Counts {
    pub of_agent: usize,
    pub total: usize,
    pub agents_in_fleet: usize,
}

/// Why the agent may not queue a job. With no `per_agent` limit it gets half of what the others leave, so some is
/// always left.
pub(crate) fn refusal(counts: Counts, limit: u32, per_agent: Option<u32>) -> Option<String> {
    let Counts { of_agent, total, agents_in_fleet } = counts;
    let free = (limit as usize).saturating_sub(total);
    let has_its_share = match per_agent {
        Some(share) => of_agent >= share as usize,
        None => of_agent >= free && agents_in_fleet > 1,
    };
    if free == 0 {
        Some(format!("the queue is full, at its limit of {limit} (limits.queue)"))
    } else {
        has_its_share.then(|| {
            format!("the agent's share of the queue is full, at {of_agent} (limits.queue_per_agent)")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many jobs each of so many greedy agents gets in, one after another.
    fn shares(agents_in_fleet: usize, per_agent: Option<u32>) -> Vec<usize> {
        let mut total = 0;
        let fill = |_| {
            let is_refused = |of_agent: &usize| {
                let counts = Counts { of_agent: *of_agent, total: total + of_agent, agents_in_fleet };
                refusal(counts, 100, per_agent).is_some()
            };
            (0..).find(is_refused).inspect(|share| total += share).unwrap()
        };
        (0..agents_in_fleet).map(fill).collect()
    }

    #[test]
    fn greedy_agents_leave_room() {
        assert_eq!(shares(4, None), [50, 25, 13, 6]);
        assert_eq!(shares(3, Some(40)), [40, 40, 20]);
        assert_eq!(shares(1, None), [100]);
    }
}
