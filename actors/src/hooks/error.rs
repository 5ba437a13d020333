//! Why a hook was not delivered, and whether to try again.

use std::time::Duration;

/// Why a try failed.
pub(super) struct DeliveryError {
    pub why: String,
    pub retry: Retry,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retry {
    Never,
    Soon,
    After(Duration),
}

impl From<String> for DeliveryError {
    fn from(why: String) -> Self {
        Self { why, retry: Retry::Never }
    }
}
