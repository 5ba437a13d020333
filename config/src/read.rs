//! Reads typed values out of a tree. A value that cannot be read is reported and comes back as
//! `None`, so reading goes on and every mistake is found in one run.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use crate::environment::Environment;
use crate::paths::without_dots;
use crate::problem::{Diagnostic, Report, diagnostic};
use crate::schema_parts;
use crate::tree::{Node, Value};

/// What a list's item or a map's entry counts for, beside its text, towards the limit on the whole config.
const ITEM_BYTES: usize = 64;

const MAX_UNKNOWN_KEYS_NAMED: usize = 20;

/// A type that can be read from a node, and that has a JSON Schema.
pub(crate) trait Read: Sized {
    fn read(field: Field) -> Option<Self>;

    fn schema() -> Json {
        schema_parts::text()
    }
}

/// A node, with what is needed to read it and to report its mistakes.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub node: &'a Node,
    pub report: &'a Report,
    pub environment: &'a Environment,
}

/// A map with a fixed set of keys. The keys that it was asked for are the known ones.
pub(crate) struct Section<'a> {
    /// The map, or the one above it where the section is absent.
    field: Field<'a>,
    present: bool,
    known: Vec<&'static str>,
    /// The section's schema, filled in only while one is being recorded.
    schema: Json,
}

impl<'a> Field<'a> {
    pub fn read<T: Read>(self) -> Option<T> {
        T::read(self)
    }

    pub fn error(self, diagnostic: Diagnostic) {
        self.report.error(&self.node.origin, diagnostic);
    }

    pub fn error_if_final(self, diagnostic: Diagnostic) {
        self.report.error_if_final(&self.node.origin, diagnostic);
    }

