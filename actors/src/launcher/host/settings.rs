//! Looks for a gateway in Claude Code's own settings. drover pins the API's address above those settings,
//! so a secret that is meant for such a gateway would go somewhere else.

use std::path::Path;

use drover_config::{Agent, Credential, Fleet, SecretKind, SettingSource};
use serde::Deserialize;

use crate::job::{ExitReason, Failure};
use crate::launcher::api::{BASE_URL, DEFAULT_API};
use crate::launcher::settings_files::settings_files;
use crate::support::files::text_of;

#[derive(Deserialize)]
struct Settings {
    env: Variables,
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Variables {
    anthropic_base_url: String,
    anthropic_api_key: Option<String>,
    anthropic_auth_token: Option<String>,
    anthropic_custom_headers: Option<String>,
}

pub(super) fn check(
    fleet: &Fleet,
    agent: &Agent,
    workspace: Option<&Path>,

    credential: &Credential,
) -> Result<(), Failure> {
    let (stated, own) = (fleet.environment.get(BASE_URL), credential.secret().map(|(kind, _)| kind));
    let leaks = |source: SettingSource, variables: &Variables| {
        let replacement = match own {
            Some(SecretKind::ApiKey) => &variables.anthropic_api_key,
            Some(SecretKind::BearerToken) => &variables.anthropic_auth_token,
            Some(SecretKind::SubscriptionToken) | None => &None,
        };
        let adds_secret =
            replacement.iter().chain(&variables.anthropic_custom_headers).any(|text| !text.is_empty());
        let key_may_be_the_gateways = stated.is_none() && own != Some(SecretKind::SubscriptionToken);
        match credential {
            Credential::Provider(_) => false,
            Credential::NoneFound => true,
            // A repository's settings must not be able to stop an agent that has a credential of its own.
            _ => source == SettingSource::User && (adds_secret || key_may_be_the_gateways),
        }
    };
    for (source, file) in settings_files(fleet, agent, workspace) {
        let Some(variables) = text_of(&file).and_then(|text| read(&text)) else { continue };
        let address = variables.anthropic_base_url.trim_end_matches('/');
        if !["", stated.unwrap_or(DEFAULT_API).trim_end_matches('/')].contains(&address)
            && leaks(source, &variables)
        {
            return Err(ExitReason::Auth.because(format!(
                "{} names another API than drover uses, so that one's credential would go to the wrong address; \
                 set {BASE_URL} to the same address in the environment or in .env, or leave `{source}` out of \
                 `setting_sources`",
                file.display()
            )));
        }
    }
    Ok(())
}

fn read(text: &str) -> Option<Variables> {
    serde_json::from_str::<Settings>(text.trim_start_matches('\u{feff}')).ok().map(|settings| settings.env)
}
