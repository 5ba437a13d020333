//! What an agent's file says of itself, before it is part of a fleet.

use std::collections::BTreeSet;
use std::path::Path;

use crate::problem::{Position, Problems, Report, diagnostic};
use crate::secrets::Secrets;
use crate::spec::AgentName;
use crate::text;
use crate::tree::Value;
use crate::yaml::{as_written, variables};

#[derive(Debug)]
#[non_exhaustive]
pub struct AgentOutline {
    pub name: String,
    /// The variables whose values it asks for, as `${NAME}`.
    pub variables: BTreeSet<String>,
}

impl AgentOutline {
    pub fn read(file: &Path) -> Result<Self, Problems> {
        let report = Report::default();
        let refuse =
            |why: String, help: &str| report.error(Position::file(file, None), diagnostic(why, help));
        let read = || {
            let text = text::read(file)
                .map_err(|why| refuse(format!("cannot read it: {why}"), "mend the file"))
                .ok()?;
            let root = as_written(file, text, &report)?;
            let name = match root.entries()?.get("name").map(|entry| &entry.node.value) {
                Some(Value::Text(name)) => AgentName::check(name).map(|()| name.to_string()),
                _ => Err("it has no `name`".into()),
            };
            let name = name.map_err(|why| refuse(why, "write one, such as `name: scout`")).ok()?;
            Some(Self { name, variables: variables(&root) })
        };
        read().ok_or_else(|| report.finish(&Secrets::default()))
    }
}
