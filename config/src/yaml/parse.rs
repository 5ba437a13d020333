//! From a file's text to a tree with its variables expanded.

use std::path::Path;
use std::rc::Rc;

use serde::de::DeserializeSeed;

use super::expand::expand;
use crate::environment::Environment;
use crate::problem::{Position, Report, diagnostic};
use crate::tree::{Builder, Node, Origin, Source, Value};

/// The limit on nested brackets. libyaml takes quadratic time over them, long before serde_yaml's own depth
/// check.
const MAX_OPEN_BRACKETS: usize = 1000;

/// The file's top-level map, or `None` once the reason is reported.
pub(crate) fn parse(path: &Path, text: String, environment: &Environment, report: &Report) -> Option<Node> {
    let mut root = as_written(path, text, report)?;
    expand(&mut root, "", environment, report);
    Some(root)
}

/// The same, with its variables not expanded.
pub(crate) fn as_written(path: &Path, text: String, report: &Report) -> Option<Node> {
    let source = Rc::new(Source { path: path.to_owned(), text });
    let mut root = document(&source, report)?;
    if root.is_null() {
        root.value = Value::Map(Rc::default());
    }
    let Some(entries) = root.entries_mut() else {
        report.error(&root.origin, diagnostic("the file is not a map of keys", "write `key: value` lines"));
        return None;
    };
    // As in Compose files, `x-` keys only hold anchors.
    entries.retain(|key, _| !key.starts_with("x-"));
    Some(root)
}

fn document(source: &Rc<Source>, report: &Report) -> Option<Node> {
    let at_line = |line: Option<usize>| Position::File {
        file: source.path.clone(),
        line,
        text: line.and_then(|line| source.line(line)),
    };
    if let Some(line) = line_nested_too_deeply(&source.text) {
        let message = format!("brackets are nested past the limit of {MAX_OPEN_BRACKETS}");
        report.error(at_line(Some(line)), diagnostic(message, "close them"));
        return None;
    }
    let mut first = None;
    for document in serde_yaml::Deserializer::from_str(&source.text) {
        let mut builder = Builder::new(source);
        let node = match (&mut builder).deserialize(document) {
            Ok(node) => node,
            Err(error) => {
                let line = error.location().map(|location| location.line());
                let help = syntax_help(&line.and_then(|line| source.line(line)).unwrap_or_default());
                report.error(at_line(line), diagnostic(format!("cannot read the YAML: {error}"), help));
                return None;
            }
        };
        if first.is_some() && !node.is_null() {
            let help = "remove the `---` between them; each agent has a file of its own";
            report.error(at_line(None), diagnostic("the file holds more than one YAML document", help));
            return None;
        }
        for (origin, key) in &builder.duplicates {
            report.error(origin, diagnostic(format!("duplicate key `{key}`"), "keep one of the two"));
        }
        first.get_or_insert(node);
    }
    first.or_else(|| Some(Node { origin: Origin { source: source.clone(), ordinal: 0 }, value: Value::Null }))
}

fn line_nested_too_deeply(text: &str) -> Option<usize> {
    let mut open = 0usize;
    let position = text.lines().position(|line| {
        line.bytes().any(|byte| {
            match byte {
                b'[' | b'{' => open += 1,
                b']' | b'}' => open = open.saturating_sub(1),
                _ => {}
            }
            open > MAX_OPEN_BRACKETS
        })
    });
    position.map(|index| index + 1)
}

fn syntax_help(line: &str) -> &'static str {
    if line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if line.contains('*') && !line.contains("cron") {
        "check the aliases; quote text that starts with `*`"
    } else {
        "check the indentation, and quote any value that holds `: `, ` #` or `${`, or starts with `*`, `@` or `!`"
    }
}
