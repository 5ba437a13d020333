//! Collects the secrets of a fleet, from its variables and from its agents' keys.

use std::collections::BTreeSet;
use std::path::Path;

use crate::environment::Environment;
use crate::problem::{Position, Report, diagnostic};
use crate::secrets::detect::{is_setting, is_word, looks_secret, without_scheme};
use crate::secrets::embedded::{embedded_secrets, tokens_in_path};
use crate::secrets::{MIN_LENGTH, Secrets};
use crate::spec::{Agent, Credential, Redact};

/// Sorts named values into secret and plain ones.
pub(super) struct Collector<'a> {
    rules: &'a Redact,
    secret: Vec<(String, String)>,
    /// Values that only look secret by their names.
    plain: Vec<(String, String)>,
    /// The names of secrets whose values are ordinary words.
    ordinary_words: BTreeSet<String>,
}

impl<'a> Collector<'a> {
    pub fn new(rules: &'a Redact) -> Self {
        Self { rules, secret: Vec::new(), plain: Vec::new(), ordinary_words: BTreeSet::new() }
    }

    /// Adds the fleet's variables. No rule exempts a credential, or a variable that is `private`.
    pub fn add_variables(&mut self, environment: &Environment, private: &BTreeSet<String>) {
        for (name, value) in environment.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()))
        {
            if private.contains(name)
                || looks_secret(name) && Credential::variables().any(|known| known == name)
            {
                self.secret.push((name.to_owned(), without_scheme(value).to_owned()));
            } else {
                self.add(name, name, value);
            }
        }
        self.secret.extend(environment.console_key().map(|key| ("the Console login".into(), key.into())));
    }

    pub fn add_agent(&mut self, agent: &Agent) {
        for (section, name, value) in agent.named_values() {
            let label = format!("{}: {section}.{name}", agent.name);
            self.add(&label, name, value);
            if name == "url" && !self.rules.never.iter().any(|exempt| exempt == name) {
                self.secret.extend(tokens_in_path(value).map(|token| (label.clone(), token.to_owned())));
            }
        }
    }

    /// Adds one value, and any secrets inside it. `label` is the name that it has in sealed text.
    fn add(&mut self, label: &str, name: &str, value: &str) {
        let is_in = |names: &[String]| names.iter().any(|listed| listed == name);
        let is_forced = is_in(&self.rules.always);
        let is_exempt = is_in(&self.rules.never);
        let labelled = |value: &str| (label.to_owned(), value.to_owned());
        let whole = without_scheme(value);
        if is_forced || looks_secret(name) && !is_exempt && !is_setting(name, whole) {
            self.secret.push(labelled(whole));
            // A plural name may hold a list.
            if name.ends_with(['S', 's']) && !whole.contains('"') {
                self.secret.extend(whole.split(',').map(labelled));
            }
            let is_ordinary = whole.len() <= 16 && whole.split(['.', '/']).all(is_word);
            if !is_forced && whole.len() >= MIN_LENGTH && is_ordinary {
                self.ordinary_words.insert(name.to_owned());
            }
        } else if looks_secret(name) {
            self.plain.push(labelled(whole));
        }
        let list = if is_exempt { &mut self.plain } else { &mut self.secret };
        list.extend(embedded_secrets(value).iter().map(|secret| labelled(secret)));
    }

    pub fn finish(self, file: &Path, report: &Report) -> Secrets {
        for name in self.ordinary_words {
            let message = format!("{name} holds an ordinary word, which is redacted wherever it turns up");
            let help =
                "list the name under `redact.never` if it is no secret, or under `redact.always` if it is";
            report.warn(Position::file(file, None), diagnostic(message, help));
        }
        Secrets::default().with_plain(self.plain).with(self.secret).unwrap_or_else(|error| {
            let message = format!("there are too many secrets to redact: {error}");
            report.error(Position::file(file, None), diagnostic(message, "split the fleet"));
            Secrets::default()
        })
    }
}
