//! `output_schema`: the JSON Schema of a job's structured output.

use std::path::{Path, PathBuf};

use jsonschema::{ValidationError, Validator};
use serde::Serialize;
use serde_json::Value as Json;

use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read, did_you_mean};
use crate::tree::{Node, Value};
use crate::{schema_parts, text, yaml};

/// `claude` takes the schema only as an argument, which Linux limits to 128 KiB.
const MAX_BYTES: usize = 64 << 10;

/// The keywords of draft 7, which is all that `claude` takes, by what they hold.
const HOLD_SCHEMAS: &str =
    "additionalItems additionalProperties allOf anyOf contains else if items not oneOf propertyNames then";
const HOLD_NAMED_SCHEMAS: &str = "$defs definitions dependencies patternProperties properties";
const HOLD_VALUES: &str = "$comment $id $ref $schema const contentEncoding contentMediaType default deprecated \
    description enum examples exclusiveMaximum exclusiveMinimum format maxItems maxLength maxProperties maximum \
    minItems minLength minProperties minimum multipleOf pattern readOnly required title type uniqueItems writeOnly";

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

    /// The first way in which `output` does not fit.
    pub fn check(&self, output: &Json) -> Result<(), String> {
        let validator = compile(&self.json).map_err(|error| error.to_string())?;
        validator.validate(output).map_err(|error| format!("{}{}", error.masked(), position(&error)))
    }

    /// Whether the schema lists the keys of its object, and `key` is not among them.
    pub(crate) fn lacks(&self, key: &str) -> bool {
        self.json["properties"].as_object().is_some_and(|keys| !keys.contains_key(key))
    }

    fn new(mut json: Json, file: Option<PathBuf>) -> Result<Self, Diagnostic> {
        if json["type"] != "object" {
            let help = "write `type: object` at its top, and put a list under `properties`";
            return Err(diagnostic("`output_schema` must describe an object", help));
        }
        // Generators name a later draft by default, which `claude` refuses even where nothing of it is used.
        json.as_object_mut().map(|keys| keys.shift_remove("$schema"));
        if json.to_string().len() > MAX_BYTES {
            return Err(diagnostic("`output_schema` is over the limit of 64 KiB", "shorten it"));
        }
        check_keywords(&json)?;
        compile(&json).map_err(|error| {
            let message = format!("`output_schema` is not valid: {error:.300}{}", position(&error));
            diagnostic(message, "write a JSON Schema of draft 7, with no `$ref` to another file")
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

/// Refuses an unknown keyword. A validator would pass over it, and `claude` would not start.
fn check_keywords(schema: &Json) -> Result<(), Diagnostic> {
    if let Json::Array(schemas) = schema {
        return schemas.iter().try_for_each(check_keywords);
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let is_among = |keywords: &str| keywords.split(' ').any(|known| known == keyword);
        if is_among(HOLD_SCHEMAS) {
            check_keywords(value)?;
        } else if is_among(HOLD_NAMED_SCHEMAS) {
            value.as_object().into_iter().flatten().try_for_each(|(_, schema)| check_keywords(schema))?;
        } else if !is_among(HOLD_VALUES) {
            let known = [HOLD_SCHEMAS, HOLD_NAMED_SCHEMAS, HOLD_VALUES].join(" ");
            let help = did_you_mean(keyword, &known.split(' ').collect::<Vec<_>>())
                .unwrap_or_else(|| "remove it; `claude` takes only those of JSON Schema's draft 7".into());
            return Err(diagnostic(format!("`output_schema` has the unknown keyword `{keyword}`"), help));
        }
    }
    Ok(())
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
