//! Checks the addresses of APIs, MCP servers and webhooks.

use crate::problem::{Diagnostic, diagnostic};

pub(super) fn http_url(text: &str) -> Result<String, Diagnostic> {
    let help = "write one like `https://example.com:8443/path`";
    check_url(text)
        .map(|()| text.into())
        .map_err(|why| diagnostic(format!("`{text}` is not a URL: {why}"), help))
}

/// An address that is published with paths added to it, and so must hold no secret.
pub(super) fn base_url(text: &str) -> Result<String, Diagnostic> {
    let help = "write one like `https://drover.example.com`";
    let url = check_url(text).and_then(|()| url::Url::parse(text).map_err(|error| error.to_string()));
    let url = url.map_err(|why| diagnostic(format!("that is not a URL: {why}"), help))?;
    if url.query().or(url.fragment()).or(url.password()).is_some() || !url.username().is_empty() {
        return Err(diagnostic("the address goes into messages, so it may hold no login, `?` or `#`", help));
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// Checks an HTTP URL. It is stricter than the standard, under which a port that an empty variable left out
/// means port 80.
pub(crate) fn check_url(text: &str) -> Result<(), String> {
    let Some(("http" | "https", rest)) = text.trim().split_once("://") else {
        return Err("it does not start with `https://` or `http://`".into());
    };
    match rest.split(['/', '?', '#']).next().unwrap_or_default() {
        _ if rest.contains(char::is_whitespace) => Err("it holds a space".into()),
        // Claude Code expands these in an MCP server's address.
        _ if rest.contains("${") => Ok(()),
        "" => Err("its host is empty".into()),
        authority if authority.ends_with(':') => Err("its port is empty".into()),
        _ => url::Url::parse(text).map(drop).map_err(|error| error.to_string()),
    }
}
