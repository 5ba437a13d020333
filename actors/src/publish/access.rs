//! What `drover doctor` asks of a repository and its forge.

use std::sync::Arc;

use drover_config::{Agent, Checkout, Fleet};

use crate::forge::Client;
use crate::git::{self, Branch, Mirror, Quarantine, Remote};
use crate::launcher::LaunchContext;
use crate::store::StateDir;

/// Says what the agent may do with the repository of its `checkout`, or what it lacks. It fetches and publishes
/// nothing, and keeps its files in `scratch`.
pub async fn check_repository(
    fleet: Arc<Fleet>,
    agent: Arc<Agent>,
    scratch: StateDir,
) -> Result<String, String> {
    let context = LaunchContext::interactive(fleet, agent, scratch);
    let spec = context.agent.checkout.as_deref().ok_or("the agent has no `checkout`")?;
    check(&context, spec).await.map_err(|why| context.fleet.secrets.redact(&why).into_owned())
}

async fn check(context: &LaunchContext, spec: &Checkout) -> Result<String, String> {
    git::check_version(context).await?;
    let remote = Remote::new(context, spec);
    let refs = Mirror::of(remote).list_remote().await?;
    let mut found = match refs.base(spec.base.as_deref())? {
        Some((name, _)) => format!("{} can be read, and jobs start from {name}", spec.repo),
        None => format!("{} can be read, and is empty", spec.repo),
    };
    let Some(publish) = &context.agent.publish else { return Ok(found) };

    let name = Branch::name_for(context);
    refs.check_room_for(&name)?;
    let branch = Branch { repo: spec.repo.clone(), name, base: None, remote: None, start: None };
    let quarantine = Quarantine::new(remote, &branch).await.map_err(|error| error.to_string())?;
    quarantine.try_push().await.map_err(|error| format!("cannot push to {}: {error}", spec.repo))?;
    found += "; a push would be let in";
    let client = match Client::for_pulls(&context.agent, &context.fleet.environment) {
        Err(_) if !publish.opens_pull_request() => return Ok(found),
        client => client?,
    };
    client.check_user().await.map_err(|error| error.to_string())?;
    if publish.opens_pull_request() {
        client.check_pulls().await.map_err(|error| error.to_string())?;
        found += "; the token can read its pull requests";
    }
    Ok(found)
}