    pub fn check<T>(self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.error(diagnostic)).ok()
    }

    /// Reads any scalar as text, so that `5` and `"5"` mean the same.
    pub fn parse<T>(self, parse: impl FnOnce(&str) -> Result<T, Diagnostic>) -> Option<T> {
        let text = match &self.node.value {
            Value::Float(number) => number.to_string(),
            _ => self.read()?,
        };
        self.check(parse(text.trim()))
    }

    pub fn is_map(self) -> bool {
        self.node.entries().is_some()
    }

    pub fn section<T>(self, read: impl FnOnce(&mut Section<'a>) -> T) -> T {
        if !self.is_map() {
            self.expected::<()>("a map", "write `key: value` lines under it, indented");
        }
        let mut section = Section::new(self, true);
        let result = read(&mut section);
        section.refuse_unknown_keys();
        if let Some(schema) = self.report.schema() {
            schema.replace(section.into_schema());
        }
        result
    }

    pub fn list<T>(self, read: impl FnMut(Field<'a>) -> Option<T>) -> Option<Vec<T>> {
        let Value::List(items) = &self.node.value else {
            return self.expected("a list", "write `[one, two]`, or one `- item` a line");
        };
        if !self.has_room_for(items.len() * ITEM_BYTES) {
            return None;
        }
        Some(items.iter().filter(|node| !node.is_null()).map(|node| self.at(node)).filter_map(read).collect())
    }

    /// Reads a map whose keys the user chooses.
    pub fn named<T>(self, mut read: impl FnMut(&str, Field<'a>) -> Option<T>) -> Option<IndexMap<String, T>> {
        let Some(entries) = self.node.entries() else {
            return self.expected("a map", "write `name: value` lines under it, indented");
        };
        if !self.has_room_for(entries.keys().map(|key| key.len() + ITEM_BYTES).sum()) {
            return None;
        }
        let entries = entries.iter().filter(|(_, entry)| !entry.node.is_null());
        let named =
            entries.filter_map(|(key, entry)| Some((key.to_string(), read(key, self.at(&entry.node))?)));
        let mut named: IndexMap<_, _> = named.collect();
        // It lasts as long as the config, for each of thousands of agents.
        named.shrink_to_fit();
        Some(named)
    }

    /// Resolves `~`, and a relative path against the folder of the file that this node came from.
    pub fn resolve(self, path: &str) -> Result<PathBuf, Diagnostic> {
        let base = self.node.origin.file().parent().unwrap_or(Path::new("/"));
        let joined = match Path::new(path).strip_prefix("~") {
            _ if path.is_empty() => {
                return Err(diagnostic("the path is empty", "write a path, or remove the key"));
            }
            Ok(rest) => {
                let no_home = || diagnostic("`~` is used, but HOME is not set", "write the whole path");
                self.environment.home().ok_or_else(no_home)?.join(rest)
            }
            Err(_) => base.join(path),
        };
        Ok(without_dots(&joined))
    }

    pub fn at(self, node: &'a Node) -> Self {
        Self { node, ..self }
    }

    pub fn warn(self, diagnostic: Diagnostic) {
        self.report.warn(&self.node.origin, diagnostic);
    }

    fn has_room_for(self, bytes: usize) -> bool {
        self.report.has_room_for(&self.node.origin, bytes)
    }

    fn expected<T>(self, kind: &str, help: &str) -> Option<T> {
        let found = match &self.node.value {
            Value::Invalid => return None,
            Value::Null => "nothing",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
            _ => "a single value",
        };
        self.check(Err(diagnostic(format!("expected {kind}, found {found}"), help)))
    }
}

impl<'a> Section<'a> {
    fn new(field: Field<'a>, present: bool) -> Self {
        Self { field, present, known: Vec::new(), schema: Json::Null }
    }

    /// As [`Self::field`], for a value that is read in a way of its own.
    pub fn field_with_schema(
        &mut self,
        key: &'static str,
        schema: impl FnOnce() -> Json,
    ) -> Option<Field<'a>> {
        if self.field.report.schema().is_some() && self.schema["properties"][key].is_null() {
            self.schema["properties"][key] = schema();
        }
        self.field(key)
    }

    /// Lets the schema take an old spelling of a key, which is renamed before it is read.
    pub fn alias(&mut self, old: &'static str, key: &str) {
        if self.field.report.schema().is_some() {
            self.schema["properties"][old] = self.schema["properties"][key].clone();
        }
    }

    fn into_schema(mut self) -> Json {
        for key in self.known {
            if self.schema["properties"][key].is_null() {
                self.schema["properties"][key] = json!({});
            }
        }
        self.schema["type"] = json!(["object", "null"]);
        self.schema["additionalProperties"] = false.into();
        self.schema
    }

    /// The value of `key`. A null counts as absent.
    pub fn field(&mut self, key: &'static str) -> Option<Field<'a>> {
        if !self.known.contains(&key) {
            self.known.push(key);
        }
        if !self.present {
            return None;
        }
        let entry = self.field.node.entries()?.get(key)?;
        Some(self.field.at(&entry.node)).filter(|field| !field.node.is_null())
    }

    /// Whether `key` is there, if only with a null.
    pub fn is_written(&self, key: &str) -> bool {
        self.present && self.field.node.entries().is_some_and(|entries| entries.contains_key(key))
    }

    pub fn get<T: Read>(&mut self, key: &'static str) -> Option<T> {
        self.field_with_schema(key, T::schema)?.read()
    }

    pub fn or_default<T: Read + Default>(&mut self, key: &'static str) -> T {
        self.get(key).unwrap_or_default()
    }

    pub fn require<T: Read>(&mut self, key: &'static str, example: &str) -> Option<T> {
        if self.field(key).is_none() && self.field.is_map() {
            self.field
                .error_if_final(diagnostic(format!("`{key}` is missing"), format!("add `{key}: {example}`")));
        }
        self.get(key)
    }

    /// Reads a nested section. An absent one reads as empty, and so yields its defaults.
    pub fn section<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Section<'a>) -> T) -> T {
        match self.field(key) {
            Some(field) => field.section(read),
            None => {
                let mut empty = Section::new(self.field, false);
                let result = read(&mut empty);
                self.field_with_schema(key, || empty.into_schema());
                result
            }
        }
    }

    /// Reports a clash between keys at `key`, or at the section if that key took its default.
    pub fn conflict(&mut self, key: &'static str, diagnostic: Diagnostic) {
        self.field(key).unwrap_or(self.field).error_if_final(diagnostic);
    }

    pub fn warn(&mut self, key: &'static str, diagnostic: Diagnostic) {
        let entry = self.field(key).and_then(|_| self.field.node.entries()?.get(key));
        if let Some(entry) = entry {
            self.field.report.warn(&entry.key, diagnostic);
        }
    }

    /// Accepts a key that has no effect, with a warning if it is written.
    pub fn ignore(&mut self, key: &'static str, why: &str) {
        self.warn(
            key,
            diagnostic(format!("`{key}` has no effect: {why}"), "remove it to silence this warning"),
        );
    }

    fn refuse_unknown_keys(&self) {
        let entries = self.field.node.entries().into_iter().flatten();
        let unknown = entries.filter(|(key, _)| !self.known.contains(&key.as_ref()));
        let count = unknown.clone().count();
        self.field.has_room_for(count * ITEM_BYTES);
        if count > MAX_UNKNOWN_KEYS_NAMED {
            let message = format!("{count} keys are unknown, of which only the first are named");
            self.field.error(diagnostic(message, "check that this is the right file"));
        }
        for (key, entry) in unknown.take(MAX_UNKNOWN_KEYS_NAMED) {
            if self.field.has_room_for(key.len() + self.known.len() * ITEM_BYTES) {
                let diagnostic = diagnostic(format!("unknown key `{key}`"), suggest(key, &self.known));
                self.field.report.error(&entry.key, diagnostic);
            }
        }
    }
}

/// Help that names the option which `word` most resembles, or else all of them.
pub(crate) fn suggest(word: &str, options: &[&str]) -> String {
    did_you_mean(word, options).unwrap_or_else(|| format!("write one of: {}", options.join(", ")))
}

/// Help that names the option which `word` most resembles, if one is close enough.
pub(crate) fn did_you_mean(word: &str, options: &[&str]) -> Option<String> {
    let normalize = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let word = normalize(word);
    if word.len() >= 100 {
        return None;
    }
    let similarity = |option: &str| strsim::normalized_damerau_levenshtein(&word, &normalize(option));
    let closest = options.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)))?;
    (similarity(closest) >= 0.6).then(|| format!("did you mean `{closest}`?"))
}

