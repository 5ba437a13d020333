//! The variables that a fleet sees.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

/// The process's variables, plus those of `.env` once a fleet is loaded.
///
/// The process's own environment is never changed, so a reload sees an edited `.env`.
#[derive(Clone, Default, PartialEq)]
pub struct Environment {
    variables: BTreeMap<OsString, Value>,
    /// The API key that Claude Code keeps after a Console login, as it was when the fleet was loaded.
    console_key: Option<String>,
}

/// A variable's value. It is checked for UTF-8 once, since a config can name a long value many times.
#[derive(Clone, PartialEq)]
enum Value {
    Text(String),
    NotUtf8(OsString),
}

impl Value {
    fn new(value: OsString) -> Self {
        value.into_string().map_or_else(Self::NotUtf8, Self::Text)
    }

    fn as_os_str(&self) -> &OsStr {
        match self {
            Self::Text(text) => text.as_ref(),
            Self::NotUtf8(value) => value,
        }
    }
}

impl Environment {
    pub fn of_process() -> Self {
        std::env::vars_os().collect()
    }

    /// A variable's value. An empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    pub fn home(&self) -> Option<&Path> {
        self.get("HOME").map(Path::new)
    }

    /// Claude Code's own folder.
    pub fn claude_folder(&self) -> Option<PathBuf> {
        self.get("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(|| Some(self.home()?.join(".claude")))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.variables.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    pub(crate) fn set(&mut self, name: String, value: String) {
        self.variables.insert(name.into(), Value::Text(value));
    }

    /// A variable's value, even if that is empty.
    pub(crate) fn raw(&self, name: &str) -> Option<&str> {
        match self.variables.get(OsStr::new(name))? {
            Value::Text(text) => Some(text),
            Value::NotUtf8(_) => None,
        }
    }

    pub(crate) fn console_key(&self) -> Option<&str> {
        self.console_key.as_deref()
    }

    pub(crate) fn set_console_key(&mut self, key: Option<String>) {
        self.console_key = key;
    }
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let variables =
            variables.into_iter().map(|(name, value)| (name.into(), Value::new(value.into()))).collect();
        Self { variables, console_key: None }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.variables.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn a_value_that_is_not_utf8_is_passed_on_but_not_read() {
        let variables = [("A", OsStr::from_bytes(b"caf\xe9")), ("B", OsStr::new("café"))];
        let environment = Environment::from_iter(variables);
        assert_eq!([environment.get("A"), environment.get("B")], [None, Some("café")]);
        assert!(environment.iter().eq(variables.map(|(name, value)| (OsStr::new(name), value))));
    }
}
