//! The JSON Schema of the files. It is what the types ask for when they read an empty map, so it cannot
//! drift from what loads.

use std::path::Path;

use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::load;
use crate::read::section_schema;
use crate::schema_parts::reference;
use crate::spec::{Agent, AgentContext, FLEET_ONLY_KEYS, Zone};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Fleet,
    Agent,
}

/// The JSON Schema for one kind of file, or with `None` for a file of either kind.
pub fn json_schema(kind: Option<FileKind>) -> Value {
    let zone = Zone(TimeZone::UTC);
    let context =
        AgentContext { file: Path::new("/"), fleet_path: &[], zone: &zone, has_subscription: false };
    let layer = section_schema(|field| drop(Agent::read(field, &context)));
    let mut agent = layer.clone();
    agent["required"] = json!(["name"]);
    if let Some(docker) = agent["properties"]["docker"]["properties"].as_object_mut() {
        docker.retain(|key, _| !FLEET_ONLY_KEYS.contains(&key.as_str()));
    }
    let mut fleet = section_schema(load::record_fleet_schema);
    for file in [&mut agent, &mut fleet] {
        file["patternProperties"] = json!({"^x-": {}});
    }
    let (mut root, definitions) = match kind {
        Some(FileKind::Agent) => (agent, json!({})),
        Some(FileKind::Fleet) => (fleet, json!({"layer": layer})),
        None => (
            json!({"anyOf": [reference("fleet"), reference("agent")]}),
            json!({"fleet": fleet, "agent": agent, "layer": layer}),
        ),
    };
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["definitions"] = definitions;
    root
}
