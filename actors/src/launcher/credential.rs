//! Which credential a job gets, what is wrong with it, and what to do about it.

use drover_config::{Agent, Billing, Credential, Fleet, Login, SecretKind};
use jiff::Timestamp;

use crate::job::{ExitReason, Failure, Place};

const LOG_IN: &str = "run `claude` on the host to renew it, or put a token from `claude setup-token` in \
                      CLAUDE_CODE_OAUTH_TOKEN";

pub(crate) fn choose(fleet: &Fleet, agent: &Agent, place: Place, login: Option<&Login>) -> Credential {
    Credential::choose(agent, place == Place::Docker, &fleet.environment, login)
}

/// Finds what would fail anyway, before any call is made.
///
/// drover never refreshes a login. Only a `claude` on the host can, since it alone sees the refresh token.
pub(crate) fn check(
    credential: &Credential,
    agent: &Agent,
    place: Place,
    now: Timestamp,
) -> Result<(), Failure> {
    let why = match credential {
        Credential::NoneFound if place == Place::Docker && agent.docker.has_own_api() => {
            "`docker.env` names an API of its own, and its credential there is empty or does not suit `billing`; \
             set it, or remove that line to send the host's".into()
        }
        Credential::NoneFound if agent.billing == Billing::Api => {
            "the agent has `billing: api`, but ANTHROPIC_API_KEY is not set in the environment or in .env"
                .into()
        }
        Credential::NoneFound if agent.billing == Billing::Subscription && place == Place::Docker => {
            "the agent has `billing: subscription`, but there is no Claude login on the host; log in with `claude`, or put \
             a token from `claude setup-token` in CLAUDE_CODE_OAUTH_TOKEN".into()
        }
        Credential::Login(login) if place == Place::Docker || login.refresh_token.is_none() => {
            let Some(expiry) = login.expiry().filter(|expiry| *expiry <= now) else { return Ok(()) };
            format!("the Claude login expired at {expiry:.0}; {LOG_IN}")
        }
        _ => return Ok(()),
    };
    Err(ExitReason::Auth.because(why))
}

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

pub(crate) fn secrets_of(login: Login) -> impl Iterator<Item = (String, String)> {
    [login.access_token]
        .into_iter()
        .chain(login.refresh_token)
        .map(|token| ("the Claude login".to_owned(), token))
}
