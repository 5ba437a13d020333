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

/// What `chat` gives for its tokens, however mistaken that is. No job may have any of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Tokens {
    pub variables: Vec<String>,
    /// Tokens that stand in the place of a variable's name, as `${NAME}` leaves them.
    literals: Vec<String>,
}

impl Tokens {
    /// A bot that is off may have meant the usual variables.
    pub fn find(chat: &Value, has_bot_that_is_off: bool) -> Self {
        let usual =
            [SLACK_BOT_TOKEN, SLACK_APP_TOKEN, DISCORD_BOT_TOKEN].into_iter().filter(|_| has_bot_that_is_off);
        let texts = token_texts(chat)
            .into_iter()
            .chain(usual)
            .map(|text| text.trim_matches([' ', '$', '{', '}']).to_owned());
        let (variables, mut literals): (_, Vec<_>) = texts.partition(|text| is_variable_name(text));
        literals.retain(|text| text.len() >= MIN_LENGTH);
        Self { variables, literals }
    }

    pub fn values<'a>(&'a self, environment: &'a Environment) -> impl Iterator<Item = &'a str> {
        let named = self.variables.iter().filter_map(|name| environment.get(name));
        named.chain(self.literals.iter().map(String::as_str))
    }
}

/// The values of all `*_env` keys, and of those that may be one misspelt.
fn token_texts(value: &Value) -> Vec<&str> {
    let entries = value.as_object().into_iter().flatten();
    entries
        .flat_map(|(key, value)| match value.as_str() {
            Some(text) if key.ends_with("_env") || key.contains("token") => vec![text],
            _ => token_texts(value),
        })
        .collect()
}
