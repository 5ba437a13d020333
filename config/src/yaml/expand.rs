//! Expands `${NAME}` and `${NAME:-fallback}` in a file's values, as herdctl does. `$${` is a literal `${`.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::environment::{Environment, is_variable_name};
use crate::problem::{Diagnostic, Report, diagnostic};
use crate::tree::{Node, Value};

/// Keys whose values a shell runs, and so reads the forms that are left as they are.
const SHELL_KEYS: [&str; 4] = ["command", "gate", "setup", "verify"];

/// A value as the pieces that it expands to, so that its size is known before it is built.
#[derive(Default)]
struct Expansion<'a> {
    pieces: Vec<&'a str>,
    named: Vec<&'a str>,
    unset: Vec<&'a str>,
    /// A warning for the first place where the shell and Compose would give another result.
    warning: Option<Diagnostic>,
}

/// Expands the variables in `node` and below it. `key` is the one that `node` stands under.
pub(super) fn expand(node: &mut Node, key: &str, environment: &Environment, report: &Report) {
    match &mut node.value {
        Value::Text(text) if text.contains("${") => {
            let text = text.clone();
            let Expansion { pieces, unset, warning, .. } = Expansion::of(&text, environment);
            for name in &unset {
                let help = format!(
                    "set it in the environment or in .env beside the root fleet file, give a fallback (`${{{name}:-value}}`), \
                     or write `$${{{name}}}` to keep the text as it is"
                );
                report.error(&node.origin, diagnostic(format!("the variable {name} is not set"), help));
            }
            if let Some(warning) = warning
                && !SHELL_KEYS.contains(&key)
            {
                report.warn(&node.origin, warning);
            }
            let size = pieces.iter().map(|piece| piece.len()).sum();
            let is_valid = unset.is_empty() && report.has_room_for(&node.origin, size);
            node.value = if is_valid { Value::Text(pieces.concat().into()) } else { Value::Invalid };
        }
        Value::List(items) => {
            Rc::make_mut(items).iter_mut().for_each(|item| expand(item, key, environment, report))
        }
        Value::Map(entries) => {
            Rc::make_mut(entries)
                .iter_mut()
                .for_each(|(key, entry)| expand(&mut entry.node, key, environment, report));
        }
        _ => {}
    }
}

/// The variables that `node` and those below it name.
pub(crate) fn variables(node: &Node) -> BTreeSet<String> {
    match &node.value {
        Value::Text(text) => {
            Expansion::of(text, &Environment::default()).named.into_iter().map(Into::into).collect()
        }
        Value::List(items) => items.iter().flat_map(variables).collect(),
        Value::Map(entries) => entries.values().flat_map(|entry| variables(&entry.node)).collect(),
        _ => BTreeSet::new(),
    }
}

impl<'a> Expansion<'a> {
    fn of(text: &'a str, environment: &'a Environment) -> Self {
        // Nothing after the last brace can be a placeholder, and looking there would take quadratic time.
        let closed = text.rfind('}').map_or(0, |at| text.len() - at);
        let mut expansion = Self::default();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            let escaped = before.strip_suffix('$');
            expansion.pieces.push(escaped.unwrap_or(before));
            let may_expand = escaped.is_none() && (1..=after.len()).contains(&closed);
            if may_expand && let Some(following) = expansion.substitute(after, environment) {
                rest = following;
            } else {
                expansion.pieces.push("${");
                rest = after;
            }
        }
        expansion.pieces.push(rest);
        expansion
    }

    /// Adds the value of the placeholder whose name `text` starts with, and returns what follows it.
    fn substitute(&mut self, text: &'a str, environment: &'a Environment) -> Option<&'a str> {
        let (name, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
        if !is_variable_name(name) {
            return None;
        }
        if ["-", "?", "+", ":?", ":+"].iter().any(|operator| rest.starts_with(operator)) {
            let help = "only `${NAME}` and `${NAME:-fallback}` are; write `$${` if the text is meant to stay";
            self.warning.get_or_insert_with(|| {
                diagnostic(format!("this form of `${{{name}…}}` is not expanded"), help)
            });
            return None;
        }
        let (fallback, following) = match rest.strip_prefix(":-") {
            Some(rest) => rest.split_once('}').map(|(fallback, following)| (Some(fallback), following))?,
            None => (None, rest.strip_prefix('}')?),
        };
        let value = environment.raw(name);
        self.named.push(name);
        if fallback.is_some_and(|fallback| fallback.contains("${")) {
            let message = format!("the fallback for {name} ends at its first `}}`, and is not expanded");
            self.warning.get_or_insert(diagnostic(message, "write a plain fallback"));
        } else if value == Some("") && fallback.is_some_and(|fallback| !fallback.is_empty()) {
            let message = format!("{name} is set but empty, so its fallback is not used");
            self.warning.get_or_insert(diagnostic(message, "unset it to get the fallback"));
        }
        match value.or(fallback) {
            Some(value) => self.pieces.push(value),
            None => self.unset.push(name),
        }
        Some(following)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expansion() {
        let environment = Environment::from_iter([("A", "1"), ("EMPTY", ""), ("NESTED", "${A}")]);
        for (text, expected) in [
            ("x${A}y${A}", "x1y1"),
            ("${B:-fall}back}", "fallback}"),
            ("${EMPTY:-unused}", ""),
            ("${NESTED}", "${A}"),
            ("$${A} $A ${1} ${A%x} ${} ${A", "${A} $A ${1} ${A%x} ${} ${A"),
        ] {
            let Expansion { pieces, unset, .. } = Expansion::of(text, &environment);
            assert_eq!((pieces.concat().as_str(), unset), (expected, vec![]));
        }
        assert_eq!(Expansion::of("${B}${C}", &environment).unset, ["B", "C"]);
    }
}
