//! Which part of the status is asked for.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum View {
    /// Every agent, in the order of the config, and the whole summary.
    Whole,
    /// One agent, and no summary.
    Agent(String),
    /// A page of each list, with the agents in trouble first. Its cost does not grow with the idle agents.
    Pages(Pages),
}

/// The places in each list that are wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pages {
    pub agents: Range<usize>,
    /// Only agents whose name holds this, in any case.
    pub name: Option<String>,
    pub failures: Range<usize>,
    pub warnings: Range<usize>,
    pub pull_requests: Range<usize>,
}

/// A page of a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page<T> {
    pub items: Vec<T>,
    pub total: usize,
}

impl Pages {
    pub(super) fn all() -> Self {
        let all = 0..usize::MAX;
        Self {
            agents: all.clone(),
            name: None,
            failures: all.clone(),
            warnings: all.clone(),
            pull_requests: all,
        }
    }
}

impl<T: Clone> Page<T> {
    /// A page of the lists, one after another.
    pub(super) fn of(lists: &[&[T]], places: &Range<usize>) -> Self {
        let items = lists.iter().copied().flatten().skip(places.start).take(places.len());
        Self { items: items.cloned().collect(), total: lists.iter().map(|list| list.len()).sum() }
    }
}
