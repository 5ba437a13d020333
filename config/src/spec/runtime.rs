//! The runtimes, and what each can do.

use crate::macros::keyword_enum;
use crate::problem::diagnostic;
use crate::read::{Field, Read, Section, section_schema};
use crate::schema_parts;

use super::Billing;

keyword_enum!(RuntimeKind, "a runtime" { Sdk = "sdk", Cli = "cli" });

keyword_enum!(RuntimeChoice, "a runtime" { Sdk = "sdk", Cli = "cli", Auto = "auto" });

/// Something an agent can ask for that not every runtime supports.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Feature {
    Approvals,
    Standby,
}

impl Feature {
    fn key(self) -> &'static str {
        match self {
            Self::Approvals => "approvals",
            Self::Standby => "standby",
        }
    }
}

impl RuntimeKind {
    fn features(self) -> &'static [Feature] {
        match self {
            Self::Sdk => &[Feature::Approvals, Feature::Standby],
            Self::Cli => &[],
        }
    }

    /// Reads an agent's `runtime`, and refuses the features in `used` that it lacks. `auto` gives a reason.
    pub(super) fn choose(
        agent: &mut Section,
        used: &[Feature],
        billing: Billing,
        has_subscription: bool,
    ) -> (Self, Option<&'static str>) {
        let schema =
            || schema_parts::either(RuntimeChoice::schema(), section_schema(|field| _ = read_choice(field)));
        let (kind, reason) =
            match (agent.field_with_schema("runtime", schema).and_then(read_choice), used.first(), billing) {
                (None | Some(RuntimeChoice::Sdk), ..) => (Self::Sdk, None),
                (Some(RuntimeChoice::Cli), ..) => (Self::Cli, None),
                (_, Some(Feature::Approvals), _) => (Self::Sdk, Some("`approvals: ask` needs it")),
                (_, Some(Feature::Standby), _) => (Self::Sdk, Some("`standby` needs it")),
                (_, _, Billing::Api) => (Self::Sdk, Some("the agent has `billing: api`")),
                (_, _, Billing::Subscription) => (Self::Cli, Some("the agent has `billing: subscription`")),
                _ if has_subscription => {
                    (Self::Cli, Some("a subscription was found, and nothing needs the sdk"))
                }
                _ => (Self::Sdk, Some("no subscription was found")),
            };
        for key in
            used.iter().filter(|feature| !kind.features().contains(feature)).map(|feature| feature.key())
        {
            let help = format!("write `runtime: sdk`, or remove `{key}`");
            agent.conflict(key, diagnostic(format!("the {kind} runtime does not support `{key}`"), help));
        }
        (kind, reason)
    }
}

fn read_choice(field: Field) -> Option<RuntimeChoice> {
    if field.is_map() {
        field.section(|runtime| runtime.require("type", "sdk"))
    } else {
        RuntimeChoice::read(field)
    }
}
