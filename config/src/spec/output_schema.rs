//! `output_schema`: the JSON Schema of a job's structured output.

use std::path::{Path, PathBuf};

use jsonschema::{ValidationError, Validator};
use serde::Serialize;
use serde_json::Value as Json;

use super::schema_dialect;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read};
use crate::tree::{Node, Value};
use crate::{schema_parts, text, yaml};

/// `claude` takes the schema only as an argument, which Linux limits to 128 KiB.
const MAX_BYTES: usize = 64 << 10;

/// A valid schema for an object. It is compiled at each use, so that an idle agent holds no validator.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct OutputSchema {
    json: Json,
    #[serde(skip)]
    pub(crate) file: Option<PathBuf>,
}

impl OutputSchema {
    pub fn json(&self) -> &Json {
        &self.json
    }

    /// The error is the first way in which `output` does not fit, if that is cheap to find.
    pub fn check(&self, output: &Json) -> Result<(), String> {
        let validator = compile(&self.json).map_err(|error| error.to_string())?;
        // To explain a failed choice, the validator gathers every error of every branch. For a nested output, the
        // time and memory that takes are exponential.
        let text = self.json.to_string();
        if text.contains("\"anyOf\":") || text.contains("\"oneOf\":") {
            return validator
                .is_valid(output)
                .then_some(())
                .ok_or("its log has what the model answered".into());
        }
        validator.validate(output).map_err(|error| format!("{}{}", error.masked(), position(&error)))
    }

    /// The `type` that a dotted path leads to, if the schema plainly says. The error is a key that leads nowhere.
    pub(crate) fn type_at<'a>(&'a self, path: &'a str) -> Result<Option<&'a str>, &'a str> {
        let mut schema = &self.json;
        for key in path.split('.') {
            schema = match (schema["type"].as_str(), schema.get("properties")) {
                (Some("array" | "string"), _) if key == "length" => return Ok(Some("integer")),
                (Some("array"), _) if key.parse::<usize>().is_ok() => &schema["items"],
                (Some("object"), Some(properties)) => properties.get(key).ok_or(key)?,
                (Some("object") | None, _) => return Ok(None),
                (Some(_), _) => return Err(key),
            };
        }
        Ok(schema["type"].as_str())
    }

    fn new(mut json: Json, file: Option<PathBuf>) -> Result<Self, Diagnostic> {
        // That is how generators write a named or recursive type.
        if json["$ref"].is_string() && json["type"].is_null() {
            json["type"] = "object".into();
        }
        if json["type"] != "object" {
            let help = "write `type: object` at its top, and put a list under `properties`";
            return Err(diagnostic("`output_schema` must describe an object", help));
        }
        if json.to_string().len() > MAX_BYTES {
            return Err(diagnostic("`output_schema` is over the limit of 64 KiB", "shorten it"));
        }
        schema_dialect::conform(&mut json, "")?;
        compile(&json).map_err(|error| {
            let message = format!("`output_schema` is not valid: {error:.300}{}", position(&error));
            diagnostic(message, "write a JSON Schema of draft 7 that is complete in itself")
        })?;
        Ok(Self { json, file })
    }
}

impl Read for OutputSchema {
    fn schema() -> Json {
        schema_parts::either(schema_parts::text(), schema_parts::map(Json::schema()))
    }

    fn read(field: Field) -> Option<Self> {
        if field.is_map() {
            return field.check(Self::new(to_json(field, field.node)?, None));
        }
        let file: PathBuf = field.read()?;
        field.check(Self::new(read_file(field, &file)?, Some(file)))
    }
}

fn read_file(field: Field, file: &Path) -> Option<Json> {
    let unreadable = |why: String| {
        let help = "name a JSON or YAML file, relative to this one, or write the schema here";
        diagnostic(format!("cannot read {}: {why}", file.display()), help)
    };
    let text = field.check(text::read(file).map_err(unreadable))?;
    if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return field.check(serde_json::from_str(&text).map_err(|error| unreadable(error.to_string())));
    }
    to_json(field, &yaml::parse(file, text, field.environment, field.report)?)
}

/// The node with its nulls, which elsewhere count as absent and in a schema are values.
fn to_json(field: Field, node: &Node) -> Option<Json> {
    match &node.value {
        Value::List(items) => items.iter().map(|item| to_json(field, item)).collect(),
        Value::Map(entries) => {
            entries.iter().map(|(key, entry)| Some((key.to_string(), to_json(field, &entry.node)?))).collect()
        }
        _ => field.at(node).read(),
    }
}

/// As in `claude`, `format` is only a note.
fn compile(schema: &Json) -> Result<Validator, ValidationError<'static>> {
    jsonschema::draft7::options().should_validate_formats(false).build(schema)
}

fn position(error: &ValidationError) -> String {
    match error.instance_path().as_str() {
        "" => String::new(),
        path => format!(", at {path:.200}"),
    }
}
