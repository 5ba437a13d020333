//! The pieces that a JSON Schema is made of.

use serde_json::{Value, json};

pub(crate) fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

pub(crate) fn text() -> Value {
    json!({"type": ["string", "integer", "boolean", "null"]})
}

/// A single value of this schema, or text that matches `as_text`, or text with a variable in it.
pub(crate) fn scalar(schema: Value, as_text: &str) -> Value {
    json!({"anyOf": [schema, {"type": ["string", "null"], "pattern": format!(r"\$\{{|^({as_text})$")}]})
}

pub(crate) fn list(item: Value) -> Value {
    json!({"type": ["array", "null"], "items": item})
}

pub(crate) fn map(value: Value) -> Value {
    json!({"type": ["object", "null"], "additionalProperties": value})
}

pub(crate) fn either(one: Value, other: Value) -> Value {
    json!({"anyOf": [one, other]})
}
