//! List prices, as Claude Code 2.1.358 reckons them. They serve only for estimates.

use super::tokens::Spending;

/// Dollars for a million input tokens, and for a million read from the cache. The first name that is
/// part of a model's id decides.
const PRICES: [(&str, f64, f64); 23] = [
    ("fable-5-2", 8.0, 0.2),
    ("mythos-5-2", 8.0, 0.2),
    ("fable-5-1", 10.0, 0.25),
    ("mythos-5-1", 10.0, 0.25),
    ("fable", 10.0, 1.0),
    ("mythos", 10.0, 1.0),
    ("opus-5-5", 4.0, 0.2),
    ("opus-5-6", 4.0, 0.2),
    ("opus-5", 5.0, 0.5),
    ("opus-4-0", 15.0, 1.5),
    ("opus-4-1", 15.0, 1.5),
    ("opus-4-2025", 15.0, 1.5),
    ("opus-4", 5.0, 0.5),
    ("sonnet-5-5", 2.0, 0.1),
    ("sonnet-5-6", 2.0, 0.1),
    ("sonnet-5", 2.0, 0.2),
    ("sonnet-4", 3.0, 0.3),
    ("3-7-sonnet", 3.0, 0.3),
    ("3-5-sonnet", 3.0, 0.3),
    ("haiku-5", 0.1, 0.01),
    ("3-5-haiku", 0.8, 0.08),
    ("haiku", 1.0, 0.1),
    ("", 4.0, 0.2),
];

/// How many times dearer fast mode is, for the models that have it.
const FAST_MODE: [(&str, f64); 6] = [
    ("fable-5-2", 2.0),
    ("mythos-5-2", 2.0),
    ("opus-5", 2.0),
    ("opus-4-8", 2.0),
    ("opus-4-7", 6.0),
    ("opus-4-6", 6.0),
];

const US_ONLY: f64 = 1.1;
const WEB_SEARCH_USD: f64 = 0.01;

/// What bears on the price of one call, beside its model and its tokens.
#[derive(Clone, Copy, Default)]
pub(super) struct PriceFactors {
    /// The part of the tokens written to the cache that is at the dearer rate.
    pub kept_for_an_hour: u64,
    pub web_searches: u64,
    pub is_fast: bool,
    pub is_us_only: bool,
}

/// The cost of the tokens of any number of calls, on the usual terms.
pub(super) fn cost(model: &str, tokens: &Spending) -> f64 {
    let (input, cached) = rates(model);
    let as_input = tokens.input_tokens as f64
        + tokens.output_tokens as f64 * 5.0
        + tokens.cache_creation_input_tokens as f64 * 1.25;
    (as_input * input + tokens.cache_read_input_tokens as f64 * cached) / 1e6
}

pub(super) fn cost_of_call(model: &str, tokens: &Spending, price_factors: PriceFactors) -> f64 {
    let is_long = model.contains("haiku-5-5") && tokens.tokens() - tokens.output_tokens > 100_000;
    let fast = FAST_MODE.into_iter().find(|(name, _)| price_factors.is_fast && model.contains(name));
    let factors =
        [is_long.then_some(5.0), fast.map(|(_, factor)| factor), price_factors.is_us_only.then_some(US_ONLY)];
    let longer_caching = price_factors.kept_for_an_hour as f64 * 0.75 * rates(model).0 / 1e6;
    (cost(model, tokens) + longer_caching) * factors.into_iter().flatten().product::<f64>()
        + price_factors.web_searches as f64 * WEB_SEARCH_USD
}

fn rates(model: &str) -> (f64, f64) {
    let (_, input, cached) = PRICES.into_iter().find(|(name, ..)| model.contains(name)).unwrap_or_default();
    (input, cached)
}
