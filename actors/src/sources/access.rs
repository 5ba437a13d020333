//! What `drover doctor` asks of a work source.

use drover_config::{Fleet, Forge, WorkSource};

use super::link::PollError;
use crate::forge::{Client, Listing};

/// What was found of a work source that can be polled.
#[non_exhaustive]
pub struct WorkSourceCheck {
    pub found: String,
    /// What would keep an issue from being taken, each with its fix.
    pub warnings: Vec<(String, String)>,
}

/// Fails with what is wrong, and after a semicolon what to do. It writes nothing.
pub async fn check_work_source(fleet: &Fleet, source: &WorkSource) -> Result<WorkSourceCheck, String> {
    check(fleet, source).await.map_err(|error| fleet.secrets.redact(&error.with_advice()).into_owned())
}

async fn check(fleet: &Fleet, source: &WorkSource) -> Result<WorkSourceCheck, PollError> {
    let client = Client::for_issues(source, &fleet.environment).map_err(PollError::Config)?;
    let (repo, ready, mut listing) = (&source.repo, &source.labels.ready, Listing::default());
    client.list_labelled(ready, &mut listing).await?;
    client.check_not_archived().await?;
    let mut warnings = Vec::new();
    // A token for issues alone may not read the repository itself.
    match client.repository().await.ok().and_then(|repository| repository.permissions) {
        Some(rights) if source.forge == Forge::Gitea && !rights.push => {
            let fix = "give that user write access".into();
            warnings.push((format!("the token's user may not set labels in {repo}"), fix));
        }
        Some(rights) if source.forge == Forge::Gitea && !rights.admin && source.allow.is_empty() => {
            warnings
                .push(("the token cannot tell who has write access".into(), client.how_to_learn_access()));
        }
        _ => {}
    }
    if listing.issues.is_empty() && client.labels_named(ready).await?.is_empty() {
        let fix = "create it there, or correct `work_source.labels.ready`".into();
        warnings.push((format!("{repo} has no label `{ready}`"), fix));
    }
    let found = format!(
        "the issues of {repo} can be read; open ones with the label `{ready}`: {}",
        listing.issues.len()
    );
    Ok(WorkSourceCheck { found, warnings })
}
