//! How an agent's jobs are paid for.

use crate::macros::keyword_enum;

keyword_enum!(Billing, "a way of billing" { Auto = "auto", Api = "api", Subscription = "subscription" });

impl Billing {
    /// What a job's cost means when it is billed this way.
    pub fn note(self) -> &'static str {
        match self {
            Self::Api => "charged by the token",
            Self::Subscription => "uses up the plan's limits; costs are API prices, and are not charged",
            Self::Auto => "decided by the credentials that are found",
        }
    }
}
