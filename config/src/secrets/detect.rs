//! Decides which values are secret, by their names and their shapes.

use serde_json::Value;

use super::MASK;

/// Words that are the value of a switch, whatever its name.
const SWITCH_WORDS: [&str; 6] = ["enabled", "disabled", "required", "optional", "default", "always"];

/// Last words of a name that say which kind of secret is used, or how.
const SETTING_WORDS: &str = "MODE NAME TYPE METHOD SCHEME PROVIDER BACKEND ALGORITHM PREFIX REGION DOMAIN HOST MODEL LIMIT SIZE COUNT TTL TIMEOUT";

/// Whether a variable, header or key of this name is likely to hold a secret.
pub(crate) fn looks_secret(name: &str) -> bool {
    const PARTS: [&str; 7] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY"];
    const WORDS: [&str; 11] =
        ["KEY", "KEYS", "PASS", "PW", "PWD", "PAT", "AUTH", "AUTHORIZATION", "COOKIE", "WEBHOOK", "DSN"];
    const POINTERS: [&str; 7] = ["FILE", "PATH", "DIR", "SOCK", "ENV", "ID", "STDIN"];
    let words = words(name);
    let is_harmless = match &words[..] {
        [.., before, last] if before == "SECRET" && last == "ID" => false,
        [.., last] if last == "TOKENS" => words.iter().any(|word| word == "MAX"),
        [.., last] => POINTERS.contains(&last.as_str()) || name == "PWD",
        [] => true,
    };
    let is_secret =
        |word: &String| WORDS.contains(&word.as_str()) || PARTS.iter().any(|part| word.contains(part));
    !is_harmless && words.iter().any(is_secret)
}

/// The words of a name, in capitals and without the digits at their ends. Both `api_key` and `apiKey` have
/// two.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut before = ' ';
    for c in name.chars() {
        if before.is_lowercase() && c.is_uppercase() {
            spaced.push('_');
        }
        spaced.push(c.to_ascii_uppercase());
        before = c;
    }
    let words = spaced.split(['_', '-', '.']).map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    words.filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// Whether a value whose name looks secret is a plain setting, as in `AUTH_MODE=oauth`.
pub(crate) fn is_setting(name: &str, value: &str) -> bool {
    let words = words(name);
    let names_a_setting = match &words[..] {
        [.., before, last] if before == "PROJECT" && last == "KEY" => true,
        // The address of a webhook is all that it takes to call it.
        [.., last] if ["URL", "URI", "ENDPOINT"].contains(&last.as_str()) => {
            !words.iter().any(|word| word == "WEBHOOK" || word == "SECRET")
        }
        [.., last] => SETTING_WORDS.split(' ').any(|word| word == last),
        [] => false,
    };
    let is_plain = |part: &str| part.is_empty() || is_word(part) || part.parse::<u32>().is_ok();
    SWITCH_WORDS.contains(&value.to_ascii_lowercase().as_str())
        || names_a_setting && value.split(['-', '_', '.', '/', ':']).all(is_plain)
}

/// Whether a value could turn up in ordinary text.
pub(crate) fn is_word(value: &str) -> bool {
    let is_all = |case: fn(&u8) -> bool| value.bytes().skip(1).all(|byte| case(&byte));
    value.len() <= 16
        && value.starts_with(|first: char| first.is_ascii_alphabetic())
        && (is_all(u8::is_ascii_lowercase) || is_all(u8::is_ascii_uppercase))
}

/// Whether a value has the shape of a GitHub or Gitea token.
pub(crate) fn is_forge_token(value: &str) -> bool {
    ["ghp_", "gho_", "ghs_", "ghu_", "github_pat_"].iter().any(|start| value.starts_with(start))
        || value.len() >= 32 && value.chars().all(|c| c.is_ascii_hexdigit())
}

/// Whether a value has the shape of a Slack or Discord token.
pub(crate) fn is_bot_token(value: &str) -> bool {
    let parts: Vec<_> = value.split('.').map(str::len).collect();
    ["xoxb-", "xoxp-", "xapp-"].iter().any(|start| value.starts_with(start))
        || matches!(parts[..], [(24..), 6..=7, (27..)])
}

/// The token of an `Authorization` header, or any other value as it is.
pub(crate) fn without_scheme(value: &str) -> &str {
    const SCHEMES: [&str; 4] = ["bearer ", "basic ", "token ", "bot "];
    let token = |scheme: &str| {
        value.get(..scheme.len())?.eq_ignore_ascii_case(scheme).then(|| &value[scheme.len()..])
    };
    SCHEMES.into_iter().find_map(token).unwrap_or(value)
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
    }
}
