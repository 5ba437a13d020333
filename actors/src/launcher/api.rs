//! How a job reaches the model's API.

pub(crate) const BASE_URL: &str = "ANTHROPIC_BASE_URL";

pub(crate) const DEFAULT_API: &str = "https://api.anthropic.com";
