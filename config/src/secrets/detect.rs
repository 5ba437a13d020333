//! Decides which values are secret, by their names and their shapes.

use serde_json::Value;

use super::MASK;

/// Words that are the value of a switch, whatever its name.
const SWITCH_WORDS: [&str; 6] = ["enabled", "disabled", "required", "optional", "default", "always"];

/// Last words of a name that say which kind of secret is used, or how.
const SETTING_WORDS: [&str; 12] = [
    "MODE",
    "NAME",
    "TYPE",
    "METHOD",
    "SCHEME",
    "PROVIDER",
    "BACKEND",
    "ALGORITHM",
    "PREFIX",
    "REGION",
    "DOMAIN",
    "HOST",
];

/// Whether a variable, header or key of this name is likely to hold a secret.
pub(crate) fn looks_secret(name: &str) -> bool {
    const PARTS: [&str; 7] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY"];
    const WORDS: [&str; 8] = ["KEY", "PASS", "PAT", "AUTH", "AUTHORIZATION", "COOKIE", "WEBHOOK", "DSN"];
    const POINTERS: [&str; 7] = ["FILE", "PATH", "DIR", "SOCK", "ENV", "ID", "TOKENS"];
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name.split(['_', '-', '.']).collect();
    !words.last().is_some_and(|last| POINTERS.contains(last))
        && (PARTS.iter().any(|part| name.contains(part)) || words.iter().any(|word| WORDS.contains(word)))
}

/// Whether a value whose name looks secret is a plain setting, as in `AUTH_MODE=oauth`.
pub(crate) fn is_setting(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase().replace('-', "_");
    let names_a_setting = name.ends_with("PROJECT_KEY")
        || name.rsplit('_').next().is_some_and(|last| SETTING_WORDS.contains(&last));
    SWITCH_WORDS.contains(&value.to_ascii_lowercase().as_str())
        || names_a_setting && value.split(['-', '_', '.']).all(is_word)
}

/// Whether a value could turn up in ordinary text.
pub(crate) fn is_word(value: &str) -> bool {
    let is_all = |case: fn(&u8) -> bool| value.bytes().skip(1).all(|byte| case(&byte));
    value.len() <= 16
        && value.starts_with(|first: char| first.is_ascii_alphabetic())
        && (is_all(u8::is_ascii_lowercase) || is_all(u8::is_ascii_uppercase))
}

/// The token of an `Authorization` header, or any other value as it is.
pub(crate) fn without_scheme(value: &str) -> &str {
    const SCHEMES: [&str; 4] = ["bearer", "basic", "token", "bot"];
    let parts = value.split_once(' ').filter(|(scheme, _)| SCHEMES.contains(&scheme.to_lowercase().as_str()));
    parts.map_or(value, |(_, token)| token)
}

/// The secrets inside a value: the logins of URLs, and the values of secret-looking parameters and headers.
pub(crate) fn secrets_inside(value: &str) -> impl Iterator<Item = &str> {
    let is_quote = |c: char| c == '"' || c == '\'';
    let logins = value.split(char::is_whitespace).flat_map(|word| {
        let mut parts = word.split("://");
        let mut before = parts.next().unwrap_or_default();
        parts.flat_map(move |rest| login(std::mem::replace(&mut before, rest), rest)).flatten()
    });
    let parameters = (value.split(move |c: char| "?&;#".contains(c) || c.is_whitespace() || is_quote(c)))
        .filter_map(|pair| pair.split_once('='));
    let headers = (value.split(move |c: char| c == '\n' || is_quote(c)))
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name, without_scheme(value.trim())))
        .filter(|(name, value)| !name.contains(' ') && !value.contains(' '));
    let is_secret = |(name, value): &(&str, &str)| {
        let is_signature = ["sig", "signature"].iter().any(|word| name.eq_ignore_ascii_case(word));
        // `$TOKEN` in a command only points at one.
        (looks_secret(name) || is_signature) && !is_setting(name, value) && !value.starts_with('$')
    };
    logins.chain(parameters.chain(headers).filter(is_secret).map(|(_, value)| value))
}

/// The password of a URL, and its user if that is a token. `scheme` may have other text before it.
fn login<'a>(scheme: &str, rest: &'a str) -> [Option<&'a str>; 2] {
    let is_web = ["http", "https", "ws", "wss"].iter().any(|web| scheme.ends_with(web));
    let authority = rest.split('/').next().unwrap_or_default();
    // A password may hold a slash that nobody encoded, but a port is followed by a path.
    let has_slash_in_password =
        authority.split_once(':').is_some_and(|(_, after)| !is_web || after.parse::<u16>().is_err());
    let split = authority.rsplit_once('@').or(rest.split_once('@').filter(|_| has_slash_in_password));
    let Some((login, _)) = split else { return [None; 2] };
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let user_is_token = is_web
        && matches!(password, "" | "x-oauth-basic" | "x" | "X")
        && !user.split(['-', '_', '.']).all(is_word);
    [Some(password), user_is_token.then_some(user)].map(|part| part.filter(|part| !part.starts_with('$')))
}

/// The parts of a URL's path that look like tokens, as at the end of a Slack or Discord webhook's.
pub(crate) fn tokens_in_path(url: &str) -> impl Iterator<Item = &str> {
    let path = url.split(['?', '#']).next().unwrap_or_default().split('/').skip(3);
    path.filter(|part| part.len() >= 20 && !part.split(['-', '_', '.']).all(is_word))
}

/// Masks whatever stands under a secret-looking key, however short.
pub(crate) fn mask_by_key(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_by_key),
        Value::Object(entries) => entries.iter_mut().for_each(|(key, value)| match value {
            Value::String(text) if looks_secret(key) && key != "auth" => *text = MASK.into(),
            _ => mask_by_key(value),
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names() {
        for name in ["GITHUB_TOKEN", "x-api-key", "Authorization", "PGPASSWORD", "SLACK_WEBHOOK_URL"] {
            assert!(looks_secret(name), "{name}");
        }
        for name in
            ["PATH", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "KEYBOARD", "TOKEN_FILE", "MAX_OUTPUT_TOKENS"]
        {
            assert!(!looks_secret(name), "{name}");
        }
        assert_eq!(Vec::from_iter(secrets_inside("postgres://app:hunter22@db/x")), ["hunter22"]);
        assert_eq!(secrets_inside("https://example.com:8080/@a").next(), None);
    }
}
