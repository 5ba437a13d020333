//! Tool calls that wait for a person.

use std::collections::HashMap;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::pump::Pump;
use crate::job::{
    Answer, Approval, ApprovalDecision, ApprovalRecord, Event, Failure, Progress, SignedAnswer,
};
use crate::launcher::JobEvent;
use crate::support::clock::now;
use crate::support::json;

/// The memory that a job's unanswered calls may take. Each counts as [`LEAST_WEIGHT`] or more, so 64 can wait.
const MAX_WEIGHT: usize = 4 << 20;
const LEAST_WEIGHT: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Approvals {
    waiting: FuturesUnordered<BoxFuture<'static, Decided>>,
    /// By the id of `claude`'s request. Dropping one withdraws it.
    open: HashMap<String, DropGuard>,
    /// The weight of the calls that wait, or were withdrawn. Those took no time, and have set off hooks all the
    /// same.
    weight: usize,
}

pub(super) struct Decided {
    request_id: String,
    weight: usize,
    id: String,
    tool: String,
    input: Value,
    end: End,
}

enum End {
    Answered(SignedAnswer),
    Expired,
    Withdrawn,
}

impl Approvals {
    /// Holds a call until a person answers. Returns a denial for `claude` if too many wait.
    pub fn ask(
        &mut self,
        pump: &Pump,
        request_id: String,
        request: &Value,
    ) -> Result<Option<Value>, Failure> {
        let weight = json::weight(&[&request["tool_name"], &request["input"]]).max(LEAST_WEIGHT);
        if self.weight + weight > MAX_WEIGHT {
            let why = "a tool call was denied unasked, as at most 64 calls and 4 MiB can wait for approval";
            pump.record(Vec::from_iter(pump.warning(why)))?;
            return Ok(Some(response(&request_id, json!({"behavior": "deny", "message": why}))));
        }
        self.weight += weight;
        let (context, input) = (&pump.context, request["input"].clone());
        let (id, timeout) =
            (format!("{:.8}", uuid::Uuid::new_v4().to_string()), context.agent.approval_timeout);
        let mut approval = Approval {
            id: id.clone(),
            job_id: context.job.id().clone(),
            agent: context.agent.name.clone(),
            tool: format!(
                "{:.200}",
                pump.log.secrets.redact(request["tool_name"].as_str().unwrap_or_default())
            ),
            input: input.clone(),
            requested_at: now(),
            expires_at: now() + timeout.0,
        };
        pump.log.secrets.redact_json(&mut approval.input);
        let tool = approval.tool.clone();
        let text = format!("{tool} waits for `drover approve {id}` or `drover deny {id}`");
        let ((reply, answer), withdrawn) = (oneshot::channel(), CancellationToken::new());
        context.job.send(JobEvent::ApprovalRequested(Box::new(approval), reply));
        pump.set_waiting(true);
        self.open.insert(request_id.clone(), withdrawn.clone().drop_guard());
        let wait = async move {
            let end = match withdrawn.run_until_cancelled(tokio::time::timeout(timeout.0, answer)).await {
                Some(Ok(Ok(answer))) => End::Answered(answer),
                Some(_) => End::Expired,
                None => End::Withdrawn,
            };
            Decided { request_id, weight, id, tool, input, end }
        };
        self.waiting.push(wait.boxed());
        pump.record(vec![Event::system("approval", text)]).map(|()| None)
    }

    pub fn withdraw(&mut self, request_id: &str) {
        self.open.remove(request_id);
    }

    /// The next call that is answered or withdrawn. `None` at once if nothing waits.
    pub async fn next(&mut self) -> Option<Decided> {
        self.waiting.next().await
    }

    /// Logs the decision, and returns the response for `claude` unless it no longer wants one.
    pub fn conclude(&mut self, pump: &Pump, decided: Decided) -> Result<Option<Value>, Failure> {
        let Decided { request_id, weight, id, tool, input, end } = decided;
        let (decision, answer, by) = match end {
            End::Answered(SignedAnswer { answer: answer @ Answer::Approve, by }) => {
                (ApprovalDecision::Approved, Some(answer), by)
            }
            End::Answered(SignedAnswer { answer, by }) => (ApprovalDecision::Denied, Some(answer), by),
            End::Expired => {
                let why = format!("nobody answered within {}", pump.context.agent.approval_timeout);
                (ApprovalDecision::Expired, Some(Answer::Deny(Some(why))), None)
            }
            End::Withdrawn => (ApprovalDecision::Withdrawn, None, None),
        };
        let signature = by.as_ref().map(|by| format!(" (by {by})")).unwrap_or_default();
        let record = ApprovalRecord { id: id.clone(), tool, decision, by, decided_at: now() };
        pump.context.job.record(Progress::Approval(record));
        self.withdraw(&request_id);
        self.weight -= if answer.is_some() { weight } else { 0 };
        pump.context.job.send(JobEvent::ApprovalClosed(id.clone()));
        let (text, decision) = match answer {
            None => ("was withdrawn".to_owned(), None),
            Some(Answer::Approve) => {
                ("was approved".to_owned(), Some(json!({"behavior": "allow", "updatedInput": input})))
            }
            Some(Answer::Deny(why)) => {
                let text = format!("was denied: {}", why.as_deref().unwrap_or("a person said no"));
                let message = format!("This call {text}");
                (text, Some(json!({"behavior": "deny", "message": message})))
            }
        };
        pump.record(vec![Event::system("approval", format!("{id} {text}{signature}"))])?;
        pump.set_waiting(!self.waiting.is_empty());
        Ok(decision.map(|decision| response(&request_id, decision)))
    }
}

fn response(request_id: &str, decision: Value) -> Value {
    json!({"subtype": "success", "request_id": request_id, "response": decision})
}
