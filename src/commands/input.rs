//! A prompt or a message from the command line.

use std::io::Read;

use anyhow::{Context, Result};
use drover_actors::{JobRequest, Refusal, RefusalCode};

/// `argument` itself, or stdin if it is `-`.
pub(super) fn text_or_stdin(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(JobRequest::MAX_PROMPT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .context("cannot read stdin")?;
    if bytes.len() > JobRequest::MAX_PROMPT_BYTES {
        return Err(Refusal::prompt_too_long().into());
    }
    Ok(String::from_utf8(bytes)
        .map_err(|_| RefusalCode::InvalidPrompt.because("the text on stdin is not UTF-8"))?)
}
