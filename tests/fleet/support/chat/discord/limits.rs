//! What makes Discord answer "Invalid Form Body".

use serde_json::Value;

use super::super::ledger::{check_count, check_length, check_unique, items, string};

pub fn check_message(body: &Value) -> Result<(), String> {
    for (key, most) in [("content", 2000), ("nonce", 25)] {
        if !string(&body[key]).is_empty() {
            check_length(key, &body[key], most)?;
        }
    }
    check_embeds(items(&body["embeds"]))?;
    let rows = items(&body["components"]);
    check_count("rows", rows.len().max(1), 5)?;
    for row in rows {
        if row["type"] != 1 {
            return Err(format!("a component outside a row: {row}"));
        }
        check_count("buttons in a row", items(&row["components"]).len(), 5)?;
    }
    check_unique("custom_id", buttons(body).map(|button| &button["custom_id"]))?;
    buttons(body).try_for_each(check_button)
}

pub fn buttons(message: &Value) -> impl Iterator<Item = &Value> {
    items(&message["components"]).iter().flat_map(|row| items(&row["components"]))
}

fn check_button(button: &Value) -> Result<(), String> {
    check_length("a button's label", &button["label"], 80)?;
    match (button["type"].as_u64(), button["style"].as_u64()) {
        (Some(2), Some(1..=4)) => check_length("a custom_id", &button["custom_id"], 100),
        (Some(2), Some(5)) if button["custom_id"].is_null() => {
            check_length("a button's url", &button["url"], 512)
        }
        _ => Err(format!("a button of an unknown type or style: {button}")),
    }
}

fn check_embeds(embeds: &[Value]) -> Result<(), String> {
    check_count("embeds", embeds.len().max(1), 10)?;
    let mut total = 0;
    for embed in embeds {
        let fields =
            items(&embed["fields"]).iter().flat_map(|one| [(&one["name"], 256), (&one["value"], 1024)]);
        let texts = [(&embed["title"], 256), (&embed["description"], 4096), (&embed["footer"]["text"], 2048)];
        for (text, most) in fields.chain(texts).filter(|(text, _)| !text.is_null()) {
            check_length("a part of an embed", text, most)?;
            total += string(text).chars().count();
        }
    }
    check_count("characters in all embeds", total.max(1), 6000)
}

pub fn check_commands(commands: &Value) -> Result<(), String> {
    let commands = commands.as_array().ok_or("commands that are not an array")?;
    check_unique("command", commands.iter().map(|command| &command["name"]))?;
    for command in commands.iter().flat_map(|command| items(&command["options"]).iter().chain([command])) {
        check_length("a command's name", &command["name"], 32)?;
        check_length("a command's description", &command["description"], 100)?;
        let allowed = |one: char| (one.is_alphanumeric() && !one.is_uppercase()) || "-_'".contains(one);
        if !string(&command["name"]).chars().all(allowed) {
            return Err(format!("the command name {}", command["name"]));
        }
    }
    Ok(())
}
