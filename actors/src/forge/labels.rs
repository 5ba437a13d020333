//! The labels of a repository. GitHub ignores their case, and so does drover; Gitea does not.

use drover_config::Forge;
use hyper::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::client::{Client, segment};
use super::error::{ForgeError, found};

#[derive(Deserialize)]
pub(crate) struct Label {
    #[serde(default)]
    id: u64,
    pub(super) name: String,
    /// On Gitea, an issue can have only one such label with the same start, such as `status/`.
    #[serde(default)]
    exclusive: bool,
    #[serde(skip)]
    is_of_organization: bool,
}

pub(crate) fn is_same_label(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

impl Label {
    pub(super) fn displaces(&self, other: &str) -> bool {
        let scopes = self.name.rsplit_once('/').zip(other.rsplit_once('/'));
        self.exclusive && scopes.is_some_and(|((own, _), (other, _))| is_same_label(own, other))
    }
}

impl Client {
    /// The labels of this name that an issue can get. On Gitea, those of the repository's organization count too.
    pub async fn labels_named(&self, name: &str) -> Result<Vec<Label>, ForgeError> {
        let mut labels: Vec<Label> = self.list("labels").await?;
        if self.forge == Forge::Gitea {
            let path = format!("/orgs/{}/labels", self.project.split('/').next().unwrap_or_default());
            let shared: Vec<Label> = match self.call(Method::GET, &path, &[], None).await {
                // The owner is a user, or the token may not read organizations.
                Err(ForgeError::Refused { .. }) => Vec::new(),
                other => other?.body,
            };
            labels.extend(shared.into_iter().map(|label| Label { is_of_organization: true, ..label }));
        }
        labels.retain(|label| is_same_label(&label.name, name));
        Ok(labels)
    }

    /// The name to filter a list of issues by. Gitea's filter knows only one label, and none of an organization.
    pub(super) async fn filter_for(&self, name: &str) -> Result<Option<String>, ForgeError> {
        if self.forge == Forge::Github {
            return Ok(Some(name.into()));
        }
        Ok(match &self.labels_named(name).await?[..] {
            [only] if !only.is_of_organization => Some(only.name.clone()),
            _ => None,
        })
    }

    /// Adds a label to an issue, and first to the repository if that lacks it.
    pub async fn add_label(&self, number: u64, name: &str) -> Result<(), ForgeError> {
        let add = async |name: &str| {
            let (path, body) = (format!("issues/{number}/labels"), json!({"labels": [name]}));
            let labels: Vec<Label> = self.in_repository(Method::POST, &path, Some(body)).await?;
            Ok(labels.iter().any(|label| is_same_label(&label.name, name)))
        };
        if add(name).await? {
            return Ok(());
        }
        // Gitea passes over a name that it does not know.
        let label = match self.labels_named(name).await?.pop() {
            Some(label) => label,
            None => {
                let label =
                    json!({"name": name, "color": "ededed", "description": "drover is working on this"});
                self.in_repository(Method::POST, "labels", Some(label)).await?
            }
        };
        let refused = || ForgeError::refused(format!("the forge did not add the label `{name}`"));
        add(&label.name).await?.then_some(()).ok_or_else(refused)
    }

    pub(super) async fn remove_one_label(&self, number: u64, label: &Label) -> Result<(), ForgeError> {
        let key = if self.forge == Forge::Github { label.name.clone() } else { label.id.to_string() };
        let path = format!("issues/{number}/labels/{}", segment(&key));
        found(self.in_repository::<IgnoredAny>(Method::DELETE, &path, None).await).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_is_ignored_in_any_alphabet() {
        assert!(is_same_label("Prêt", "PRÊT") && is_same_label("Готово", "готово"));
        assert!(!is_same_label("prêt", "pret"));
    }
}
