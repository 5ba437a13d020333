//! Block Kit: its limits, and the buttons in a message.

use serde_json::Value;

use super::super::ledger::{check_count, check_length, check_unique, items, string};

pub fn check(blocks: &Value) -> Result<(), String> {
    let blocks = blocks.as_array().ok_or("blocks that are not an array")?;
    check_count("blocks", blocks.len().max(1), 50)?;
    check_unique("block_id", blocks.iter().map(|block| &block["block_id"]))?;
    let markdown = blocks.iter().map(|block| string(&block["text"]).chars().count()).sum::<usize>();
    check_count("characters in all markdown blocks", markdown.max(1), 12_000)?;
    blocks.iter().try_for_each(check_block)
}

fn check_block(block: &Value) -> Result<(), String> {
    block.get("block_id").map_or(Ok(()), |id| check_length("a block_id", id, 255))?;
    let elements = items(&block["elements"]);
    match string(&block["type"]) {
        "divider" => Ok(()),
        "header" => check_text("a header", &block["text"], &["plain_text"], 150),
        "markdown" => check_length("a markdown block", &block["text"], 12_000),
        "section" => {
            block.get("accessory").map_or(Ok(()), check_button)?;
            check_text("a section", &block["text"], &["plain_text", "mrkdwn"], 3000)
        }
        "context" => {
            check_count("elements in a context", elements.len(), 10)?;
            elements
                .iter()
                .try_for_each(|text| check_text("a context", text, &["plain_text", "mrkdwn"], 3000))
        }
        "actions" => {
            check_count("actions in a block", elements.len(), 25)?;
            check_unique("action_id", elements.iter().map(|button| &button["action_id"]))?;
            elements.iter().try_for_each(check_button)
        }
        other => Err(format!("a block of the type {other:?}, which the stand-in does not know")),
    }
}

fn check_text(what: &str, text: &Value, types: &[&str], most: usize) -> Result<(), String> {
    if !types.contains(&string(&text["type"])) {
        return Err(format!("{what} with a text of the type {}", text["type"]));
    }
    check_length(what, &text["text"], most)
}

fn check_button(button: &Value) -> Result<(), String> {
    let styled = button.get("style").is_none_or(|style| style == "primary" || style == "danger");
    if button["type"] != "button" || !styled {
        return Err(format!("a button of an unknown type or style: {button}"));
    }
    button.get("action_id").map_or(Ok(()), |id| check_length("an action_id", id, 255))?;
    button.get("value").map_or(Ok(()), |value| check_length("a button's value", value, 2000))?;
    check_text("a button's label", &button["text"], &["plain_text"], 75)
}

/// Each button by its label, with the id of its block as a click reports it.
pub fn buttons(blocks: &Value) -> Vec<(String, Value)> {
    let mut found = Vec::new();
    for block in items(blocks) {
        let elements = items(&block["elements"]).iter().chain(block.get("accessory"));
        for mut button in elements.filter(|element| element["type"] == "button").cloned() {
            button["block_id"] = block["block_id"].clone();
            found.push((string(&button["text"]["text"]).to_owned(), button));
        }
    }
    found
}
