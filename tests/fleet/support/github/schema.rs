//! Holds the stand-in, and what it is sent, to GitHub's published routes and schemas.

use std::collections::HashMap;
use std::sync::LazyLock;

use jsonschema::Validator;
use serde_json::{Map, Value, json};

use crate::support::script;

pub static PUBLISHED: LazyLock<Option<Value>> =
    LazyLock::new(|| std::fs::read_to_string(script("github-schemas", &[])?).ok()?.parse().ok());

#[derive(Default)]
pub struct Schemas {
    validators: HashMap<String, Validator>,
    /// Each way in which a request or an answer did not fit.
    pub violations: Vec<String>,
}

impl Schemas {
    /// `known`, with every other field that the schema requires.
    pub fn whole(&mut self, name: &str, known: Value) -> Value {
        let schema = &PUBLISHED.as_ref().unwrap()["schemas"][name];
        let value = filled(schema, schema, Some(known));
        self.check(name, &value);
        value
    }

    /// Fields that the schema does not name count as a violation too.
    pub fn check(&mut self, name: &str, value: &Value) {
        let validator = self.validators.entry(name.into()).or_insert_with(|| {
            let mut schema = PUBLISHED.as_ref().unwrap()["schemas"][name].clone();
            schema["additionalProperties"] = false.into();
            for part in
                schema.get_mut("$defs").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut)
            {
                part["additionalProperties"] = false.into();
            }
            jsonschema::validator_for(&schema).unwrap()
        });
        self.violations.extend(validator.validate(value).err().map(|error| format!("{name}: {error:.300}")));
    }

    pub fn check_route(&mut self, method: &str, path: &str, query: &HashMap<String, String>) {
        let fits = |route: &Value| {
            let pattern: Vec<_> = route["path"].as_str().unwrap().split('/').collect();
            // The name of a branch has slashes of its own.
            let is_open_ended =
                ["{branch}", "{ref}"].contains(pattern.last().unwrap()) && !pattern.contains(&"commits");
            let parts: Vec<_> =
                path.splitn(if is_open_ended { pattern.len() } else { usize::MAX }, '/').collect();
            route["method"] == method
                && parts.len() == pattern.len()
                && pattern.iter().zip(parts).all(|(wanted, part)| wanted.starts_with('{') || *wanted == part)
                && query.keys().all(|name| route["parameters"].as_array().unwrap().contains(&json!(name)))
        };
        if !PUBLISHED.as_ref().unwrap()["routes"].as_array().unwrap().iter().any(fits) {
            self.violations.push(format!("the route {method} {path} {query:?}"));
        }
    }
}

fn filled(root: &Value, schema: &Value, known: Option<Value>) -> Value {
    if let Some(target) = schema["$ref"].as_str() {
        return filled(root, root.pointer(&target[1..]).unwrap(), known);
    }
    let can_be = |one: &&Value| {
        one["const"] != "<UNSET>"
            && !(one["type"] == "string" && known.as_ref().is_some_and(Value::is_object))
    };
    if known == Some(Value::Null) {
        return Value::Null;
    }
    if let Some(choice) = schema["anyOf"].as_array().and_then(|all| all.iter().find(can_be)) {
        return filled(root, choice, known);
    }
    match (schema["type"].as_str(), known) {
        (Some("object"), known) => {
            let mut known = known.and_then(|known| known.as_object().cloned()).unwrap_or_default();
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let names: Vec<_> = required.map(String::from).chain(known.keys().cloned()).collect();
            for name in names {
                let value = filled(root, &schema["properties"][&name], known.remove(&name));
                known.insert(name, value);
            }
            known.into()
        }
        (Some("array"), Some(Value::Array(items))) => {
            items.into_iter().map(|item| filled(root, &schema["items"], Some(item))).collect()
        }
        (_, Some(known)) => known,
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        (Some("string"), _) if schema["format"] == "date-time" => json!("2027-01-01T00:00:00Z"),
        (Some("string"), _) => json!("any"),
        (Some("integer" | "number"), _) => json!(1),
        (Some("boolean"), _) => json!(false),
        (Some("array"), _) => json!([]),
        _ => Value::Null,
    }
}
