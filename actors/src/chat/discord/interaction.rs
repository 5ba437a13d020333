//! Answers a slash command or a click. Discord waits three seconds for that.

use std::sync::Arc;

use hyper::Method;
use serde_json::{Value, json};

use super::api::Discord;
use super::message;
use crate::chat::api::text;
use crate::chat::intake::{Click, Inlet};

const COMMAND: u64 = 2;
const BUTTON: u64 = 3;

const REPLY: u8 = 4;
/// The message is edited later, through the outbox.
const EDIT_LATER: u8 = 6;
const ONLY_FOR_SENDER: u32 = 64;

pub(super) async fn answer(discord: Arc<Discord>, inlet: Inlet, interaction: Value) {
    let user =
        if interaction["member"].is_object() { &interaction["member"]["user"] } else { &interaction["user"] };
    let privately = |text: &str| {
        let mut data = message::plain(text);
        data["flags"] = ONLY_FOR_SENDER.into();
        json!({"type": REPLY, "data": data})
    };
    let response = match interaction["type"].as_u64() {
        Some(COMMAND) => {
            let as_message = json!({
                "id": interaction["id"],
                "channel_id": interaction["channel_id"],
                "guild_id": interaction["guild_id"],
                "author": user,
                "content": format!("!{}", text(&interaction["data"]["name"])),
            });
            match inlet.command(as_message).await {
                Some(answer) => json!({"type": REPLY, "data": message::plain(&answer)}),
                None => privately("This bot does not take that command from you here."),
            }
        }
        Some(BUTTON) => {
            let (action, approval) =
                text(&interaction["data"]["custom_id"]).split_once(':').unwrap_or_default();
            let Some(click) = Click::new(action, approval, text(&user["id"])) else { return };
            click.decide(&inlet.link).await.map_or_else(privately, |()| json!({"type": EDIT_LATER}))
        }
        _ => return,
    };
    let path = format!("interactions/{}/{}/callback", text(&interaction["id"]), text(&interaction["token"]));
    if let Err(error) = discord.send(Method::POST, &path, &response).await {
        tracing::debug!("an interaction on Discord was not answered: {error}");
    }
}
