//! Decides how a job went. Only a result that says so, in every way, is a success.

use std::collections::BTreeMap;

use drover_config::{Credential, Secrets};
use jiff::Timestamp;

use super::message::{RateLimit, ResultMessage};
use super::output;
use crate::job::{Denial, ExitReason, Failure, Outcome, SessionHealth, UsageLimit};
use crate::launcher::{LaunchContext, credential};
use crate::policy::usage_limit;
use crate::usage::{Account, Meter, Spending, Usage};

/// The highest cost that is believed, so that no sum of stated costs overflows.
const MAX_COST_USD: f64 = 1e6;

/// What `claude` has said so far that bears on the verdict.
#[derive(Default)]
pub(super) struct Evidence {
    pub began: bool,
    pub result: Option<Box<ResultMessage>>,
    pub usage: Option<Usage>,
    /// What `claude` calls the API's error, if its last turn was one.
    pub api_error: Option<String>,
    pub gave_up_on_credential: bool,
    /// A hook has stopped a turn, before or after the model's part in it.
    pub hook_intervened: bool,
    /// Why its version is refused.
    pub too_old: Option<Failure>,
    /// The output of a slash command that failed, if that was its last turn.
    pub command_failure: Option<String>,
    /// The prompt's slash command, if `claude` does not list it. It may still be an alias.
    pub unlisted_command: Option<String>,
    /// The description of a background task that is under way.
    pub background_task: Option<String>,
    usage_limit: Option<LimitReached>,
    /// The calls that were denied in earlier turns.
    earlier_denials: Vec<Denial>,
}

/// A subscription's limit that was hit.
struct LimitReached {
    reset: Option<Timestamp>,
    /// Set if it is one model's.
    model: Option<&'static str>,
}

impl Evidence {
    pub fn add_limit(&mut self, limit: RateLimit) {
        let is_hit = limit.status == "rejected" && limit.is_using_overage != Some(true);
        let reset = limit.resets_at.and_then(|second| Timestamp::from_second(second).ok());
        let model = limit.rate_limit_type.as_deref().and_then(usage_limit::model_of);
        self.usage_limit = is_hit.then_some(LimitReached { reset, model });
    }

