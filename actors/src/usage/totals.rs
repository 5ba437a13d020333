//! A job's usage, in total and by model.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::prices;
use super::tokens::Spending;

/// The most models that are listed, since an agent can make up their names. Any further ones are counted together.
const MAX_MODELS: usize = 32;

pub(super) const MAX_NAME_CHARS: usize = 200;

/// How far a stated cost may lie below the estimate. Real prices differ by less.
const IMPLAUSIBLE_FACTOR: f64 = 100.0;

/// What one job used, without the earlier jobs of its session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    pub num_turns: u64,
    #[serde(flatten)]
    pub total: Spending,
    pub per_model: BTreeMap<String, Spending>,
    /// The cost is drover's reckoning from the tokens that it saw, and not `claude`'s own figure.
    #[serde(default)]
    pub estimated: bool,
}

impl Usage {
    /// Prices these tokens. A known total is shared out among the models by their prices.
    pub(crate) fn priced<'a>(
        models: impl Iterator<Item = (&'a str, Spending)> + Clone,
        total_usd: Option<f64>,
    ) -> Self {
        let estimate = models.clone().fold(0.0, |sum, (model, tokens)| sum + prices::cost(model, &tokens));
        let scale = total_usd.filter(|_| estimate > 0.0).map_or(1.0, |total| total / estimate);
        let mut usage = Self { estimated: total_usd.is_none(), ..Self::default() };
        for (model, tokens) in models {
            usage.count(model, &Spending { cost_usd: prices::cost(model, &tokens) * scale, ..tokens });
        }
        usage.total.cost_usd = total_usd.unwrap_or(estimate);
        usage
    }

    pub(crate) fn count(&mut self, model: &str, spending: &Spending) {
        self.total.add(spending);
        let name = Some(format!("{model:.MAX_NAME_CHARS$}"))
            .filter(|name| self.per_model.len() < MAX_MODELS || self.per_model.contains_key(name));
        self.per_model.entry(name.unwrap_or("other".into())).or_default().add(spending);
    }

    pub(crate) fn add(&mut self, more: &Self) {
        let mut total = self.total;
        total.add(&more.total);
        more.per_model.iter().for_each(|(model, spending)| self.count(model, spending));
        self.total = total;
        self.num_turns = self.num_turns.saturating_add(more.num_turns);
        self.estimated |= more.estimated;
    }

    /// Picks the usage to book. `claude`'s own figure stands, unless it is next to nothing, or the meter saw tokens
    /// that it leaves out: those of a reply that was cut off, or of calls that a tool made with the job's
    /// placeholder.
    pub(crate) fn settle(reported: Option<Self>, metered: Option<Self>) -> Option<Self> {
        let is_short = |reported: &Spending, metered: &Spending| {
            let factor = if metered.tokens() > reported.tokens() { 1.0 } else { IMPLAUSIBLE_FACTOR };
            metered.cost_usd > reported.cost_usd * factor
        };
        match (reported, metered) {
            (Some(reported), Some(metered)) if is_short(&reported.total, &metered.total) => {
                Some(Self { num_turns: reported.num_turns, ..metered })
            }
            (reported, metered) => reported.or(metered),
        }
    }
}
