//! The `when` of a hook or a stage: whether a path into JSON leads to something true, as JavaScript has it.
//!
//! It works on the text, since an agent's JSON can be far larger parsed.

use std::collections::HashMap;

use serde_json::value::RawValue;

/// Whether `keys` lead to a true value in `json`, which has no space around it.
pub(crate) fn is_true<'a>(json: &str, mut keys: impl Iterator<Item = &'a str>) -> bool {
    match keys.try_fold(json.to_owned(), |json, key| step(&json, key)).as_deref() {
        None | Some("null" | "false" | "\"\"") => false,
        Some(other) => other.parse() != Ok(0.0),
    }
}

fn step(json: &str, key: &str) -> Option<String> {
    let items = || serde_json::from_str::<Vec<&RawValue>>(json).ok();
    Some(match (json.chars().next()?, key) {
        ('[', "length") => items()?.len().to_string(),
        ('"', "length") => serde_json::from_str::<String>(json).ok()?.len().to_string(),
        ('[', index) => items()?.get(index.parse::<usize>().ok()?)?.to_string(),
        _ => serde_json::from_str::<HashMap<String, &RawValue>>(json).ok()?.get(key)?.to_string(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn truth_is_as_in_javascript() {
        let json =
            r#"{"no": false, "zero": -0.0, "empty": "", "none": [], "list": [null, {"n": 1}], "text": "0"}"#;
        let is_true = |path: &str| super::is_true(json, path.split('.'));
        for path in ["none", "list.1.n", "list.length", "text", "text.length"] {
            assert!(is_true(path), "{path}");
        }
        for path in
            ["no", "zero", "empty", "empty.length", "none.length", "list.0", "list.2", "text.x", "x.y"]
        {
            assert!(!is_true(path), "{path}");
        }
    }
}
