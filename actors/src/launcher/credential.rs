//! What can be wrong with a job's credential, and what to do about it.

use std::sync::Arc;

use drover_config::{Credential, Login, SecretKind, Secrets};
use jiff::Timestamp;

use super::context::LaunchContext;
use crate::job::{CredentialProblem, ExitReason, Failure, LOG_IN};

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

/// The secrets of a job's log, with the tokens of the login as it is now. Blocks.
pub(crate) fn all_secrets(context: &LaunchContext) -> Arc<Secrets> {
    let (secrets, login) = (&context.job.log.secrets, Login::read(&context.fleet.environment));
    login.and_then(|login| secrets.with(secrets_of(login)).ok()).map_or_else(|| secrets.clone(), Arc::new)
}
