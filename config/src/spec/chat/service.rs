//! The services that a bot can be on.

use crate::macros::keyword_enum;

keyword_enum!(#[non_exhaustive] #[derive(Hash, PartialOrd, Ord)] ChatService, "a chat service" {
    Slack = "slack",
    Discord = "discord",
});

impl ChatService {
    /// Its name, as people write it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Slack => "Slack",
            Self::Discord => "Discord",
        }
    }
}
