//! Opens or updates the one pull request of a branch.

use drover_config::Forge;
use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::body::with_section;
use super::client::{Client, Repository};
use super::error::ForgeError;
use super::pages::MAX_PAGES;

const MAX_URL_BYTES: usize = 2000;

/// What one job has to say in a branch's pull request.
pub(crate) struct Proposal<'a> {
    pub branch: &'a str,
    pub base: &'a str,
    /// The title and the draft state count only for a new one, since people may have changed them.
    pub title: &'a str,
    pub draft: bool,
    /// Without any, a pull request that people have closed stands.
    pub has_new_commits: bool,
    /// The job's part of the description.
    pub section: &'a str,
    /// Text that only this section holds, by which a second try finds the first.
    pub marker: &'a str,
}

#[derive(Deserialize)]
struct Pull {
    number: u64,
    html_url: String,
    body: Option<String>,
    head: Head,
}

#[derive(Deserialize)]
struct Head {
    #[serde(rename = "ref")]
    name: String,
    repo: Option<Repository>,
}

impl Client {
    /// Returns the pull request's address. Doing it again changes nothing.
    pub async fn propose(&self, proposal: &Proposal<'_>) -> Result<String, ForgeError> {
        let Repository { full_name: project, empty: false, .. } = self.repository().await? else {
            return Err(ForgeError::Transient {
                why: "the forge has not seen the push yet".into(),
                wait: None,
            });
        };
        let has_section = |pull: &Pull| pull.body.as_ref().is_some_and(|body| body.contains(proposal.marker));
        let is_settled = |closed: &Pull| has_section(closed) || !proposal.has_new_commits;
        let pull = match self.pulls_of(&project, proposal.branch, "open", MAX_PAGES).await?.pop() {
            Some(pull) if has_section(&pull) => pull,
            Some(pull) => self.append(&project, pull, proposal.section).await?,
            // An earlier try may have opened one, which someone has closed since.
            None => match self
                .pulls_of(&project, proposal.branch, "closed", 1)
                .await?
                .into_iter()
                .find(is_settled)
            {
                Some(pull) => pull,
                None => self.open(&project, proposal).await?,
            },
        };
        let url =
            reqwest::Url::parse(&pull.html_url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.map(String::from).filter(|url| url.len() <= MAX_URL_BYTES).ok_or_else(|| {
            ForgeError::refused(format!("the forge gave no web address for pull request {}", pull.number))
        })
    }

    /// Fails unless the token may at least read the repository's pull requests.
    pub async fn check_pulls(&self) -> Result<(), ForgeError> {
        match self.repository().await? {
            Repository { empty: true, .. } => Ok(()),
            Repository { full_name, .. } => self.pulls_of(&full_name, "none", "open", 1).await.map(drop),
        }
    }

    /// The branch's pull requests in this state, from the first of up to `pages` pages that has any.
    async fn pulls_of(
        &self,
        project: &str,
        branch: &str,
        state: &str,
        pages: usize,
    ) -> Result<Vec<Pull>, ForgeError> {
        let head = format!("{}:{branch}", project.split('/').next().unwrap_or_default());
        let filter = match self.forge {
            Forge::Github => [("head", head.as_str()), self.page_size()],
            // Gitea cannot filter by branch. Only the closed ones have their order changed, as it is not stable.
            _ => [("sort", if state == "open" { "oldest" } else { "recentupdate" }), self.page_size()],
        };
        for page in (1..=pages).map(|page| page.to_string()) {
            let query = [&filter[..], &[("state", state), ("page", &page)]].concat();
            let mut reply =
                self.call::<Vec<Pull>>(Method::GET, &format!("/repos/{project}/pulls"), &query, None).await?;
            // Anyone can offer a branch of the same name from a fork.
            reply.body.retain(|Pull { head, .. }| {
                head.name == branch && head.repo.as_ref().is_some_and(|repo| repo.full_name == project)
            });
            if !reply.body.is_empty() || reply.next_page.is_none() {
                return Ok(reply.body);
            }
        }
        Ok(Vec::new())
    }

    async fn open(&self, project: &str, proposal: &Proposal<'_>) -> Result<Pull, ForgeError> {
        let Proposal { branch, base, title, draft, section, .. } = *proposal;
        let mut body = json!({"title": title, "head": branch, "base": base, "body": section});
        match self.forge {
            Forge::Github => body["draft"] = draft.into(),
            _ if draft => body["title"] = format!("WIP: {title}").into(),
            _ => {}
        }
        let error = match self.call(Method::POST, &format!("/repos/{project}/pulls"), &[], Some(&body)).await
        {
            Ok(reply) => return Ok(reply.body),
            Err(error) => error,
        };
        // Either status may mean that there is one by now.
        if let ForgeError::Refused {
            status: Some(StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY),
            why,
        } = &error
            && !self.pulls_of(project, branch, "open", MAX_PAGES).await?.is_empty()
        {
            return Err(ForgeError::Transient { why: why.clone(), wait: None });
        }
        Err(error)
    }

    async fn append(&self, project: &str, pull: Pull, section: &str) -> Result<Pull, ForgeError> {
        let body = json!({"body": with_section(pull.body.as_deref().unwrap_or_default(), section)});
        let path = format!("/repos/{project}/pulls/{}", pull.number);
        Ok(self.call(Method::PATCH, &path, &[], Some(&body)).await?.body)
    }
}
