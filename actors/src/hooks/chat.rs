//! Messages to Slack and Discord. What an agent wrote can ping nobody.

use std::time::Duration;

use drover_config::{Fleet, Method};
use serde_json::{Value, json};

use super::error::{DeliveryError, Retry};
use super::http::Call;
use crate::support::invisible::mark_invisible;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The longest text for Slack, which splits a message that is over 4,000 characters, title included.
const SLACK_TEXT: usize = 3500;
const DISCORD_DESCRIPTION: usize = 4096;
const TITLE: usize = 256;

const TRANSIENT_SLACK_ERRORS: [&str; 6] = [
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
];

pub(super) async fn slack(
    fleet: &Fleet,
    channel: &str,
    token_env: &str,
    payload: &Value,
) -> Result<String, DeliveryError> {
    let escape = |c| match c {
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        c => c.to_string(),
    };
    let (title, text) = (fit(&title(payload), TITLE, escape), fit(&text(payload), SLACK_TEXT, escape));
    let (id, url) = (payload["job"]["id"].as_str().unwrap_or_default(), payload["job"]["url"].as_str());
    let job: String = url.unwrap_or(id).chars().map(escape).collect();
    let mut message = json!({
        "channel": channel,
        "text": format!("{title}\n{text}\n{job}"),
        "mrkdwn": false,
        "parse": "none",
        // A preview would fetch an address of the agent's choosing.
        "unfurl_links": false,
        "unfurl_media": false,
    });
    // The text is not parsed, so that an agent can make no link. Ours therefore needs a place of its own.
    url.inspect(|url| {
        message["attachments"] = json!([{"title": "Open the job", "title_link": url, "fallback": url}])
    });
    let api = fleet.environment.get("DROVER_SLACK_API").unwrap_or("https://slack.com/api");
    let mut call = call(fleet, format!("{api}/chat.postMessage"), "Bearer", token_env)?;
    call.headers.push(("Content-Type".into(), "application/json; charset=utf-8".into()));
    let reply = call.send(fleet, message.to_string()).await?.body;
    if reply["ok"] == true {
        return Ok("posted".into());
    }
    let error = reply["error"].as_str().unwrap_or("an answer that is not Slack's");
    let retry = if TRANSIENT_SLACK_ERRORS.contains(&error) { Retry::Soon } else { Retry::Never };
    Err(DeliveryError { why: format!("Slack refused it: {error}"), retry })
}

pub(super) async fn discord(
    fleet: &Fleet,
    channel: &str,
    token_env: &str,
    payload: &Value,
) -> Result<String, DeliveryError> {
    if channel.is_empty() || !channel.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(format!("{channel:?} is not a channel's id").into());
    }
    let color = match payload["event"].as_str() {
        Some("completed") => 0x2e9e5b,
        Some("approval" | "cancelled") => 0xd99a1e,
        _ => 0xd64545,
    };
    let mut embed = json!({
        "title": fit(&title(payload), TITLE, String::from),
        "description": fit(&text(payload), DISCORD_DESCRIPTION, String::from),
        "color": color,
        "footer": {"text": payload["job"]["id"]},
    });
    payload["job"]["url"].as_str().inspect(|url| embed["url"] = (*url).into());
    let api = fleet.environment.get("DROVER_DISCORD_API").unwrap_or("https://discord.com/api/v10");
    let mut call = call(fleet, format!("{api}/channels/{channel}/messages"), "Bot", token_env)?;
    call.headers
        .push(("User-Agent".into(), concat!("DiscordBot (drover, ", env!("CARGO_PKG_VERSION"), ")").into()));
    call.send(fleet, json!({"embeds": [embed], "allowed_mentions": {"parse": []}}).to_string())
        .await
        .map(|_| "posted".into())
}

fn call(fleet: &Fleet, url: String, scheme: &str, token_env: &str) -> Result<Call, String> {
    let token = fleet
        .environment
        .get(token_env)
        .ok_or_else(|| format!("{token_env} is not set in the environment or in .env"))?;
    Ok(Call {
        method: Method::Post,
        url,
        headers: vec![("Authorization".into(), format!("{scheme} {token}"))],
        timeout: TIMEOUT,
    })
}

fn title(payload: &Value) -> String {
    let what = match payload["event"].as_str().unwrap_or_default() {
        "approval" => "waits for approval",
        "timeout" => "timed out",
        "cancelled" => "was cancelled",
        event => event,
    };
    let schedule =
        payload["job"]["scheduleName"].as_str().map(|name| format!(" ({name})")).unwrap_or_default();
    format!("{}{schedule} {what}", payload["agent"]["name"].as_str().unwrap_or_default())
}

fn text(payload: &Value) -> String {
    let (approval, result) = (&payload["approval"], &payload["result"]);
    let text = match (approval["id"].as_str(), approval["tool"].as_str()) {
        (Some(id), Some(tool)) => {
            format!("`drover approve {id}` or `drover deny {id}`\n{tool}: {}", approval["input"])
        }
        _ => result["error"].as_str().or(result["output"].as_str()).unwrap_or_default().to_owned(),
    };
    let text = if text.trim().is_empty() { "(no output)".into() } else { mark_invisible(&text).into_owned() };
    // It comes first, since the end may be cut off.
    match payload["job"]["pullRequestUrl"].as_str() {
        Some(url) => format!("{url}\n{text}"),
        None => text,
    }
}

/// Breaks up the words that ping a whole channel, and cuts the escaped text to `limit` UTF-16 units.
fn fit(text: &str, limit: usize, escape: impl Fn(char) -> String) -> String {
    let disarm = |text: String, word| text.replace(&format!("@{word}"), &format!("@\u{200b}{word}"));
    let (mut fitted, mut length) = (String::new(), 0);
    for piece in ["everyone", "channel", "here"].into_iter().fold(text.to_owned(), disarm).chars().map(escape)
    {
        length += piece.encode_utf16().count();
        if length >= limit {
            return fitted + "…";
        }
        fitted += &piece;
    }
    fitted
}
