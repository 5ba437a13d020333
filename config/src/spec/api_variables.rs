//! The variables that tell `claude` where the API is, and which secret to send it.

pub(crate) const BASE_URL: &str = "ANTHROPIC_BASE_URL";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SecretKind {
    ApiKey,
    BearerToken,
    SubscriptionToken,
}

impl SecretKind {
    pub(crate) const ALL: [Self; 3] = [Self::ApiKey, Self::BearerToken, Self::SubscriptionToken];

    pub fn variable(self) -> &'static str {
        match self {
            Self::ApiKey => "ANTHROPIC_API_KEY",
            Self::BearerToken => "ANTHROPIC_AUTH_TOKEN",
            Self::SubscriptionToken => "CLAUDE_CODE_OAUTH_TOKEN",
        }
    }
}
