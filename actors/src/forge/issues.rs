//! Issues and their history.

use drover_config::Forge;
use hyper::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::Client;
use super::error::{ForgeError, RATE_LIMIT_WAIT, found};
use super::labels::{Label, is_same_label};
use super::people::Login;
use crate::support::text::digest;

const LAST_EDIT_QUERY: &str = "query($owner: String!, $name: String!, $number: Int!) { \
    repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt } } }";

#[derive(Deserialize)]
pub(crate) struct Issue {
    pub id: u64,
    pub number: u64,
    pub title: String,
    pub body: Option<String>,
    #[serde(default, rename = "user")]
    pub author: Login,
    pub updated_at: Timestamp,
    state: String,
    labels: Option<Vec<Label>>,
    pull_request: Option<IgnoredAny>,
}

/// The open issues that have a label, oldest first.
#[derive(Default)]
pub(crate) struct Listing {
    pub issues: Vec<Listed>,
    /// Whether two readings in a row have agreed. One that the forge changes between its pages may miss an issue.
    is_settled: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Listed {
    pub number: u64,
    pub updated_at: Timestamp,
    /// Stands for its title and its body.
    pub text_digest: String,
}

/// An entry in an issue's history.
pub(crate) struct IssueEvent {
    /// A later event has a higher one.
    pub id: u64,
    pub actor: Login,
    pub at: Timestamp,
    pub kind: EventKind,
}

pub(crate) enum EventKind {
    Labelled(String),
    Unlabelled(String),
    Renamed,
    Other,
}

/// What a forge tells of the last edit of an issue's body.
pub(crate) enum LastEdit {
    Never,
    At(Timestamp),
    Unknown,
}

/// An event as either forge has it.
#[derive(Deserialize)]
struct RawEvent {
    id: u64,
    event: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    actor: Option<Login>,
    #[serde(default)]
    user: Login,
    created_at: Timestamp,
    body: Option<String>,
    label: Option<Label>,
}

impl Issue {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    pub fn has_label(&self, name: &str) -> bool {
        self.labels_named(name).next().is_some()
    }

    /// Whether it has the label `name`, and Gitea has removed `other` to make room for that.
    pub fn has_label_that_displaces(&self, name: &str, other: &str) -> bool {
        self.labels_named(name).any(|label| label.displaces(other))
    }

    fn labels_named(&self, name: &str) -> impl Iterator<Item = &Label> {
        self.labels.iter().flatten().filter(move |label| is_same_label(&label.name, name))
    }
}

impl Client {
    /// Brings `listing` up to date. On GitHub, that takes one request while nothing changes: whatever changes moves to
    /// the first page.
    pub async fn list_labelled(&self, label: &str, listing: &mut Listing) -> Result<(), ForgeError> {
        let spelling = self.filter_for(label).await?;
        let mut query = match self.forge {
            Forge::Github => vec![("state", "open"), ("sort", "updated"), ("direction", "desc")],
            _ => vec![("state", "open"), ("type", "issues")],
        };
        query.extend(spelling.as_deref().map(|name| ("labels", name)));
        let mut pages = self.pages("issues", &query)?;
        let mut issues = Vec::new();
        while let Some(page) = pages.next(Option::<Vec<Issue>>::unwrap_or_default).await? {
            if page.is_unchanged && listing.is_settled {
                return Ok(());
            }
            listing.is_settled = false;
            // Gitea lists every issue for a label that does not exist, and GitHub lists pull requests too.
            let wanted =
                page.body.iter().filter(|issue| issue.has_label(label) && issue.pull_request.is_none());
            issues.extend(wanted.map(Listed::from));
        }
        issues.sort_by_key(|issue| issue.number);
        issues.dedup_by_key(|issue| issue.number);
        *listing = Listing { is_settled: issues == listing.issues, issues };
        Ok(())
    }

    /// `None` if it has been deleted, or moved to another repository.
    pub async fn issue(&self, number: u64) -> Result<Option<Issue>, ForgeError> {
        let issue: Option<Issue> = found(self.get(&format!("issues/{number}")).await)?;
        Ok(issue.filter(|issue| issue.number == number))
    }

    /// Oldest first.
    pub async fn issue_events(&self, number: u64) -> Result<Vec<IssueEvent>, ForgeError> {
        let list = if self.forge == Forge::Github { "events" } else { "timeline" };
        let mut events: Vec<RawEvent> = self.list(&format!("issues/{number}/{list}")).await?;
        events.sort_by_key(|event| event.id);
        Ok(events.into_iter().map(IssueEvent::from).collect())
    }

    /// Only GitHub tells, and only through GraphQL.
    pub async fn last_edit(&self, number: u64) -> Result<LastEdit, ForgeError> {
        let (Forge::Github, Some((owner, name))) = (self.forge, self.project.split_once('/')) else {
            return Ok(LastEdit::Unknown);
        };
        let path = if self.api_url.ends_with("/api/v3") { "/../graphql" } else { "/graphql" };
        let variables = json!({"owner": owner, "name": name, "number": number});
        let query = json!({"query": LAST_EDIT_QUERY, "variables": variables});
        let answer: Value = match self.call(Method::POST, path, &[], Some(&query)).await {
            Err(ForgeError::Refused { .. }) => return Ok(LastEdit::Unknown),
            other => other?.body,
        };
        let error = &answer["errors"][0];
        let why =
            format!("GitHub's GraphQL API answered: {:.300}", error["message"].as_str().unwrap_or_default());
        match (error["type"].as_str(), answer["data"]["repository"]["issue"].get("lastEditedAt")) {
            (Some("FORBIDDEN" | "INSUFFICIENT_SCOPES" | "NOT_FOUND"), _) => Ok(LastEdit::Unknown),
            (Some("RATE_LIMITED" | "RATE_LIMIT"), _) => {
                Err(ForgeError::Transient { why, wait: Some(RATE_LIMIT_WAIT) })
            }
            _ if !error.is_null() => Err(ForgeError::Transient { why, wait: None }),
            (_, Some(Value::Null)) => Ok(LastEdit::Never),
            (_, time) => Ok(time
                .and_then(|time| Timestamp::deserialize(time).ok())
                .map_or(LastEdit::Unknown, LastEdit::At)),
        }
    }

    /// Removes the label, unless it has gone already.
    pub async fn remove_label(&self, issue: &Issue, name: &str) -> Result<(), ForgeError> {
        for label in issue.labels_named(name) {
            self.remove_one_label(issue.number, label).await?;
        }
        Ok(())
    }
}

impl From<&Issue> for Listed {
    fn from(issue: &Issue) -> Self {
        let text_digest = digest(json!([issue.title, issue.body]).to_string());
        Self { number: issue.number, updated_at: issue.updated_at, text_digest }
    }
}

impl From<RawEvent> for IssueEvent {
    fn from(raw: RawEvent) -> Self {
        let kind = match (raw.event.or(raw.kind).as_deref(), raw.label) {
            (Some("labeled"), Some(label)) => EventKind::Labelled(label.name),
            (Some("label"), Some(label)) if raw.body.as_deref() == Some("1") => {
                EventKind::Labelled(label.name)
            }
            (Some("unlabeled" | "label"), Some(label)) => EventKind::Unlabelled(label.name),
            (Some("renamed" | "change_title"), _) => EventKind::Renamed,
            _ => EventKind::Other,
        };
        Self { id: raw.id, actor: raw.actor.unwrap_or(raw.user), at: raw.created_at, kind }
    }
}
