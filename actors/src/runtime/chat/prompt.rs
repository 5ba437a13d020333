//! Adds a message's attachments to its prompt, and for a new session the messages before it.

use drover_config::Bot;

use super::{earlier, files};
use crate::chat::{Api, api_of};
use crate::job::{Attachment, ExitReason, Failure, SessionPlan};
use crate::launcher::{LaunchContext, Launcher};
use crate::runtime::spec::PromptSource;
use crate::support::text::quote_as_data;

/// A longer text file is stored, as any other file is.
const MAX_INLINE_CHARS: usize = 50_000;

/// What the model is told of its surroundings.
pub(in crate::runtime) fn briefing(context: &LaunchContext) -> Option<String> {
    let service = context.chat.as_ref()?.address.service.title();
    Some(format!(
        "The user's messages come from a conversation on {service}, in which several people may write. Your last \
         message is posted there as the answer."
    ))
}

/// Fails if an attachment cannot be had, since the answer would be about a file that the model has not seen.
pub(in crate::runtime) async fn complete(
    context: &LaunchContext,
    launcher: &dyn Launcher,
    session: SessionPlan,
    source: &mut PromptSource,
) -> Result<(), Failure> {
    let Some((origin, bot)) = context.chat_bot() else {
        let has_files = context.chat.as_ref().is_some_and(|origin| !origin.attachments.is_empty());
        let why = "cannot fetch the message's attachments, as the agent is no longer on its chat";
        return if has_files { Err(ExitReason::Error.because(why)) } else { Ok(()) };
    };
    let (PromptSource::Given(prompt) | PromptSource::CarryOn { task: prompt, .. }) = source else {
        return Ok(());
    };
    let api = api_of(bot, &context.fleet.environment).map_err(|why| ExitReason::Error.because(why))?;
    for (index, file) in origin.attachments.iter().enumerate() {
        prompt.text = attach(context, launcher, (&*api, bot), (index, file), &prompt.text).await?;
    }
    if session == SessionPlan::Fresh {
        match earlier::messages(context, &*api, origin, bot).await {
            Ok(earlier) if earlier.is_empty() => {}
            Ok(earlier) => {
                let with_note = format!("{}\n\nThese messages came before it in the chat.", prompt.text);
                prompt.text = quote_as_data(&with_note, "earlier-messages", &earlier);
            }
            Err(why) => {
                context.job.warn(format!("the model is not shown the chat's earlier messages: {why}"))
            }
        }
    }
    Ok(())
}

pub(in crate::runtime) async fn clean_up(context: &LaunchContext, launcher: &dyn Launcher) {
    let Some((origin, Bot { attachments, .. })) = context.chat_bot() else { return };
    if attachments.cleanup_after_processing && !origin.attachments.is_empty() {
        let args = ["remove", &attachments.download_dir, folder_name(context)];
        if let Err(why) = files::call(context, launcher, &args, &[], 0).await {
            context
                .job
                .warn(format!("the attachments in {} were not removed: {why}", attachments.download_dir));
        }
    }
}

/// A retry has its files where its session was told that they are.
fn folder_name(context: &LaunchContext) -> &str {
    context.first_attempt.as_ref().unwrap_or(context.job.id()).as_str()
}

/// Returns `prompt` with the file's text, or with its path.
async fn attach(
    context: &LaunchContext,
    launcher: &dyn Launcher,
    (api, bot): (&dyn Api, &Bot),
    (index, file): (usize, &Attachment),
    prompt: &str,
) -> Result<String, Failure> {
    let name = files::safe_name(&file.name);
    let content = api.download(file, bot.attachments.max_bytes() as usize).await.map_err(|error| {
        ExitReason::Error
            .because(format!("cannot fetch the attachment {name}: {error}"))
            .transient_if(error.may_pass())
    })?;
    let text = str::from_utf8(&content).ok().filter(|_| file.media_type.starts_with("text/"));
    if let Some(text) = text.filter(|text| text.chars().count() <= MAX_INLINE_CHARS) {
        return Ok(quote_as_data(&format!("{prompt}\n\nThe file {name} is attached."), "attachment", text));
    }
    let (folder, name) = (
        format!("{}/{}", bot.attachments.download_dir, folder_name(context)),
        format!("{}-{name}", index + 1),
    );
    files::call(context, launcher, &["store", &folder, &name], &content, 0).await.map_err(|why| {
        ExitReason::Error.because(format!("cannot store the attachment {name} in {folder}: {why}"))
    })?;
    Ok(format!("{prompt}\n\nA file is attached, and is stored at {folder}/{name}"))
}
