//! What a bot shows, and which files it takes.

use std::num::NonZeroU32;
use std::path::{Component, Path};

use serde::Serialize;

use super::access::required_id;
use super::service::ChatService;
use crate::macros::keyword_enum;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::Section;

keyword_enum!(AssistantMessages, "a choice of messages" { Answers = "answers", All = "all" });
keyword_enum!(Scope, "a scope" { Global = "global", Guild = "guild" });
keyword_enum!(Activity, "a type of activity" {
    Playing = "playing",
    Watching = "watching",
    Listening = "listening",
    Competing = "competing",
});

const MAX_RESULT_LENGTH: u32 = 1000;

/// A file passes through drover's memory.
const MAX_FILE_SIZE_MB: f64 = 100.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ChatOutput {
    pub tool_results: bool,
    pub tool_result_max_length: u32,
    pub system_status: bool,
    pub errors: bool,
    pub result_summary: bool,
    pub typing_indicator: bool,
    /// Empty for none.
    pub acknowledge_emoji: String,
    pub progress_indicator: bool,
    assistant_messages: AssistantMessages,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ChatAttachments {
    pub enabled: bool,
    pub max_file_size_mb: f64,
    pub max_files_per_message: u32,
    allowed_types: Vec<String>,
    /// A path within the workspace.
    pub download_dir: String,
    pub cleanup_after_processing: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Presence {
    activity_type: Activity,
    pub activity_message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CommandRegistration {
    scope: Scope,
    /// `None` under the global scope.
    pub guild_id: Option<String>,
}

impl ChatOutput {
    /// Whether what the model says between its tool calls is posted too.
    pub fn posts_every_turn(&self) -> bool {
        self.assistant_messages == AssistantMessages::All
    }

    pub(super) fn read(output: &mut Section, service: ChatService) -> Self {
        let is_slack = service == ChatService::Slack;
        let emoji: Option<String> = output.get("acknowledge_emoji");
        if let Some(problem) = emoji.as_deref().and_then(|emoji| unusable_emoji(emoji, service)) {
            output.warn("acknowledge_emoji", problem);
        }
        let default_emoji = if is_slack { "hourglass_flowing_sand" } else { "👀" };
        Self {
            tool_results: output.get("tool_results").unwrap_or(true),
            tool_result_max_length: output
                .get("tool_result_max_length")
                .unwrap_or(900)
                .min(MAX_RESULT_LENGTH),
            system_status: output.get("system_status").unwrap_or(true),
            errors: output.get("errors").unwrap_or(true),
            result_summary: output.or_default("result_summary"),
            typing_indicator: !is_slack && output.get("typing_indicator").unwrap_or(true),
            acknowledge_emoji: emoji.as_deref().unwrap_or(default_emoji).trim_matches(':').into(),
            progress_indicator: output.get("progress_indicator").unwrap_or(true),
            assistant_messages: output.get("assistant_messages").unwrap_or(AssistantMessages::Answers),
        }
    }
}

impl ChatAttachments {
    /// The limit on one file.
    pub fn max_bytes(&self) -> u64 {
        (self.max_file_size_mb * f64::from(1 << 20)) as u64
    }

    /// Whether `allowed_types` covers a media type, which may have parameters.
    pub fn allows(&self, media_type: &str) -> bool {
        let media_type = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        self.allowed_types.iter().any(|allowed| match allowed.strip_suffix('*') {
            Some(start) => start == "*/" || media_type.starts_with(&start.to_ascii_lowercase()),
            None => allowed.eq_ignore_ascii_case(&media_type),
        })
    }

    pub(super) fn read(attachments: &mut Section, service: ChatService) -> Self {
        let download_dir =
            attachments.get("download_dir").unwrap_or_else(|| format!(".{service}-attachments"));
        let mut parts =
            Path::new(&download_dir).components().filter(|part| *part != Component::CurDir).peekable();
        if parts.peek().is_none() || !parts.all(|part| matches!(part, Component::Normal(_))) {
            let message = "`download_dir` is not a folder within the workspace";
            attachments.conflict("download_dir", diagnostic(message, "write a relative path with no `..`"));
        }
        let default_types = || ["image/*", "application/pdf", "text/*"].map(String::from).into();
        Self {
            enabled: attachments.or_default("enabled"),
            max_file_size_mb: attachments
                .get::<f64>("max_file_size_mb")
                .unwrap_or(10.0)
                .min(MAX_FILE_SIZE_MB),
            max_files_per_message: attachments.get("max_files_per_message").map_or(5, NonZeroU32::get),
            allowed_types: attachments.get("allowed_types").unwrap_or_else(default_types),
            cleanup_after_processing: attachments.get("cleanup_after_processing").unwrap_or(true),
            download_dir,
        }
    }
}

impl Presence {
    /// Discord's number for its type of activity.
    pub fn activity_code(&self) -> u8 {
        match self.activity_type {
            Activity::Playing => 0,
            Activity::Listening => 2,
            Activity::Watching => 3,
            Activity::Competing => 5,
        }
    }

    pub(super) fn read(presence: &mut Section) -> Option<Self> {
        let activity_type = presence.get("activity_type").unwrap_or(Activity::Playing);
        Some(Self { activity_type, activity_message: presence.get("activity_message")? })
    }
}

impl CommandRegistration {
    pub(super) fn read(registration: &mut Section) -> Self {
        let scope = registration.get("scope").unwrap_or(Scope::Global);
        registration.get::<String>("guild_id");
        let guild_id =
            (scope == Scope::Guild).then(|| required_id(registration, "guild_id", ChatService::Discord));
        Self { scope, guild_id: guild_id.flatten() }
    }
}

fn unusable_emoji(emoji: &str, service: ChatService) -> Option<Diagnostic> {
    let name = emoji.trim_matches(':');
    match service {
        ChatService::Slack => (!name.is_ascii())
            .then(|| diagnostic("Slack takes an emoji by its name", "write one like `eyes`")),
        ChatService::Discord => (!name.is_empty() && name.is_ascii() && !name.contains(':')).then(|| {
            diagnostic(
                "Discord takes no emoji by its name alone",
                "write it as 👀, or a guild's own as `NAME:ID`",
            )
        }),
    }
}