impl Read for String {
    fn read(field: Field) -> Option<Self> {
        match &field.node.value {
            Value::Text(text) if text.contains('\0') => {
                field.check(Err(diagnostic("the text holds a NUL character", "remove it")))
            }
            Value::Text(text) => field.has_room_for(text.len()).then(|| text.to_string()),
            Value::Bool(flag) => Some(flag.to_string()),
            Value::Integer(number) => Some(number.to_string()),
            // By now `1.10` has become 1.1.
            Value::Float(_) => {
                field.check(Err(diagnostic("expected text, found a decimal number", "put it in quotes")))
            }
            _ => field.expected("a single value", "write it on the key's line, in quotes if it holds `: `"),
        }
    }
}

impl Read for bool {
    fn schema() -> Json {
        schema_parts::scalar(json!({"type": "boolean"}), "true|false|yes|no|on|off")
    }

    fn read(field: Field) -> Option<Self> {
        field.parse(|text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(diagnostic(format!("`{text}` is neither true nor false"), "write `true` or `false`")),
        })
    }
}

impl Read for NonZeroU32 {
    fn schema() -> Json {
        schema_parts::scalar(json!({"type": "integer", "minimum": 1}), "[0-9]+")
    }

    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            text.parse().map_err(|_| {
                diagnostic(format!("`{text}` is not a count"), "write a whole number, 1 or more")
            })
        })
    }
}

impl Read for u32 {
    fn schema() -> Json {
        schema_parts::scalar(json!({"type": "integer", "minimum": 0}), "[0-9]+")
    }

    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            text.parse().map_err(|_| {
                diagnostic(format!("`{text}` is not a count"), "write a whole number, 0 or more")
            })
        })
    }
}

impl Read for f64 {
    fn schema() -> Json {
        schema_parts::scalar(json!({"type": "number", "exclusiveMinimum": 0}), "[0-9.]+")
    }

    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
            number.ok_or_else(|| {
                diagnostic(format!("`{text}` is not a number above zero"), "write one like `1.5`")
            })
        })
    }
}

impl Read for PathBuf {
    fn read(field: Field) -> Option<Self> {
        field.parse(|path| field.resolve(path))
    }
}

impl<T: Read> Read for Vec<T> {
    fn schema() -> Json {
        schema_parts::list(T::schema())
    }

    fn read(field: Field) -> Option<Self> {
        field.list(T::read)
    }
}

impl<T: Read> Read for IndexMap<String, T> {
    fn schema() -> Json {
        schema_parts::map(T::schema())
    }

    fn read(field: Field) -> Option<Self> {
        field.named(|_, field| field.read())
    }
}

impl Read for Json {
    fn schema() -> Json {
        json!({})
    }

    fn read(field: Field) -> Option<Self> {
        Some(match &field.node.value {
            Value::Null => Self::Null,
            Value::Bool(flag) => (*flag).into(),
            Value::Float(number) => (*number).into(),
            Value::Integer(number) => serde_json::Number::from_i128(*number).into(),
            Value::List(_) => field.read::<Vec<Self>>()?.into(),
            Value::Map(_) => field.read::<IndexMap<String, Self>>()?.into_iter().collect(),
            Value::Text(_) | Value::Invalid => field.read::<String>()?.into(),
        })
    }
}

/// The schema of a section, recorded from the keys that `read` asks it for.
pub(crate) fn section_schema(read: impl FnOnce(Field)) -> Json {
    let report = Report::recording_schema();
    let environment = Environment::default();
    if let Some(node) = crate::yaml::parse(Path::new("/"), String::new(), &environment, &report) {
        read(Field { node: &node, report: &report, environment: &environment });
    }
    report.into_schema()
}
