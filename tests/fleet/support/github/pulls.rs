//! The stand-in's pull requests, with their reviews, checks and branches.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{Call, State};

impl State {
    pub(super) fn route_pulls(&mut self, call: &Call, method: &str, path: &[&str]) -> Option<Response> {
        let document = self.documents.get(&path.join("/")).cloned();
        let list = document.clone().unwrap_or(json!([]));
        let items = list.as_array().cloned().unwrap_or_default();
        let index_of = |number: &str| {
            self.pulls.iter().position(|pull| pull["number"] == number.parse::<u64>().unwrap())
        };
        Some(match (method, path) {
            ("GET", ["pulls"]) => {
                let state = call.query.get("state").map_or("open", String::as_str);
                let mut found = self.pulls.clone();
                found.retain(|pull| {
                    pull["state"] == state
                        && call.query.get("head").is_none_or(|head| pull["head"]["label"] == *head)
                });
                for key in ["merged", "mergeable"] {
                    found.iter_mut().for_each(|pull| _ = pull.as_object_mut().unwrap().remove(key));
                }
                self.page(call, |_| "PullRequestSimple", found)
            }
            ("POST", ["pulls"]) => self.create_pull(&call.body),
            ("GET", ["pulls", number]) => {
                self.one(call, "PullRequest", self.pulls[index_of(number)?].clone())
            }
            ("PATCH", ["pulls", number]) => {
                let index = index_of(number)?;
                self.schemas.check("ReposOwnerRepoPullsPullNumberPatchBody", &call.body);
                self.pulls[index].as_object_mut().unwrap().extend(call.body.as_object().unwrap().clone());
                self.one(call, "PullRequest", self.pulls[index].clone())
            }
            ("GET", ["pulls", _, "reviews"]) => self.page(call, |_| "PullRequestReview", items),
            ("GET", ["pulls", _, "comments"]) => self.page(call, |_| "PullRequestReviewComment", items),
            ("GET", ["commits", _, "status"]) => {
                self.one(call, "CombinedCommitStatus", json!({"state": "pending", "statuses": list}))
            }
            ("GET", ["commits", _, "check-runs"]) => {
                self.one(call, "ReposOwnerRepoCommitsRefCheckRunsGetResponse200", json!({"check_runs": list}))
            }
            ("GET", ["actions", "jobs", id, "logs"]) => {
                (StatusCode::FOUND, [("location", format!("{}/{id}", self.log_url))]).into_response()
            }
            ("GET", ["branches", ..]) => self.one(call, "BranchWithProtection", document?),
            ("DELETE", ["git", "refs", "heads", name @ ..]) => {
                self.documents.remove(&format!("branches/{}", name.join("/")))?;
                StatusCode::NO_CONTENT.into_response()
            }
            _ => return None,
        })
    }

    fn create_pull(&mut self, body: &Value) -> Response {
        self.schemas.check("ReposOwnerRepoPullsPostBody", body);
        if self.pulls.iter().any(|pull| pull["head"]["ref"] == body["head"] && pull["state"] == "open") {
            let error = json!({"resource": "PullRequest", "code": "custom", "message": "A pull request already exists"});
            let answer = self
                .schemas
                .whole("ValidationError", json!({"message": "Validation Failed", "errors": [error]}));
            return (StatusCode::UNPROCESSABLE_ENTITY, Json(answer)).into_response();
        }
        let (number, head) = (self.issues.open_pull(), body["head"].as_str().unwrap_or_default());
        let pull = json!({
            "number": number, "state": "open", "html_url": format!("https://github.invalid/team/app/pull/{number}"),
            "title": body["title"], "body": body["body"], "draft": body["draft"], "base": {"ref": body["base"]},
            "head": {"ref": head, "label": format!("team:{head}"), "repo": {"full_name": "team/app"}},
            "mergeable": null,
        });
        self.pulls.push(pull.clone());
        (StatusCode::CREATED, Json(self.schemas.whole("PullRequest", pull))).into_response()
    }
}
