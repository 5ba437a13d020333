//! The variables of a container's processes.

use std::collections::BTreeMap;
use std::path::Path;

use drover_config::Credential;

use super::interface::Profile;
use super::paths::{HOME, PROJECT};
use crate::launcher::api::DEFAULT_API;
use crate::launcher::context::LaunchContext;
use crate::launcher::zone;

const TOOL_SEARCH: &str = "ENABLE_TOOL_SEARCH";

#[derive(Clone)]
pub(super) struct Variables(BTreeMap<String, String>);

impl Variables {
    /// What every process gets: what the host passes on, and over that `docker.env`. None is a credential.
    pub fn new(context: &LaunchContext, profile: &Profile) -> Self {
        let (fleet, mut all) = (&context.fleet, Self(BTreeMap::new()));
        fleet.container_variables().for_each(|(name, value)| all.set(name, value));
        // Only with both does `claude` keep a session in the one mounted folder when it enters a worktree.
        all.set("CLAUDE_CONFIG_DIR", &format!("{HOME}/.claude"));
        all.set("CLAUDE_CODE_PROJECT_DIR_NAME", PROJECT);
        if profile.is_mapped_root {
            // Otherwise `claude` refuses `bypassPermissions`.
            all.set("IS_SANDBOX", "1");
        }
        if let Some(zone) = zone::of_jobs(fleet) {
            all.set("TZ", &zone);
        }
        let is_allowed = |name: &str| Credential::variables().all(|withheld| withheld != name);
        let own = context.agent.docker.env.iter().filter(|(name, _)| is_allowed(name));
        own.for_each(|(name, value)| all.set(name, value));
        all.set("HOME", HOME);
        all
    }

    /// Adds what `claude` needs, but for its credential.
    pub fn add_for_claude(&mut self, context: &LaunchContext, profile: &Profile, credential: &Credential) {
        // In an image of the user's, /tmp may not be open to all.
        self.set("CLAUDE_CODE_TMPDIR", &format!("{HOME}/.cache"));
        if profile.access.through_gateway {
            // Such traffic goes to other hosts, where a placeholder is of no use.
            self.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
            // `claude` turns this off for any address but Anthropic's, and cannot see that this one leads there.
            if profile.access.upstream == DEFAULT_API {
                self.set_default(TOOL_SEARCH, "true");
            }
        }
        profile.certificates.iter().for_each(|(name, value)| self.set_default(name, value));
        match credential {
            // The default model goes by the plan, which a bare token does not tell.
            Credential::Login(login) => login.plan().for_each(|(name, value)| self.set_default(name, value)),
            Credential::Provider(provider) => {
                let host = context
                    .fleet
                    .environment
                    .iter()
                    .filter_map(|(name, value)| name.to_str().zip(value.to_str()));
                let is_needed = |name: &str| provider.prefixes.iter().any(|prefix| name.starts_with(prefix));
                host.filter(|(name, _)| is_needed(name))
                    .for_each(|(name, value)| self.set_default(name, value));
                self.set(provider.switch, "1");
            }
            Credential::Secret(..) | Credential::NoneFound => {}
        }
    }

    /// The name of the job's time zone, with the host's file for it.
    pub fn zone_file(&self) -> Option<(&str, Vec<u8>)> {
        let name = self.get("TZ").filter(|name| jiff::tz::TimeZone::get(name).is_ok() && *name != "UTC")?;
        Some((name, std::fs::read(Path::new("/usr/share/zoneinfo").join(name)).ok()?))
    }

    /// A variable's value. An empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.into(), value.into());
    }

    pub fn set_default(&mut self, name: &str, value: &str) {
        if self.get(name).is_none() {
            self.set(name, value);
        }
    }

    pub fn into_list(self) -> Vec<(String, String)> {
        self.0.into_iter().collect()
    }
}
