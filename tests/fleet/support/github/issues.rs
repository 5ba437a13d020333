//! The stand-in's issues. `writer` has write access, and everyone else can read.

use axum::response::Response;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Call, State};

#[derive(Default)]
pub struct Issues {
    all: Vec<Issue>,
    /// The type of the error that GraphQL answers with.
    pub graphql_error: Option<&'static str>,
    /// It counts the changes, each of which takes a second and gets an id.
    clock: i64,
}

#[derive(Default)]
pub struct Issue {
    pub labels: Vec<String>,
    pub comments: Vec<Value>,
    author: String,
    body: String,
    is_pull: bool,
    events: Vec<Value>,
    updated: i64,
    edited: Option<i64>,
}

fn time(second: i64) -> Value {
    json!(Timestamp::from_second(1_790_000_000 + second).unwrap())
}

impl Issues {
    pub fn get(&self, number: u64) -> &Issue {
        &self.all[number as usize - 1]
    }

    pub fn open(&mut self, author: &str, body: &str) -> u64 {
        self.all.push(Issue { author: author.into(), body: body.into(), ..Issue::default() });
        self.change(self.all.len() as u64);
        self.all.len() as u64
    }

    /// A pull request is an issue too.
    pub fn open_pull(&mut self) -> u64 {
        let number = self.open("drover", "");
        self.change(number).is_pull = true;
        number
    }

    pub fn label(&mut self, by: &str, number: u64, name: &str) {
        if !self.get(number).labels.iter().any(|label| label == name) {
            self.record(by, number, json!({"event": "labeled", "label": {"name": name}}))
                .labels
                .push(name.into());
        }
    }

    pub fn rename(&mut self, by: &str, number: u64) {
        self.record(by, number, json!({"event": "renamed"}));
    }

    pub fn edit(&mut self, number: u64, body: &str) {
        let issue = self.change(number);
        (issue.body, issue.edited) = (body.into(), Some(issue.updated));
    }

    pub fn comment(&mut self, by: &str, number: u64, body: &str) -> Value {
        let issue = self.change(number);
        issue.comments.push(json!({"id": issue.updated, "user": {"login": by}, "body": body}));
        issue.comments.last().unwrap().clone()
    }

    pub(super) fn last_edit(&self, request: &Value) -> Value {
        assert!(request["query"].as_str().unwrap().contains("{ lastEditedAt }"));
        if let Some(kind) = self.graphql_error {
            return json!({"errors": [{"type": kind, "message": kind}]});
        }
        let edited = self.get(request["variables"]["number"].as_u64().unwrap()).edited;
        json!({"data": {"repository": {"issue": {"lastEditedAt": edited.map(time)}}}})
    }

    fn record(&mut self, by: &str, number: u64, mut event: Value) -> &mut Issue {
        let issue = self.change(number);
        (event["id"], event["created_at"], event["actor"]) =
            (issue.updated.into(), time(issue.updated), json!({"login": by}));
        issue.events.push(event);
        issue
    }

    fn change(&mut self, number: u64) -> &mut Issue {
        self.clock += 1;
        let issue = &mut self.all[number as usize - 1];
        issue.updated = self.clock;
        issue
    }

    fn labels(&self, number: u64) -> Vec<Value> {
        self.get(number).labels.iter().map(|name| json!({"name": name})).collect()
    }

    fn describe(&self, number: u64) -> Value {
        let Issue { author, body, updated, is_pull, .. } = self.get(number);
        let mut issue = json!({
            "id": number, "number": number, "state": "open", "title": "A task", "body": body, "user": {"login": author},
            "labels": self.labels(number), "updated_at": time(*updated),
        });
        if *is_pull {
            issue["pull_request"] = json!({});
        }
        issue
    }
}

impl State {
    pub(super) fn route_issues(&mut self, call: &Call, method: &str, path: &[&str]) -> Option<Response> {
        let issues = &mut self.issues;
        let number = path.get(1).and_then(|number| number.parse().ok()).unwrap_or_default();
        Some(match (method, path) {
            ("GET", ["issues"]) => {
                assert_eq!([&call.query["sort"], &call.query["direction"]], ["updated", "desc"]);
                let mut found: Vec<_> = (1..=issues.all.len() as u64).collect();
                found.retain(|number| issues.get(*number).labels.contains(&call.query["labels"]));
                found.sort_by_key(|number| -issues.get(*number).updated);
                let found = found.into_iter().map(|number| issues.describe(number)).collect();
                self.page(call, |_| "Issue", found)
            }
            ("GET", ["issues", _]) => self.one(call, "Issue", self.issues.describe(number)),
            ("GET", ["issues", _, "events"]) => {
                self.page(call, schema_of_event, self.issues.get(number).events.clone())
            }
            ("GET", ["issues", _, "comments"]) => {
                self.page(call, |_| "IssueComment", self.issues.get(number).comments.clone())
            }
            ("POST", ["issues", _, "comments"]) => {
                self.schemas.check("ReposOwnerRepoIssuesIssueNumberCommentsPostBody", &call.body);
                let comment = issues.comment("writer", number, call.body["body"].as_str()?);
                self.one(call, "IssueComment", comment)
            }
            ("PATCH", ["issues", "comments", id]) => {
                self.schemas.check("ReposOwnerRepoIssuesCommentsCommentIdPatchBody", &call.body);
                let mut all = issues.all.iter_mut().flat_map(|issue| &mut issue.comments);
                let comment = all.find(|comment| comment["id"] == id.parse::<u64>().unwrap())?;
                comment["body"] = call.body["body"].clone();
                let comment = comment.clone();
                self.one(call, "IssueComment", comment)
            }
            ("POST", ["issues", _, "labels"]) => {
                self.schemas.check("ReposOwnerRepoIssuesIssueNumberLabelsPostBodyOneof0", &call.body);
                issues.label("writer", number, call.body["labels"][0].as_str()?);
                self.page(call, |_| "Label", self.issues.labels(number))
            }
            ("DELETE", ["issues", _, "labels", name]) => {
                let name = form_urlencoded::parse(name.as_bytes()).next()?.0;
                let index = issues.get(number).labels.iter().position(|label| *label == name)?;
                issues
                    .record("writer", number, json!({"event": "unlabeled", "label": {"name": name}}))
                    .labels
                    .remove(index);
                self.page(call, |_| "Label", self.issues.labels(number))
            }
            ("GET", ["labels"]) => self.page(call, |_| "Label", vec![json!({"name": "ready"})]),
            ("GET", ["collaborators", login, "permission"]) if !login.contains('%') => {
                let permission = if *login == "writer" { "write" } else { "read" };
                self.one(call, "RepositoryCollaboratorPermission", json!({"permission": permission}))
            }
            _ => return None,
        })
    }
}

fn schema_of_event(event: &Value) -> &str {
    match event["event"].as_str() {
        Some("labeled") => "LabeledIssueEvent",
        Some("unlabeled") => "UnlabeledIssueEvent",
        _ => "RenamedIssueEvent",
    }
}
