//! What can be wrong with a job's credential before any call is made.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::status::{ExitReason, Failure};

/// The advice for a login that no longer works.
pub(crate) const LOG_IN: &str = "run `claude` on the host to renew it, or put a token from `claude setup-token` in \
                                 CLAUDE_CODE_OAUTH_TOKEN";

/// Why a credential cannot work, as far as that shows without a call. It is stored with the job that fails for it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CredentialProblem {
    #[error(
        "`docker.env` names an API of its own, and its credential there is empty or does not suit `billing`; \
         set it, or remove that line to send the host's"
    )]
    NoneForOwnApi,
    #[error("the agent has `billing: api`, but ANTHROPIC_API_KEY is not set in the environment or in .env")]
    NoApiKey,
    #[error(
        "the agent has `billing: subscription`, but there is no Claude login on the host; log in with `claude`, \
         or put a token from `claude setup-token` in CLAUDE_CODE_OAUTH_TOKEN"
    )]
    NoLogin,
    #[error("the Claude login expired at {0:.0}; {LOG_IN}")]
    LoginExpired(Timestamp),
}

impl From<CredentialProblem> for Failure {
    fn from(problem: CredentialProblem) -> Self {
        ExitReason::Auth.because(problem.to_string())
    }
}
