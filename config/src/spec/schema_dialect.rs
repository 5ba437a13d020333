//! The part of JSON Schema that `claude` takes. It does not start with anything else, which a validator passes over.

use serde_json::Value;

use crate::problem::{Diagnostic, diagnostic};
use crate::read::did_you_mean;

/// The keywords of draft 7, by what they hold.
const HOLD_SCHEMAS: &str =
    "additionalItems additionalProperties allOf anyOf contains else if items not oneOf propertyNames then";
const HOLD_NAMED_SCHEMAS: &str = "$defs definitions dependencies patternProperties properties";
const HOLD_VALUES: &str = "$comment $id $ref const contentEncoding contentMediaType default deprecated \
    description enum examples exclusiveMaximum exclusiveMinimum format maxItems maxLength maxProperties maximum \
    minItems minLength minProperties minimum multipleOf pattern readOnly required title type uniqueItems writeOnly";

/// Drops the notes that generators add, and refuses any other keyword that `claude` does not know. `path` leads to
/// `schema`.
pub(super) fn conform(schema: &mut Value, path: &str) -> Result<(), Diagnostic> {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(schemas) => {
            return (0..)
                .zip(schemas)
                .try_for_each(|(index, schema)| conform(schema, &format!("{path}/{index}")));
        }
        _ => return Ok(()),
    };
    keywords.retain(|keyword, _| {
        !matches!(&**keyword, "$schema" | "discriminator") && !keyword.starts_with("x-")
    });
    for (keyword, value) in keywords {
        let path = format!("{path}/{keyword}");
        let is_among = |keywords: &str| keywords.split(' ').any(|known| known == keyword);
        if is_among(HOLD_SCHEMAS) {
            conform(value, &path)?;
        } else if is_among(HOLD_NAMED_SCHEMAS) {
            for (name, schema) in value.as_object_mut().into_iter().flatten() {
                if keyword == "patternProperties" {
                    check_pattern(name, &path)?;
                }
                conform(schema, &format!("{path}/{name}"))?;
            }
        } else if let ("pattern", Some(pattern)) = (&**keyword, value.as_str()) {
            check_pattern(pattern, &path)?;
        } else if !is_among(HOLD_VALUES) {
            let message = format!("`output_schema` has the unknown keyword `{keyword}`, at {path:.200}");
            return Err(diagnostic(message, instead_of(keyword)));
        }
    }
    Ok(())
}

fn check_pattern(pattern: &str, path: &str) -> Result<(), Diagnostic> {
    regress::Regex::with_flags(pattern, "u").map(drop).map_err(|error| {
        let help = "write it as JavaScript takes it under the flag `u`, which allows no needless backslash";
        diagnostic(format!("`output_schema` has a pattern that is not valid ({error}), at {path:.200}"), help)
    })
}

fn instead_of(keyword: &str) -> String {
    let known = [HOLD_SCHEMAS, HOLD_NAMED_SCHEMAS, HOLD_VALUES].join(" ");
    match keyword {
        "prefixItems" => "write that list as `items`, which is its name in draft 7".into(),
        "nullable" => "add \"null\" to the type, as in `type: [string, \"null\"]`".into(),
        _ => did_you_mean(keyword, &known.split(' ').collect::<Vec<_>>())
            .unwrap_or_else(|| "`claude` takes only the keywords of JSON Schema's draft 7".into()),
    }
}
