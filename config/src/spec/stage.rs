//! `then`: the stages that follow a schedule's job.

use std::num::NonZeroU32;

use serde::Serialize;

use super::AgentName;
use crate::macros::keyword_enum;
use crate::problem::diagnostic;
use crate::read::{Field, Read, section_schema};

keyword_enum!(#[non_exhaustive] OnFailure, "a response to a failure" { Stop = "stop", Continue = "continue" });

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stage {
    /// Its qualified name, once the fleet is loaded.
    pub agent: AgentName,
    pub prompt: Option<String>,
    /// This and `when` are dotted paths into the output of the run's first job.
    pub for_each: Option<String>,
    /// The most items of `for_each`.
    pub max: u32,
    pub when: Option<String>,
    /// Whether it runs after a failure in an earlier stage.
    pub on_failure: OnFailure,
}

struct OutputPath(String);

impl Read for Stage {
    fn schema() -> serde_json::Value {
        section_schema(|field| drop(Self::read(field)))
    }

    fn read(field: Field) -> Option<Self> {
        field.section(|stage| {
            let agent: Option<String> = stage.require("agent", "reviewer");
            let for_each = stage.get("for_each").map(|OutputPath(path)| path);
            let max = stage.get("max").map_or(100, NonZeroU32::get);
            if stage.field("for_each").is_none() {
                stage.ignore("max", "it limits the items of `for_each`");
            }
            let prompt: Option<String> = stage.get("prompt");
            if prompt.as_ref().is_some_and(|prompt| prompt.contains("{{item") || prompt.contains("{{ item")) {
                let help = "remove the placeholder; the item follows the prompt";
                stage.warn("prompt", diagnostic("a stage's prompt is not a template", help));
            }
            Some(Self {
                prompt,
                when: stage.get("when").map(|OutputPath(path)| path),
                on_failure: stage.get("on_failure").unwrap_or(OnFailure::Stop),
                agent: agent?.as_str().into(),
                for_each,
                max,
            })
        })
    }
}

impl Read for OutputPath {
    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            if text.split('.').any(str::is_empty) || text.contains(['[', '*', '{', '$', '<', '>', '=', '!']) {
                let help = "write keys with dots between them, such as `findings` or `findings.length`; \
                            there are no comparisons, so have the output hold a flag";
                return Err(diagnostic(format!("`{text}` is not a path into the output"), help));
            }
            Ok(Self(text.to_owned()))
        })
    }
}
