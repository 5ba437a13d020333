//! Finds the secrets inside a value that is not itself one, such as a URL, a command or some JSON.

use super::detect::{is_setting, is_word, looks_secret, without_scheme};
use crate::environment::is_variable_name;

/// The limit on a value of several words, so that a long text is read in linear time.
const MAX_PHRASE_BYTES: usize = 256;

const QUOTES: [char; 2] = ['"', '\''];

pub(crate) fn embedded_secrets(text: &str) -> Vec<String> {
    let mut found = named_values(text);
    found.extend(logins(text).chain(flag_values(text)).map(String::from));
    found.retain(|secret| !is_reference(secret));
    found
}

/// The password in `user:password@host`, an address without its scheme.
pub(crate) fn bare_password(address: &str) -> Option<&str> {
    let (login, _) = address.split('/').next()?.rsplit_once('@')?;
    Some(login.split_once(':')?.1)
}

/// Whether a value only points at a secret, as `$TOKEN` in a command does.
fn is_reference(value: &str) -> bool {
    value.strip_prefix('$').is_some_and(|name| {
        let is_one_case = name == name.to_uppercase() || name == name.to_lowercase();
        name.starts_with(['{', '(']) || is_variable_name(name) && is_one_case
    })
}

fn is_secret(name: &str, value: &str) -> bool {
    let is_signature = ["sig", "signature"].iter().any(|word| name.eq_ignore_ascii_case(word));
    (looks_secret(name) || is_signature) && !is_setting(name, value)
}

/// The values in `name=value` and `name: value`, quoted or not, whose names look secret.
fn named_values(mut text: &str) -> Vec<String> {
    let mut found = Vec::new();
    while let Some(at) = text.find(['=', ':']) {
        let before = text[..at].trim_end_matches(['"', '\'', '\\']);
        let lead = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let name = &before[lead.len()..];
        let is_header = text[at..].starts_with(':');
        let rest = &text[at + 1..];
        // A host with its port, a URL's scheme, and a list of paths.
        let is_address = is_header && (lead.ends_with(['/', '@']) || rest.starts_with('/'));
        text = rest;
        if !is_address && is_secret(name, "?") {
            let values;
            (values, text) = leading_value(rest, is_header);
            found.extend(values.into_iter().filter(|value| is_secret(name, value)));
        }
    }
    found
}

/// The ways to read the value that `text` starts with, and what follows it.
fn leading_value<'a>(text: &'a str, is_header: bool) -> (Vec<String>, &'a str) {
    let text = text.trim_start_matches([' ', '\\']);
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    if text.starts_with('"')
        && let Some(Ok(value)) = strings.next()
        && !value.contains("\":")
    {
        return (vec![without_scheme(&value).into()], &text[strings.byte_offset()..]);
    }
    let is_quoted = text.starts_with(QUOTES);
    let text = without_scheme(&text[usize::from(is_quoted)..]);
    let up_to = |text: &'a str, ends: &[char]| {
        text.split(ends).next().unwrap_or_default().trim_end_matches([' ', '\\'])
    };
    let word = up_to(text, &['"', '\'', '\n', ' ', ';', ',', '&', '#']);
    let phrase = up_to(&text[..text.floor_char_boundary(MAX_PHRASE_BYTES)], &['"', '\'', '\n', ';']);
    let readings = match (is_quoted, is_header) {
        // With a space in it, it is a sentence.
        (false, true) if phrase.contains(' ') => Vec::new(),
        // In a connection string, only a semicolon ends it.
        (false, false) if !text[phrase.len()..].starts_with(';') => vec![word],
        _ => vec![word, phrase],
    };
    (readings.into_iter().map(Into::into).collect(), &text[word.len()..])
}

/// The values in `--token value` and `--user name:password`.
fn flag_values(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split_whitespace().map(|word| word.trim_matches(|c| QUOTES.contains(&c) || c == ';'));
    words.clone().zip(words.skip(1)).filter_map(|(flag, value)| match flag {
        "-u" | "--user" => Some(value.split_once(':')?.1),
        _ if !flag.starts_with("--") || flag.contains('=') || value.starts_with(['-', '/', '.', '~']) => None,
        _ => is_secret(flag, value).then_some(value),
    })
}

fn logins(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace().flat_map(|word| {
        let mut parts = word.split("://");
        let mut before = parts.next().unwrap_or_default();
        // As Go's MySQL driver takes it.
        let without_scheme = before.split_once("@tcp(").and_then(|(login, _)| Some(login.split_once(':')?.1));
        parts
            .flat_map(move |rest| login(std::mem::replace(&mut before, rest), rest))
            .chain([without_scheme])
            .flatten()
    })
}

/// The password of a URL, and its user if that is a token. `scheme` may have other text before it.
fn login<'a>(scheme: &str, rest: &'a str) -> [Option<&'a str>; 2] {
    let is_web = ["http", "https", "ws", "wss", "nats"].iter().any(|web| scheme.ends_with(web));
    let authority = rest.split('/').next().unwrap_or_default();
    // A password may hold a slash that nobody encoded, but a port is followed by a path.
    let has_slash_in_password =
        authority.split_once(':').is_some_and(|(_, after)| !is_web || after.parse::<u16>().is_err());
    let split = match authority.rsplit_once('@') {
        None if has_slash_in_password => rest.split_once('@'),
        split => split,
    };
    let Some((login, _)) = split else { return [None; 2] };
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let user_is_token = is_web
        && matches!(password, "" | "x-oauth-basic" | "x" | "X")
        && !user.split(['-', '_', '.']).all(is_word);
    [Some(password), user_is_token.then_some(user)]
}

/// The parts of a URL's path that look like tokens, as at the end of a Slack or Discord webhook's.
pub(crate) fn tokens_in_path(url: &str) -> impl Iterator<Item = &str> {
    let path = url.split(['?', '#']).next().unwrap_or_default().split('/').skip(3);
    path.filter(|part| part.len() >= 20 && !part.split(['-', '_', '.']).all(is_word))
}
