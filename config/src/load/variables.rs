//! Lays `.env` under the process's variables, and checks those that drover acts on.

use std::collections::BTreeMap;
use std::path::Path;

use crate::environment::Environment;
use crate::problem::{Position, Report, diagnostic};
use crate::spec::{BASE_URL, Login, SecretKind, check_url};
use crate::{dotenv, text};

/// The fleet's variables, and the names in `.env` to which the process gives another value.
pub(super) fn load(process: &Environment, dotenv: &Path, report: &Report) -> (Environment, Vec<String>) {
    let mut environment = process.clone();
    let mut overridden = Vec::new();
    let written = read_dotenv(dotenv, report);
    check_gateway(process, &written, dotenv, report);
    for (name, (value, line)) in written {
        match process.get(&name) {
            None => environment.set(name, value),
            Some(exported) if exported == value || value.is_empty() => {}
            Some(_) => {
                let message =
                    format!("{name} in .env is overridden by the environment that drover was started in");
                let help = "unset it there and start drover again, or remove this line";
                report.warn(Position::file(dotenv, Some(line)), diagnostic(message, help));
                overridden.push(name);
            }
        }
    }
    if let Some(Err(why)) = environment.get(BASE_URL).map(check_url) {
        let help = "correct it in the environment or in .env, as in `https://example.com:8443`";
        report
            .error(Position::file(dotenv, None), diagnostic(format!("{BASE_URL} is not a URL: {why}"), help));
    }
    if environment.get(BASE_URL).is_some_and(|url| url.trim_end_matches('/').ends_with("/v1")) {
        let message = format!("{BASE_URL} ends in /v1, and claude adds /v1/messages to it");
        report.warn(
            Position::file(dotenv, None),
            diagnostic(message, "remove it, in the environment or in .env"),
        );
    }
    environment.set_console_key(Login::read_console_key(&environment));
    (environment, overridden)
}

/// Refuses a credential from the process when `.env` has an API address with a credential of its own. The
/// process's is meant for another API.
fn check_gateway(
    process: &Environment,
    written: &BTreeMap<String, (String, usize)>,
    dotenv: &Path,
    report: &Report,
) {
    let value =
        |name: &str| written.get(name).map(|(value, _)| value.as_str()).filter(|value| !value.is_empty());
    let names = SecretKind::ALL.map(SecretKind::variable);
    let is_gateway =
        value(BASE_URL).is_some_and(|url| url.trim_end_matches('/') != "https://api.anthropic.com");
    if !is_gateway || process.get(BASE_URL).is_some() || names.iter().all(|name| value(name).is_none()) {
        return;
    }
    for name in names.iter().filter(|name| process.get(name).is_some_and(|own| Some(own) != value(name))) {
        let message = format!(
            "{name} from drover's environment could go to the address in .env, which has its own credential"
        );
        let help = format!("unset it, or export {BASE_URL} beside it");
        report.error(
            Position::file(dotenv, written.get(BASE_URL).map(|(_, line)| *line)),
            diagnostic(message, help),
        );
    }
}

/// Each name's last value, with its line.
fn read_dotenv(path: &Path, report: &Report) -> BTreeMap<String, (String, usize)> {
    // A folder of this name is a Python environment.
    let text = if path.is_file() { text::read(path) } else { Ok(String::new()) };
    let parsed = dotenv::parse(&text.unwrap_or_else(|why| {
        report.error(
            Position::file(path, None),
            diagnostic(format!("cannot read .env: {why}"), "mend or remove it"),
        );
        String::new()
    }));
    for (line, message) in parsed.warnings {
        report.warn(
            Position::file(path, Some(line)),
            diagnostic(message, "write `NAME=value`, and close any quotes"),
        );
    }
    parsed.variables.into_iter().map(|(name, value, line)| (name, (value, line))).collect()
}
