//! `chat`.

use drover_config::{ChannelMode, ChatService, Loaded};
use serde_json::json;

use crate::support::*;

fn load(chat: &str) -> Loaded {
    let tokens =
        ["SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "DISCORD_BOT_TOKEN"].map(|name| (name, "a-token-1234"));
    agent(format!("name: a\nchat: {chat}")).load_with(&tokens).unwrap()
}

fn warnings(loaded: &Loaded) -> Vec<&str> {
    loaded.warnings.listed.iter().map(|warning| &*warning.message).collect()
}

#[test]
fn all_of_herdctls_keys_load_and_those_without_effect_say_so() {
    let loaded = load(
        "
  slack:
    channels: [{id: C1, name: '#ops', mode: auto, context_messages: 0}]
    log_level: standard
    session_expiry_hours: 48
    output: {tool_results: false, tool_result_max_length: 500, system_status: false, errors: true}
  discord:
    bot_token_env: DISCORD_BOT_TOKEN
    guilds: [{id: 1234567890123456789, default_channel_mode: mention, dm: {enabled: true}}]
    dm: {enabled: true, mode: mention, allowlist: ['7'], blocklist: []}
    presence: {activity_type: watching, activity_message: the logs}
    command_registration: {scope: guild, guild_id: '1'}
    output: {result_summary: true, typing_indicator: false, acknowledge_emoji: '', progress_indicator: false, assistant_messages: all}
    attachments: {enabled: true, max_file_size_mb: 2, max_files_per_message: 1, allowed_types: ['image/*'], download_dir: in, cleanup_after_processing: false}
    voice: {enabled: true, api_key_env: OPENAI_API_KEY}
    skills: [{name: review}]",
    );
    let keys: Vec<_> = warnings(&loaded)
        .iter()
        .filter_map(|warning| warning.strip_prefix('`')?.split_once("` has no effect"))
        .map(|(key, _)| key)
        .collect();
    assert_eq!((keys, warnings(&loaded).len()), (vec!["dm", "voice", "skills"], 3));
    assert!(loaded.fleet.private_variables.contains("OPENAI_API_KEY"));

    let discord = loaded.fleet.agents["a"].bot(ChatService::Discord).unwrap();
    assert_eq!(discord.access.mode_in(Some("1234567890123456789"), "5"), Some(ChannelMode::Mention));
    assert_eq!((discord.access.mode_in(Some("2"), "5"), discord.access.mode_in(None, "5")), (None, None));
    assert!(discord.attachments.allows("IMAGE/png; x=y") && !discord.attachments.allows("text/plain"));
    assert_eq!(loaded.fleet.to_json()["agents"][0]["chat"]["slack"]["channels"][0]["mode"], json!("auto"));
}

#[test]
fn a_mistake_loads_as_it_did_and_keeps_that_bot_off() {
    for (keys, cause) in [
        ("allowed_user: [U1]", "unknown key `allowed_user`"),
        ("allowed_users: U1", "expected a list"),
        ("dm: {blocklist: ['@someone']}", "`@someone` is not an id"),
        ("approvers: [C1]", "`C1` is not a user's id"),
        ("attachments: {download_dir: ../up}", "not a folder within the workspace"),
        ("bot_token_env: ANTHROPIC_API_KEY", "names no variable for a bot's token"),
    ] {
        let loaded =
            load(&format!("{{slack: {{channels: [{{id: C1}}], {keys}}}, discord: {{approvers: ['1']}}}}"));
        let is_named =
            |warning: &&str| warning.contains(cause) && warning.ends_with("so the agent stays off Slack");
        assert!(warnings(&loaded).iter().any(is_named), "{:?}", warnings(&loaded));
        assert_eq!(
            Vec::from_iter(loaded.fleet.agents["a"].bots().map(|bot| bot.service)),
            [ChatService::Discord]
        );
    }
    for odd in
        ["[1]", "slack", "{teams: {}}", "{slack: 5}", "{slack: {channels: [{id: C1}]}, allowed_users: [U1]}"]
    {
        assert_eq!(load(odd).fleet.agents["a"].bots().count(), 0);
        assert!(!warnings(&load(odd)).is_empty(), "{odd}");
    }
    assert!(warnings(&load("false")).is_empty() && warnings(&load("{slack: false}")).is_empty());
}

#[test]
fn a_list_that_is_written_and_empty_admits_nobody() {
    for list in ["allowed_users: []", "allowed_users:", "allowed_users: [null]"] {
        let loaded = load(&format!("\n  slack:\n    channels: [{{id: C1}}]\n    {list}"));
        assert_eq!(loaded.fleet.agents["a"].bots().count(), 0, "{list}");
    }
}

#[test]
fn direct_messages_need_a_list() {
    let admitted = |keys: &str| {
        let loaded = load(&format!("{{slack: {{channels: [{{id: C1}}], {keys}}}}}"));
        let access = &loaded.fleet.agents["a"].bot(ChatService::Slack).unwrap().access;
        ["U1", "U2"].map(|user| access.mode_for_direct(user).is_some())
    };
    assert_eq!(admitted("dm: {enabled: true}"), [false, false]);
    assert_eq!(admitted("allowed_users: [U1]"), [true, false]);
    assert_eq!(admitted("allowed_users: [U1], dm: {allowlist: [U2]}"), [false, true]);
    assert_eq!(admitted("dm: {allowlist: [U1, U2], blocklist: [U1]}"), [false, true]);
    assert_eq!(admitted("allowed_users: [U1], dm: {enabled: false}"), [false, false]);
}

#[test]
fn a_bot_that_stays_off_keeps_its_tokens_from_jobs() {
    for (keys, name) in [
        ("slack: {channels: [{id: C1}], reply_in_threads: true}", "SLACK_BOT_TOKEN"),
        ("slack: {channels: [{id: C1}], allowed_users: []}", "SLACK_APP_TOKEN"),
        ("discord: {approvers: ['1']}, approvers: ['1']", "DISCORD_BOT_TOKEN"),
        ("slak: {channels: [{id: C1}]}", "SLACK_BOT_TOKEN"),
        ("slack: true", "SLACK_BOT_TOKEN"),
        ("slack: {bot_token_evn: MINE}", "MINE"),
        ("slack: {bot_token_env: $MINE}", "MINE"),
        ("slack: {bot_token_env: '${MINE}'}", "MINE"),
        ("slack: {bot_token: '${MINE}'}", "MINE"),
    ] {
        let variables = [(name, "a-token-1234"), ("ALIAS", "a-token-1234"), ("OTHER", "something else")];
        let fleet = agent(format!("name: a\nchat: {{{keys}}}")).load_with(&variables).unwrap().fleet;
        assert_eq!(fleet.agents["a"].bots().count(), 0);
        assert_eq!(
            variables.map(|(name, _)| fleet.private_variables.contains(name)),
            [true, true, false],
            "{keys}"
        );
        assert_eq!(fleet.secrets.redact("a-token-1234"), "[redacted]", "{keys}");
    }
    assert!(!load("{slack: false}").fleet.private_variables.contains("SLACK_BOT_TOKEN"));
}

#[test]
fn what_would_have_no_effect_is_named() {
    for (chat, cause, bots) in [
        ("slack: {channels: [C1]}", "this channel has no `id`", 0),
        ("slack: {channels: [{id: C1}], output: {acknowledge_emoji: 👀}}", "by its name", 1),
        ("discord: {approvers: ['1'], output: {acknowledge_emoji: ':eyes:'}}", "by its name alone", 1),
        ("discord: {approvers: ['1'], guilds: [{id: '2'}]}", "in no channel of this guild", 1),
    ] {
        let loaded = load(&format!("{{{chat}}}"));
        assert!(matches!(warnings(&loaded)[..], [only] if only.contains(cause)), "{:?}", warnings(&loaded));
        assert_eq!(loaded.fleet.agents["a"].bots().count(), bots);
    }
}

#[test]
fn a_token_that_is_written_out_is_not_shown() {
    let of_discord = ["secret".repeat(4), "secret".into(), "secret".repeat(5)].join(".");
    for token in ["xoxb-1234-secret", "xapp-1-A1-secret", &of_discord] {
        for key in ["bot_token_env", "bot_token"] {
            let shown = load(&format!("\n  slack:\n    {key}: {token}")).warnings.to_string();
            assert!(shown.contains(key) && !shown.contains("secret"), "{shown}");
        }
    }
}
