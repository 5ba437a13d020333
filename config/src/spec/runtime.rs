//! The runtimes, and what each can do.

use crate::problem::complaint;
use crate::read::{Field, Read, Section, shape_of_section};
use crate::shape;
use crate::words::words;

use super::Billing;

words!(RuntimeKind, "a runtime" { Sdk = "sdk", Cli = "cli" });

words!(Written, "a runtime" { Sdk = "sdk", Cli = "cli", Auto = "auto" });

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
        let shape = || shape::either(Written::schema(), shape_of_section(|field| _ = written(field)));
        let (kind, reason) = match (agent.shaped("runtime", shape).and_then(written), used.first(), billing) {
            (None | Some(Written::Sdk), ..) => (Self::Sdk, None),
            (Some(Written::Cli), ..) => (Self::Cli, None),
            (_, Some(Feature::Approvals), _) => (Self::Sdk, Some("`approvals: ask` needs it")),
            (_, Some(Feature::Standby), _) => (Self::Sdk, Some("`standby` needs it")),
            (_, _, Billing::Api) => (Self::Sdk, Some("the agent has `billing: api`")),
            (_, _, Billing::Subscription) => (Self::Cli, Some("the agent has `billing: subscription`")),
            _ if has_subscription => (Self::Cli, Some("a subscription was found, and nothing needs the sdk")),
            _ => (Self::Sdk, Some("no subscription was found")),
        };
        for key in
            used.iter().filter(|feature| !kind.features().contains(feature)).map(|feature| feature.key())
        {
            let help = format!("write `runtime: sdk`, or remove `{key}`");
            agent.conflict(key, complaint(format!("the {kind} runtime does not support `{key}`"), help));
        }
        (kind, reason)
    }
}

fn written(field: Field) -> Option<Written> {
    if field.is_map() {
        field.section(|runtime| runtime.require("type", "sdk"))
    } else {
        Written::read(field)
    }
}