    pub fn add_result(&mut self, mut result: Box<ResultMessage>, fresh_session: bool, secrets: &Secrets) {
        match result.model_usage_since_last_result.take() {
            Some(models) => self.add_usage(&result, &models, secrets),
            // An older `claude` gives only the session's totals, which for a fresh one are the job's.
            None if fresh_session => {
                self.usage = None;
                self.add_usage(&result, &result.model_usage, secrets);
                if let Some((usage, cost)) = self.usage.as_mut().zip(result.total_cost_usd) {
                    usage.total.cost_usd = cost.clamp(0.0, MAX_COST_USD);
                }
            }
            None => {}
        }
        // A message that was still unread can start another turn, whose success does not undo a failure.
        if !self.has_failed() {
            self.result = Some(result);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.result.as_ref().is_some_and(|result| result.is_error)
    }

    /// Sets any result aside, as a message has started another turn.
    pub fn expect_result(&mut self) {
        self.earlier_denials
            .extend(self.result.take().into_iter().flat_map(|result| result.permission_denials));
    }

    fn add_usage(&mut self, result: &ResultMessage, models: &BTreeMap<String, Spending>, secrets: &Secrets) {
        let usage = self.usage.get_or_insert_default();
        usage.num_turns = usage.num_turns.saturating_add(result.num_turns);
        for (model, spending) in models {
            let cost_usd = spending.cost_usd.clamp(0.0, MAX_COST_USD);
            usage.count(&secrets.redact(model), &Spending { cost_usd, ..*spending });
        }
    }

    /// Whether `claude` gave up before it had a session, as it does when the one to resume is gone.
    pub fn refused_to_begin(&self) -> bool {
        !self.began && self.result.as_ref().is_some_and(|result| result.subtype == "error_during_execution")
    }

    /// Whether a hook kept the prompt from the model. An older `claude` does not say so in its result.
    pub fn was_stopped_by_hook(&self) -> bool {
        self.result.as_ref().is_some_and(|result| {
            matches!(result.prompt_ending["kind"].as_str(), Some("blocked_by_hook" | "stopped_by_hook"))
                || self.hook_intervened && result.num_turns == 0
        })
    }

    /// Warnings for a job that `claude` calls a success, though its work may be unfinished.
    pub fn warnings_on_success(&self) -> Vec<String> {
        // A slash command can end without the model.
        let reply =
            self.result.as_ref().filter(|result| result.num_turns > 0).and_then(|result| {
                match result.stop_reason.as_deref() {
                    _ if result.result.as_deref().unwrap_or_default().trim().is_empty() => {
                        Some("the model ended its turn with no answer".to_owned())
                    }
                    Some("end_turn" | "stop_sequence") => None,
                    Some("tool_use") if result.structured_output.is_some() => None,
                    other => Some(format!(
                        "the answer may be cut short: its stop reason is {}",
                        other.unwrap_or("missing")
                    )),
                }
            });
        let ran_command = self.result.as_ref().is_some_and(|result| !result.local_command.is_null());
        let command = self.unlisted_command.as_ref().filter(|_| !ran_command);
        let task = self.background_task.as_ref();
        let warnings = [
            command.map(|name| format!("the prompt begins with /{name}, and claude has no such command")),
            task.map(|task| format!("the background task {task} had not finished, and was stopped")),
            reply,
        ];
        warnings.into_iter().flatten().collect()
    }

    pub fn judge(
        &self,
        code: Option<i64>,
        stderr: &str,
        context: &LaunchContext,
        credential: &Credential,
    ) -> Outcome {
        let failure = match &self.result {
            _ if self.too_old.is_some() => self.too_old.clone(),
            Some(result) => self.failure(result, context, credential),
            None => Some(no_result(code, stderr)),
        };
        let given = self.result.as_ref().and_then(|result| result.structured_output.as_ref());
        let schema = context.agent.output_schema.as_ref().filter(|_| failure.is_none());
        let (output, failure) = match schema.map(|schema| output::check(schema, given)) {
            Some(Err(misfit)) => (None, Some(misfit)),
            checked => (checked.and_then(Result::ok), failure),
        };
        let denials = self.result.iter().flat_map(|result| &result.permission_denials);
        let reason = failure.as_ref().map(|failure| failure.reason);
        let usage_limit = match &self.usage_limit {
            Some(LimitReached { reset: Some(reset), model }) if reason == Some(ExitReason::UsageLimit) => {
                Some(UsageLimit {
                    account: Account::of(credential),
                    model: model.map(Into::into),
                    reset: *reset,
                })
            }
            _ => None,
        };
        let was_rejected = reason == Some(ExitReason::Auth)
            || reason.is_some() && self.gave_up_on_credential
            || reason == Some(ExitReason::Error) && self.account_was_refused();
        Outcome {
            summary: self
                .result
                .as_ref()
                .filter(|_| reason.is_none())
                .and_then(|result| result.result.clone()),
            denials: self.earlier_denials.iter().chain(denials).cloned().collect(),
            usage: self.usage.clone(),
            rejected: was_rejected.then(|| Account::of(credential)),
            output,
            failure,
            usage_limit,
            ..Outcome::default()
        }
    }

    /// What the job's end says about its session. `None` if the two have nothing to do with each other.
    pub fn health_of_session(&self, reason: ExitReason) -> Option<SessionHealth> {
        let Some(result) = &self.result else { return Some(SessionHealth::Suspect) };
        let is_too_large = matches!(
            result.terminal_reason.as_deref(),
            Some("prompt_too_long" | "blocking_limit" | "rapid_refill_breaker" | "image_error")
        );
        match (reason, result.api_error_status) {
            (ExitReason::Success, _) => Some(SessionHealth::Healthy),
            _ if reason != ExitReason::Error || self.account_was_refused() => None,
            _ if self.was_stopped_by_hook() || self.command_failure.is_some() => None,
            (_, Some(400 | 413 | 422)) => Some(SessionHealth::Rejected),
            _ if is_too_large => Some(SessionHealth::Rejected),
            // An outage of the API is no fault of the session's.
            (_, Some(_)) => None,
            (_, None) => (self.api_error.is_none() || result.stop_reason.as_deref() == Some("refusal"))
                .then_some(SessionHealth::Suspect),
        }
    }

    /// Whether the account has no credit, has reached its spending limit or is disabled. The API gives these the
    /// status and the type of any bad request, so only its words tell them apart.
    fn account_was_refused(&self) -> bool {
        let detail = self.result.as_ref().filter(|result| result.api_error_status == Some(400));
        let detail = detail.and_then(|result| result.result.as_deref()).unwrap_or_default().to_lowercase();
        self.api_error.as_deref() == Some("billing_error")
            || ["credit balance", "usage limits", "organization"].iter().any(|words| detail.contains(words))
    }

    fn failure(
        &self,
        result: &ResultMessage,
        context: &LaunchContext,
        credential: &Credential,
    ) -> Option<Failure> {
        let answer = result.result.as_deref().unwrap_or_default();
        if self.was_stopped_by_hook() {
            let why = format!("a Claude Code hook blocked the prompt, so nothing was done: {answer}");
            return Some(ExitReason::Error.because(why));
        }
        if let Some(complaint) = self.command_failure.as_deref().filter(|_| !result.is_error) {
            let answer = if answer.is_empty() { complaint } else { answer };
            return Some(ExitReason::Error.because(format!("the prompt's slash command failed: {answer}")));
        }
        let terminal_reason = result.terminal_reason.as_deref().unwrap_or("completed");
        if !result.is_error && result.subtype == "success" && terminal_reason == "completed" {
            let why = "the API paused the model's turn (pause_turn), and claude did not take it up; run the job again";
            return (result.stop_reason.as_deref() == Some("pause_turn"))
                .then(|| ExitReason::Error.because(why));
        }
        let detail =
            result.errors.iter().chain(&result.result).map(String::as_str).collect::<Vec<_>>().join("; ");
        if result.api_error_status == Some(401) || self.api_error.as_deref() == Some("authentication_failed")
        {
            return Some(credential::rejected(credential, &detail));
        }
        if let Some(allowance) = context.budget.allowance.filter(|_| result.subtype == "error_max_budget_usd")
        {
            return Some(ExitReason::Budget.because(allowance.to_string()));
        }
        let (reason, what, advice) =
            match (result.subtype.as_str(), result.api_error_status, &self.usage_limit) {
                ("error_max_turns", ..) => {
                    let limit = context
                        .agent
                        .claude
                        .max_turns
                        .map(|turns| format!(" of {turns}"))
                        .unwrap_or_default();
                    (
                        ExitReason::MaxTurns,
                        format!("the job reached its turn limit{limit}"),
                        "raise `max_turns`",
                    )
                }
                (_, None | Some(429), Some(LimitReached { reset, .. })) => {
                    let until = reset.map(|time| format!(" until {time}")).unwrap_or_default();
                    (
                        ExitReason::UsageLimit,
                        format!("the subscription is used up{until} ({detail})"),
                        "wait for its reset",
                    )
                }
                (_, Some(status), _) => {
                    let advice = if self.api_is_unavailable(result) {
                        "try again later"
                    } else {
                        "check the agent's `model` and the account"
                    };
                    (ExitReason::Error, format!("the API answered {status} ({detail})"), advice)
                }
                ("error_max_structured_output_retries", ..) => (
                    ExitReason::Error,
                    format!("the model gave no output that fits `output_schema` ({detail})"),
                    "describe the fields in the schema, or loosen it",
                ),
                (subtype, ..) => {
                    let detail =
                        if detail.is_empty() { format!("{terminal_reason}, {subtype}") } else { detail };
                    (ExitReason::Error, format!("claude stopped early ({detail})"), "the job's log has more")
                }
            };
        let is_transient = reason == ExitReason::Error && self.api_is_unavailable(result);
        Some(reason.because(format!("{what}; {advice}")).transient_if(is_transient))
    }

    /// Whether the API was overloaded, had a fault of its own or could not be reached.
    fn api_is_unavailable(&self, result: &ResultMessage) -> bool {
        match result.api_error_status {
            Some(status) => matches!(status, 408 | 429 | 500..),
            None => matches!(self.api_error.as_deref(), Some("server_error" | "overloaded" | "rate_limit")),
        }
    }
}

/// Drops the cost and the usage limit that a brokered job has only claimed.
///
/// They bear on other agents, and a job can write what it likes on `claude`'s output.
pub(super) fn drop_what_the_broker_did_not_see(outcome: &mut Outcome, meter: &Meter) {
    // The estimate can be low for a model whose price drover does not know.
    outcome.usage.take_if(|usage| usage.total.cost_usd > meter.cost_usd() * 10.0);
    outcome.usage_limit.take_if(|_| !meter.has_met_usage_limit());
}

fn no_result(code: Option<i64>, stderr: &str) -> Failure {
    let how = match code {
        Some(code @ 129..=192) => format!("was ended by signal {}", code - 128),
        Some(code) => format!("exited with code {code}"),
        None => "was lost".to_owned(),
    };
    let separator = if stderr.is_empty() { "" } else { ": " };
    ExitReason::Error.because(format!("claude {how} before it gave a result{separator}{stderr}"))
}

#[cfg(test)]
mod tests;
