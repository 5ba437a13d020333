//! `.env` files in the dialect of Node's dotenv. The Rust crates for this expand `$NAME`, which would
//! corrupt a password that holds a dollar sign.

use crate::environment::is_variable_name;

const QUOTES: [char; 3] = ['"', '\'', '`'];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Dotenv {
    /// Names and values, each with its line.
    pub variables: Vec<(String, String, usize)>,
    /// Lines that are unlikely to mean what their author thought.
    pub warnings: Vec<(usize, &'static str)>,
}

pub(crate) fn parse(text: &str) -> Dotenv {
    let mut parsed = Dotenv::default();
    let mut rest = text;
    let mut number = 1;
    while !rest.is_empty() {
        let line = rest.lines().next().unwrap_or_default().trim();
        let mut after = next_line(rest);
        if let Some((name, from_value)) = assignment(rest) {
            let bare = || from_value.split(['\n', '#']).next().unwrap_or_default().trim_end();
            let written = quoted(from_value).unwrap_or_else(bare);
            if written
                .chars()
                .next()
                .is_some_and(|first| QUOTES.contains(&first) && !written[1..].contains(first))
            {
                parsed
                    .warnings
                    .push((number, "this line's quote is not closed, and so is part of the value"));
            }
            parsed.variables.push((name.to_owned(), unquote(written), number));
            after = next_line(&from_value[written.len()..]);
        } else if !line.is_empty() && !line.starts_with('#') {
            parsed.warnings.push((number, "this line sets no variable"));
        }
        number += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    parsed
}

fn next_line(text: &str) -> &str {
    text.split_once('\n').map_or("", |(_, rest)| rest)
}

/// The name that the first line of `text` assigns to, and the text from its value on.
fn assignment(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_at(text.lines().next()?.find(['=', ':'])?);
    let rest = rest.strip_prefix('=').or(rest[1..].strip_prefix([' ', '\t']))?;
    let name = name.trim();
    let name =
        name.strip_prefix("export").and_then(|name| name.strip_prefix([' ', '\t'])).unwrap_or(name).trim();
    is_variable_name(&name.replace(['.', '-'], "_")).then(|| (name, rest.trim_start_matches([' ', '\t'])))
}

/// The quoted value that `text` starts with, if at most a comment follows it. It may span lines, and hold
/// its own quote only after a backslash.
fn quoted(text: &str) -> Option<&str> {
    let quote = text.chars().next().filter(|first| QUOTES.contains(first))?;
    let mut value = None;
    for (at, _) in text.match_indices(quote).skip(1) {
        let trailing = text[at + 1..].trim_start_matches([' ', '\t']);
        if trailing.is_empty() || trailing.starts_with(['\n', '#']) {
            value = Some(&text[..=at]);
        }
        if !text[..at].ends_with('\\') {
            break;
        }
    }
    value
}

fn unquote(written: &str) -> String {
    let inside = QUOTES.into_iter().find_map(|quote| written.strip_prefix(quote)?.strip_suffix(quote));
    let value = inside.unwrap_or(written);
    if written.starts_with('"') { value.replace("\\n", "\n").replace("\\r", "\r") } else { value.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn values_are_literal() {
        let text = "# note\nA=pa$$word # why\nexport B = two words\nC=\"x#y\\nz\"\nD='one\ntwo'\n\nE=\n";
        let parsed = parse(text);
        let variables: Vec<_> = parsed.variables.iter().map(|(n, v, _)| (n.as_str(), v.as_str())).collect();
        assert_eq!(
            variables,
            [("A", "pa$$word"), ("B", "two words"), ("C", "x#y\nz"), ("D", "one\ntwo"), ("E", "")]
        );
        assert!(parsed.warnings.is_empty());
    }

    #[test]
    fn bad_lines_are_numbered() {
        let warnings = parse("A='1\n2'\nnonsense\nB=\"open\nC=3").warnings;
        assert_eq!(warnings.iter().map(|(line, _)| *line).collect::<Vec<_>>(), [3, 4]);
    }
}
