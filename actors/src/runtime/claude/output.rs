//! Checks a job's structured output. `claude` does so too, but the job can write what it likes in `claude`'s place.

use drover_config::OutputSchema;
use serde_json::Value;

use crate::job::{ExitReason, Failure};
use crate::support::json;

const MAX_BYTES: usize = 1 << 20;
const MAX_VALUES: usize = 25_000;

pub(super) fn check(schema: &OutputSchema, output: Option<&Value>) -> Result<Value, Failure> {
    let refuse = |why: &str| Err(ExitReason::Error.because(why));
    let Some(output) = output else {
        return refuse(
            "the job gave no output that fits `output_schema`; its log has what the model answered",
        );
    };
    let text = output.to_string();
    if text.len() > MAX_BYTES || json::count_values(text.as_bytes()) > MAX_VALUES {
        return refuse(
            "the output is over the limit of 1 MiB or 25,000 values; have the job put the bulk in a file",
        );
    }
    match schema.check(output) {
        Ok(()) => Ok(output.clone()),
        Err(why) => refuse(&format!("the output does not fit `output_schema`: {why}")),
    }
}
