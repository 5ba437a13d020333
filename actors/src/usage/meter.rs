//! Counts a job's API calls while it runs, since `claude` states a cost only at a good end.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drover_config::Secrets;

use super::prices::{self, PriceFactors};
use super::reply::{ApiEvent, Reply, ReportedUsage, Update};
use super::tokens::Spending;
use super::totals::{MAX_NAME_CHARS, Usage};
use crate::actor::Reporter;
use crate::support::text::fingerprint;

/// How many calls are kept by id. A call is reported several times, but never long apart.
const CALLS_REMEMBERED: usize = 256;

/// A job's usage so far, as an estimate.
#[derive(Clone)]
pub(crate) struct Meter {
    counts: Arc<Mutex<Counts>>,
    /// Told once of any number of changes, until the meter is read.
    changed: Reporter<Self>,
}

#[derive(Default)]
struct Counts {
    earlier: Usage,
    recent: VecDeque<Call>,
    unread: bool,
    /// Whether the API has reported a usage limit at the broker, where a job cannot forge it.
    has_met_usage_limit: bool,
}

struct Call {
    id: CallId,
    model: String,
    tokens: Spending,
    price_factors: PriceFactors,
}

#[derive(Clone, Copy, PartialEq)]
struct CallId {
    /// The fingerprint of the reply's id.
    reply: u64,
    /// Which of its calls to an advisor this is.
    advice: Option<usize>,
}

/// Feeds a meter from one stream of replies.
pub(crate) struct MeterFeed {
    meter: Meter,
    secrets: Arc<Secrets>,
    /// The fingerprint of the id, and the model, of the reply that is streaming.
    current: (u64, String),
}

impl Meter {
    pub fn new(changed: Reporter<Self>) -> Self {
        Self { counts: Arc::default(), changed }
    }

    pub fn feed(&self, secrets: Arc<Secrets>) -> MeterFeed {
        MeterFeed { meter: self.clone(), secrets, current: Default::default() }
    }

    pub fn read(&self) -> Usage {
        let mut counts = self.counts();
        counts.unread = false;
        counts.usage()
    }

    /// As [`Self::read`], for someone who is not told of changes.
    pub fn peek(&self) -> Usage {
        self.counts().usage()
    }

    pub fn cost_usd(&self) -> f64 {
        self.peek().total.cost_usd
    }

    pub fn has_met_usage_limit(&self) -> bool {
        self.counts().has_met_usage_limit
    }

    pub fn note_usage_limit(&self) {
        self.counts().has_met_usage_limit = true;
    }

    fn record(&self, id: CallId, model: &str, reported: &ReportedUsage) {
        if reported.is_empty() {
            return;
        }
        let mut counts = self.counts();
        let call = counts.call(id, model);
        let before = call.tokens;
        reported.update(&mut call.tokens, &mut call.price_factors);
        call.tokens.cost_usd = prices::cost_of_call(&call.model, &call.tokens, call.price_factors);
        if call.tokens != before && !std::mem::replace(&mut counts.unread, true) {
            drop(counts);
            self.changed.report(self.clone());
        }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Counts {
    fn call(&mut self, id: CallId, model: &str) -> &mut Call {
        if let Some(known) = self.recent.iter().rposition(|call| call.id == id) {
            return &mut self.recent[known];
        }
        if self.recent.len() == CALLS_REMEMBERED
            && let Some(oldest) = self.recent.pop_front()
        {
            self.earlier.count(&oldest.model, &oldest.tokens);
        }
        self.earlier.num_turns += u64::from(id.advice.is_none());
        self.recent.push_back_mut(Call {
            id,
            model: model.into(),
            tokens: Spending::default(),
            price_factors: PriceFactors::default(),
        })
    }

    fn usage(&self) -> Usage {
        let mut usage = Usage { estimated: true, ..self.earlier.clone() };
        self.recent.iter().for_each(|call| usage.count(&call.model, &call.tokens));
        usage
    }
}

impl MeterFeed {
    pub fn see(&mut self, event: ApiEvent) {
        match event.into_update() {
            Some(Update::Begins(reply)) => self.current = self.count(reply),
            Some(Update::Grows(reported)) => self.record(&self.current, &reported),
            None => {}
        }
    }

    /// Counts a reply, and returns what it is known by.
    pub fn count(&self, Reply { id, model, usage }: Reply) -> (u64, String) {
        // `claude` repeats a reply that was cut off under this prefix.
        let known_by = (fingerprint(id.strip_prefix("msg_cut_").unwrap_or(&id)), self.name(&model));
        usage.inspect(|reported| self.record(&known_by, reported));
        known_by
    }

    fn record(&self, (reply, model): &(u64, String), reported: &ReportedUsage) {
        self.meter.record(CallId { reply: *reply, advice: None }, model, reported);
        for (index, (advisor, reported)) in reported.advice().enumerate() {
            self.meter.record(CallId { reply: *reply, advice: Some(index) }, &self.name(advisor), reported);
        }
    }

    fn name(&self, model: &str) -> String {
        format!("{:.MAX_NAME_CHARS$}", self.secrets.redact(model))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_counts_once_however_often_it_is_heard_of() {
        let meter = Meter::new(Reporter::new(drop));
        for id in 0..1000 {
            let usage = json!({"input_tokens": 1000, "output_tokens": 1});
            let message = json!({"id": id.to_string(), "model": "claude-haiku-4-5", "usage": usage});
            let events = [
                json!({"type": "message_start", "message": message}),
                json!({"type": "message_delta", "usage": {"output_tokens": 200, "input_tokens": null}}),
            ];
            for mut feed in [(); 2].map(|()| meter.feed(Arc::default())) {
                events.iter().for_each(|event| feed.see(serde_json::from_value(event.clone()).unwrap()));
                feed.count(serde_json::from_value(message.clone()).unwrap());
            }
        }
        let Usage { num_turns, total, .. } = meter.read();
        assert_eq!((num_turns, total.input_tokens, total.output_tokens), (1000, 1_000_000, 200_000));
        assert!((total.cost_usd - 2.0).abs() < 1e-9);
    }
}
