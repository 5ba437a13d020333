//! Parses YAML: a config file into a tree, or any other text into a serde type.

mod expand;
mod parse;

use serde::de::DeserializeOwned;

pub(crate) use expand::variables;
pub(crate) use parse::{as_written, parse};

/// Reads any YAML, with none of the rules of a fleet's files.
pub fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_yaml::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())
}
