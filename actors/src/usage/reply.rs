//! The parts of the Messages API's replies that state usage. The rest is passed over unparsed, whatever it holds.

use serde::Deserialize;

use super::prices::PriceFactors;
use super::tokens::Spending;

/// An event of a streamed reply, or a whole reply.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ApiEvent {
    #[serde(rename = "type")]
    kind: String,
    message: Option<Reply>,
    id: String,
    model: String,
    usage: Option<ReportedUsage>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Reply {
    pub(super) id: String,
    pub(super) model: String,
    pub(super) usage: Option<ReportedUsage>,
}

pub(super) enum Update {
    Begins(Reply),
    Grows(ReportedUsage),
}

/// A call's usage so far. Any field may be null.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ReportedUsage {
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    cache_creation: Option<CacheCreation>,
    server_tool_use: Option<ServerToolUse>,
    speed: Option<String>,
    inference_geo: Option<String>,
    iterations: Option<Vec<ReportedUsage>>,
    /// These two are set for an iteration.
    #[serde(rename = "type")]
    kind: Option<String>,
    model: Option<String>,
}

#[derive(Deserialize)]
struct CacheCreation {
    ephemeral_1h_input_tokens: Option<u32>,
}

#[derive(Deserialize)]
struct ServerToolUse {
    web_search_requests: Option<u32>,
}

impl ApiEvent {
    pub(super) fn into_update(self) -> Option<Update> {
        let Self { kind, message, id, model, usage } = self;
        match kind.as_str() {
            "message_start" => message.map(Update::Begins),
            "message_delta" => usage.map(Update::Grows),
            "message" => Some(Update::Begins(Reply { id, model, usage })),
            _ => None,
        }
    }
}

impl ReportedUsage {
    pub fn is_empty(&self) -> bool {
        let counts = [self.input_tokens, self.output_tokens, self.cache_read_input_tokens];
        counts.into_iter().flatten().all(|count| count == 0)
    }

    /// Raises the counts to these. A call's figures only grow, so the highest of each is the latest.
    pub fn update(&self, tokens: &mut Spending, price_factors: &mut PriceFactors) {
        let for_an_hour = self.cache_creation.as_ref().and_then(|cache| cache.ephemeral_1h_input_tokens);
        for (count, reported) in [
            (&mut tokens.input_tokens, self.input_tokens),
            (&mut tokens.output_tokens, self.output_tokens),
            (&mut tokens.cache_read_input_tokens, self.cache_read_input_tokens),
            (&mut tokens.cache_creation_input_tokens, self.cache_creation_input_tokens),
            (&mut price_factors.kept_for_an_hour, for_an_hour),
            (
                &mut price_factors.web_searches,
                self.server_tool_use.as_ref().and_then(|used| used.web_search_requests),
            ),
        ] {
            *count = u64::from(reported.unwrap_or(0)).max(*count);
        }
        price_factors.is_fast |= self.speed.as_deref() == Some("fast");
        price_factors.is_us_only |= self.inference_geo.as_deref() == Some("us");
    }

    /// The calls that the API made to an advisor, with its model. They are not among the call's own tokens.
    pub fn advice(&self) -> impl Iterator<Item = (&str, &Self)> {
        let advice =
            self.iterations.iter().flatten().filter(|one| one.kind.as_deref() == Some("advisor_message"));
        advice.map(|one| (one.model.as_deref().unwrap_or_default(), one))
    }
}
