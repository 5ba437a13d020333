//! Which of a message's files its job gets.

use drover_config::ChatAttachments;

use crate::job::Attachment;

/// Those within the limits, and a sentence for each of the others.
pub(super) fn screen(all: Vec<Attachment>, limits: &ChatAttachments) -> (Vec<Attachment>, Vec<String>) {
    let (mut taken, mut skipped) = (Vec::new(), Vec::new());
    for file in all {
        let why = if !limits.enabled {
            "`attachments.enabled` is off".into()
        } else if !limits.allows(&file.media_type) {
            format!("`attachments.allowed_types` does not cover the type `{:.60}`", file.media_type)
        } else if file.bytes > limits.max_bytes() {
            format!("it is over the limit of {} MB", limits.max_file_size_mb)
        } else if taken.len() >= limits.max_files_per_message as usize {
            format!("a message may bring {} files", limits.max_files_per_message)
        } else {
            taken.push(file);
            continue;
        };
        skipped.push(format!("The file {:.100} was left out, as {why}.", file.name));
    }
    (taken, skipped)
}
