//! What can be wrong with a job's credential, and what to do about it.

use drover_config::{Credential, Login, SecretKind};
use jiff::Timestamp;

use crate::job::{ExitReason, Failure, Job};

const LOG_IN: &str = "run `claude` on the host to renew it, or put a token from `claude setup-token` in \
                      CLAUDE_CODE_OAUTH_TOKEN";

/// Why a credential cannot work, as far as that shows without a call.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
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

impl CredentialProblem {
    /// Whether `job` failed for this problem with `credential`: for `auth`, before `claude` began a session.
    pub fn has_failed(self, job: &Job, credential: &Credential) -> bool {
        let was_present = match self {
            Self::LoginExpired(expiry) => job.finished_at >= Some(expiry),
            Self::NoneForOwnApi | Self::NoApiKey | Self::NoLogin => true,
        };
        was_present
            && job.exit_reason == Some(ExitReason::Auth)
            && job.session_id.is_none()
            && job.credential == Some(credential.to_string())
    }
}

impl From<CredentialProblem> for Failure {
    fn from(problem: CredentialProblem) -> Self {
        ExitReason::Auth.because(problem.to_string())
    }
}

pub(crate) fn check_expiry(login: &Login, now: Timestamp) -> Result<(), CredentialProblem> {
    match login.expiry() {
        Some(expiry) if expiry <= now => Err(CredentialProblem::LoginExpired(expiry)),
        _ => Ok(()),
    }
}

/// The failure of a job whose credential the API has refused.
pub(crate) fn rejected(credential: &Credential, detail: &str) -> Failure {
    ExitReason::Auth.because(match credential {
        Credential::Secret(..) => {
            format!("the API rejected the credential in {credential} ({detail}); correct it in the environment or in .env")
        }
        Credential::Login(login) if login.kind() == SecretKind::ApiKey => {
            format!("the API rejected {credential} ({detail}); log in with `claude` again, and run `drover reload`")
        }
        Credential::Login(_) => format!("the API rejected the Claude login, which may have expired ({detail}); {LOG_IN}"),
        Credential::Provider(_) => format!("{credential} rejected the request ({detail}); check its credentials"),
        Credential::NoneFound => format!(
            "claude has no credential that works ({detail}); set ANTHROPIC_API_KEY, or CLAUDE_CODE_OAUTH_TOKEN for a \
             subscription, in the environment or in .env"
        ),
    })
}

/// A login's tokens, each with the name under which it is redacted.
pub(crate) fn secrets_of(login: Login) -> impl Iterator<Item = (String, String)> {
    [login.access_token]
        .into_iter()
        .chain(login.refresh_token)
        .map(|token| ("the Claude login".to_owned(), token))
}
