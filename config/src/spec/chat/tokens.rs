//! The variables that hold the bots' tokens.

use serde_json::Value;

use crate::environment::{Environment, is_variable_name};
use crate::problem::{Diagnostic, diagnostic};
use crate::secrets::MIN_LENGTH;
use crate::spec::checkout;

pub(super) const SLACK_BOT_TOKEN: &str = "SLACK_BOT_TOKEN";
pub(super) const SLACK_APP_TOKEN: &str = "SLACK_APP_TOKEN";
pub(super) const DISCORD_BOT_TOKEN: &str = "DISCORD_BOT_TOKEN";

pub(super) fn variable(text: &str) -> Result<String, Diagnostic> {
    let help = "write only the variable's name, such as `SLACK_BOT_TOKEN`, without `${}`";
    checkout::variable(text).map_err(|_| diagnostic("this names no variable for a bot's token", help))
}

/// Every variable that `chat` may mean, by its name or by its value, however mistaken that is. A bot that is off may
/// have meant the usual ones.
pub(super) fn variables(chat: &Value, is_any_off: bool, environment: &Environment) -> Vec<String> {
    let usual = [SLACK_BOT_TOKEN, SLACK_APP_TOKEN, DISCORD_BOT_TOKEN].into_iter().filter(|_| is_any_off);
    let mut found = Vec::new();
    for text in values(chat).into_iter().chain(usual) {
        let name = text.trim_matches([' ', '$', '{', '}']);
        found.extend(is_variable_name(name).then(|| name.to_owned()));
        let token = environment.get(name).unwrap_or(text).trim();
        let all = environment.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let holders = all.filter(|(_, value)| token.len() >= MIN_LENGTH && value.trim() == token);
        found.extend(holders.map(|(name, _)| name.to_owned()));
    }
    found
}

/// The values of all `*_env` keys, and of those that may be one misspelt.
fn values(value: &Value) -> Vec<&str> {
    let entries = value.as_object().into_iter().flatten();
    entries
        .flat_map(|(key, value)| match value.as_str() {
            Some(text) if key.ends_with("_env") || key.contains("token") => vec![text],
            _ => values(value),
        })
        .collect()
}
