//! `chat`: the bots through which people talk to an agent. The keys are herdctl's, with additions.

mod access;
mod options;
mod service;
mod tokens;

use std::num::NonZeroU32;

use serde::Serialize;
use serde_json::{Value, json};

pub use self::access::{ChannelMode, ChatAccess};
pub use self::options::{ChatAttachments, ChatOutput};
use self::options::{CommandRegistration, Presence};
pub use self::service::ChatService;
use self::tokens::{DISCORD_BOT_TOKEN, SLACK_APP_TOKEN, SLACK_BOT_TOKEN, Tokens};
use crate::environment::Environment;
use crate::macros::keyword_enum;
use crate::problem::diagnostic;
use crate::read::{Field, Read, Section, section_schema};
use crate::schema_parts;

keyword_enum!(LogLevel, "a log level" { Minimal = "minimal", Standard = "standard", Verbose = "verbose" });

/// Each user's limit, unless `messages_per_minute` gives another.
const MESSAGES_PER_MINUTE: u32 = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(super) struct Chat {
    slack: Option<Bot>,
    discord: Option<Bot>,
    /// The bots that have a mistake, as far as they could be read.
    #[serde(skip)]
    mistaken: Vec<Bot>,
    #[serde(skip)]
    tokens: Tokens,
}

/// An agent's presence on one service.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Bot {
    #[serde(skip)]
    pub service: ChatService,
    pub bot_token_env: String,
    /// Only Slack has one.
    pub app_token_env: Option<String>,
    #[serde(flatten)]
    pub access: ChatAccess,
    pub approvers: Vec<String>,
    pub messages_per_minute: u32,
    /// Whether a message in a channel begins a thread, and is no part of the channel's conversation.
    pub reply_in_thread: bool,
    pub session_expiry_hours: f64,
    pub output: ChatOutput,
    pub attachments: ChatAttachments,
    pub presence: Option<Presence>,
    pub command_registration: Option<CommandRegistration>,
}

impl Chat {
    pub fn bots(&self) -> impl Iterator<Item = &Bot> {
        self.slack.iter().chain(&self.discord)
    }

    pub fn written_bots(&self) -> impl Iterator<Item = &Bot> {
        self.bots().chain(&self.mistaken)
    }

    pub(super) fn token_variables(&self) -> impl Iterator<Item = &String> {
        self.bots().flat_map(Bot::token_variables).chain(&self.tokens.variables)
    }

    pub(super) fn tokens<'a>(&'a self, environment: &'a Environment) -> impl Iterator<Item = &'a str> {
        let of_bots = self.bots().flat_map(Bot::token_variables).filter_map(|name| environment.get(name));
        of_bots.chain(self.tokens.values(environment))
    }

    /// A mistake in it is a warning, since 0.1 loaded any `chat`. It switches the bot off, as it may be in a key that
    /// was meant to keep people out.
    pub(super) fn read(agent: &mut Section) -> Option<Self> {
        let read = |field: Field| {
            field.report.forgiving("the agent stays off every chat", || field.section(Self::from_keys))
        };
        let field =
            agent.field_with_schema("chat", || or_false(section_schema(|field| drop(read(field)))))?;
        let written: Value = field.read()?;
        let (mut chat, has_mistake) = (!is_false(field)).then(|| read(field))?;
        if has_mistake {
            chat.mistaken.extend(chat.slack.take().into_iter().chain(chat.discord.take()));
        }
        let sections = written.as_object().into_iter().flatten().filter(|(_, value)| value.is_object());
        let has_bot_that_is_off =
            has_mistake || !chat.mistaken.is_empty() || chat.bots().count() < sections.count();
        Some(Self { tokens: Tokens::find(&written, has_bot_that_is_off), ..chat })
    }

    fn from_keys(chat: &mut Section) -> Self {
        let mut mistaken = Vec::new();
        let mut read = |key, service| Bot::read(chat, key, service, &mut mistaken);
        let (slack, discord) = (read("slack", ChatService::Slack), read("discord", ChatService::Discord));
        Self { slack, discord, mistaken, tokens: Tokens::default() }
    }
}

impl Bot {
    fn token_variables(&self) -> impl Iterator<Item = &String> {
        [&self.bot_token_env].into_iter().chain(&self.app_token_env)
    }

    fn read(
        chat: &mut Section,
        key: &'static str,
        service: ChatService,
        mistaken: &mut Vec<Self>,
    ) -> Option<Self> {
        let read = |field: Field| field.section(|bot| Self::from_keys(bot, service));
        let field = chat.field_with_schema(key, || or_false(section_schema(|field| drop(read(field)))))?;
        if is_false(field) {
            return None;
        }
        let consequence = match service {
            ChatService::Slack => "the agent stays off Slack",
            ChatService::Discord => "the agent stays off Discord",
        };
        let (bot, has_mistake) = field.report.forgiving(consequence, || read(field));
        if has_mistake {
            mistaken.push(bot);
            return None;
        }
        if bot.access.admits_nobody() && bot.approvers.is_empty() {
            let help = "list its channels, or the users who may send it direct messages";
            field.warn(diagnostic(
                format!("`chat` lets nobody talk to the agent on {}", service.title()),
                help,
            ));
            return None;
        }
        for name in bot.token_variables().filter(|name| field.environment.get(name).is_none()) {
            let help = "set it in the environment or in .env";
            field.warn(diagnostic(format!("{name} is not set, so {consequence}"), help));
        }
        Some(bot)
    }

    fn from_keys(bot: &mut Section, service: ChatService) -> Self {
        let is_slack = service == ChatService::Slack;
        let mut token = |key, default: &str| {
            let written =
                bot.field_with_schema(key, String::schema).and_then(|field| field.parse(tokens::variable));
            written.unwrap_or_else(|| default.into())
        };
        let bot_token_env =
            token("bot_token_env", if is_slack { SLACK_BOT_TOKEN } else { DISCORD_BOT_TOKEN });
        let app_token_env = is_slack.then(|| token("app_token_env", SLACK_APP_TOKEN));
        if bot.get("log_level").is_some_and(|level: LogLevel| level != LogLevel::Standard) {
            bot.ignore("log_level", "drover has one log, for the whole fleet");
        }
        if !is_slack {
            bot.ignore("voice", "drover does not transcribe voice messages");
            bot.ignore(
                "skills",
                "drover has no `/skill` command, and a message can ask for a skill by its name",
            );
        }
        Self {
            access: ChatAccess::read(bot, service),
            approvers: access::users(bot, "approvers", service).unwrap_or_default(),
            messages_per_minute: bot.get("messages_per_minute").map_or(MESSAGES_PER_MINUTE, NonZeroU32::get),
            reply_in_thread: bot.or_default("reply_in_thread"),
            session_expiry_hours: bot.get("session_expiry_hours").unwrap_or(24.0),
            output: bot.section("output", |output| ChatOutput::read(output, service)),
            attachments: bot
                .section("attachments", |attachments| ChatAttachments::read(attachments, service)),
            presence: (!is_slack).then(|| bot.section("presence", Presence::read)).flatten(),
            command_registration: (!is_slack)
                .then(|| bot.section("command_registration", CommandRegistration::read)),
            service,
            bot_token_env,
            app_token_env,
        }
    }
}

/// That is how one agent does without the fleet's default.
fn is_false(field: Field) -> bool {
    matches!(field.node.value, crate::tree::Value::Bool(false))
}

fn or_false(schema: Value) -> Value {
    schema_parts::either(json!({"const": false}), schema)
}
