//! What a launcher is asked to start.

use drover_config::Credential;

pub(crate) struct Command<'a> {
    pub args: Vec<String>,
    pub variables: &'a [(&'a str, &'a str)],
    pub credential: &'a Credential,
}
