//! Messages to Slack and Discord. What an agent wrote can ping nobody.

use std::time::Duration;

use drover_config::{ChatService, Fleet, Method};
use serde_json::{Value, json};

use super::error::{DeliveryError, Retry};
use super::http::Call;
use crate::chat::{Credentials, discord, markup, slack};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The longest text for Slack, which splits a message that is over 4,000 characters, title included.
const SLACK_TEXT: usize = 3500;
const DISCORD_DESCRIPTION: usize = 4096;
const TITLE: usize = 256;

pub(super) async fn slack(
    fleet: &Fleet,
    channel: &str,
    token_env: &str,
    payload: &Value,
) -> Result<String, DeliveryError> {
    let (service, pull) = (ChatService::Slack, payload["job"]["pullRequestUrl"].as_str());
    let text = markup::first_part(&text(service, payload, fleet), SLACK_TEXT);
    let (id, url) = (payload["job"]["id"].as_str().unwrap_or_default(), payload["job"]["url"].as_str());
    let title = markup::first_part(&markup::plain(service, &title(payload)), TITLE);
    let pull = pull.map(|url| markup::link(service, "", url));
    let lines = [Some(title), pull, Some(text), Some(markup::plain(service, url.unwrap_or(id)))];
    let mut message = json!({
        "channel": channel,
        "text": lines.into_iter().flatten().collect::<Vec<_>>().join("\n"),
        "parse": "none",
        // A preview would fetch an address of the agent's choosing.
        "unfurl_links": false,
        "unfurl_media": false,
    });
    url.inspect(|url| {
        message["attachments"] = json!([{"title": "Open the job", "title_link": url, "fallback": url}])
    });
    let api = Credentials::api(service, &fleet.environment);
    let mut call = call(fleet, format!("{api}/chat.postMessage"), "Bearer", token_env)?;
    call.headers.push(("Content-Type".into(), "application/json; charset=utf-8".into()));
    let reply = call.send(fleet, message.to_string()).await?.body;
    if reply["ok"] == true {
        return Ok("posted".into());
    }
    let error = reply["error"].as_str().unwrap_or("an answer that is not Slack's");
    let retry = if slack::TRANSIENT_ERRORS.contains(&error) { Retry::Soon } else { Retry::Never };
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
    let (service, pull) = (ChatService::Discord, payload["job"]["pullRequestUrl"].as_str());
    // The address comes first, since the end may be cut off.
    let text = pull.map(|url| format!("{url}\n")).unwrap_or_default() + &text(service, payload, fleet);
    let mut embed = json!({
        "title": markup::first_part(&markup::plain(service, &title(payload)), TITLE),
        "description": markup::first_part(&text, DISCORD_DESCRIPTION),
        "color": color,
        "footer": {"text": payload["job"]["id"]},
    });
    payload["job"]["url"].as_str().inspect(|url| embed["url"] = (*url).into());
    let api = Credentials::api(service, &fleet.environment);
    let mut call = call(fleet, format!("{api}/channels/{channel}/messages"), "Bot", token_env)?;
    call.headers.push(("User-Agent".into(), discord::AGENT.into()));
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

fn text(service: ChatService, payload: &Value, fleet: &Fleet) -> String {
    let (approval, result) = (&payload["approval"], &payload["result"]);
    let output = result["output"].as_str().filter(|output| !output.trim().is_empty());
    match (approval["id"].as_str().zip(approval["tool"].as_str()), result["error"].as_str()) {
        (Some((id, tool)), _) => {
            let call = markup::code(service, &format!("{tool}: {}", approval["input"]));
            format!("`drover approve {id}` or `drover deny {id}`\n{call}")
        }
        (None, Some(error)) => markup::plain(service, error),
        (None, None) => markup::markdown(service, output.unwrap_or("(no output)"), &fleet.secrets),
    }
}
