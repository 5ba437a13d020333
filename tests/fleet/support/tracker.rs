//! What people do with Gitea's issues and pull requests, and what they see there of drover.

use serde_json::{Value, json};

use super::{Gitea, World, http, text, until};

#[derive(Clone, Copy)]
pub enum Who {
    /// drover uses this user's token too.
    Owner,
    Writer,
    Reader,
}

impl Gitea {
    /// Starts one with the label `ready`, whose token the world has.
    pub fn for_issues(world: &mut World) -> Option<Self> {
        let gitea = Self::start(world)?;
        gitea.create_label("ready");
        world.variables.insert("GITEA_TOKEN", gitea.token.clone());
        Some(gitea)
    }

    /// `request` has a path below the repository's.
    #[track_caller]
    pub fn by(&self, who: Who, request: &str, body: Value) -> Value {
        let token = [&self.token, &self.writer_token, &self.other_token][who as usize];
        self.call_as(token, &request.replacen(' ', " /repos/team/app/", 1), body)
    }

    pub fn create_label(&self, name: &str) {
        self.by(Who::Owner, "POST labels", json!({"name": name, "color": "00ff00"}));
    }

    pub fn open_issue(&self, who: Who, body: &str) -> u64 {
        self.by(who, "POST issues", json!({"title": "A task", "body": body}))["number"].as_u64().unwrap()
    }

    /// An issue that the writer has opened and labelled `ready`.
    pub fn ready_issue(&self, body: &str) -> u64 {
        let number = self.open_issue(Who::Writer, body);
        self.label(Who::Writer, number, "ready");
        number
    }

    pub fn label(&self, who: Who, number: u64, name: &str) {
        let labels = self.by(who, &format!("POST issues/{number}/labels"), json!({"labels": [name]}));
        assert!(labels.to_string().contains(name), "there is no label {name}");
    }

    pub fn unlabel(&self, number: u64, name: &str) {
        let labels = self.get(&format!("issues/{number}/labels"));
        let label = labels.as_array().unwrap().iter().find(|label| label["name"] == name).unwrap();
        self.by(Who::Writer, &format!("DELETE issues/{number}/labels/{}", label["id"]), json!({}));
    }

    pub fn labels(&self, number: u64) -> Vec<String> {
        let labels = self.get(&format!("issues/{number}/labels"));
        labels.as_array().unwrap().iter().map(|label| text(&label["name"]).to_owned()).collect()
    }

    pub fn comment(&self, who: Who, number: u64, body: &str) {
        self.by(who, &format!("POST issues/{number}/comments"), json!({"body": body}));
    }

    pub fn review(&self, who: Who, pull: u64, event: &str, body: &str) {
        self.by(who, &format!("POST pulls/{pull}/reviews"), json!({"event": event, "body": body}));
    }

    pub fn close(&self, number: u64) {
        self.by(Who::Writer, &format!("PATCH issues/{number}"), json!({"state": "closed"}));
    }

    /// Gitea refuses while it checks for conflicts.
    pub fn merge(&self, pull: u64) {
        let request = format!("POST /api/v1/repos/team/app/pulls/{pull}/merge");
        let headers = [&format!("authorization: Bearer {}", self.token), "content-type: application/json"];
        until("it is merged", || {
            (http(&self.address, &request, &headers, r#"{"Do": "merge"}"#).status == 200).then_some(())
        });
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.by(Who::Owner, &format!("GET {path}"), json!({}))
    }

    /// drover's comment on an issue, of which there must never be two.
    #[track_caller]
    pub fn report(&self, number: u64) -> Option<Value> {
        let mut comments = self.get(&format!("issues/{number}/comments")).as_array().unwrap().clone();
        comments.retain(|comment| text(&comment["body"]).contains("\n<!-- drover: "));
        assert!(comments.len() < 2, "{comments:#?}");
        comments.pop()
    }

    /// The text of drover's comment, once it has these words.
    #[track_caller]
    pub fn shows(&self, number: u64, words: &str) -> String {
        until(&format!("issue {number} shows {words:?}"), || {
            Some(text(&self.report(number)?["body"]).to_owned()).filter(|body| body.contains(words))
        })
    }
}

impl World {
    /// Oldest first.
    pub fn jobs_of_issue(&self, number: u64) -> Vec<Value> {
        self.jobs().into_iter().filter(|job| job["subject"] == format!("issue-{number}")).collect()
    }

    /// The issue's job of this index, once it has ended.
    #[track_caller]
    pub fn issue_job(&self, number: u64, index: usize) -> Value {
        let job = until("the issue has that job", || self.jobs_of_issue(number).get(index).cloned());
        self.ended(text(&job["id"]))
    }

    /// Waits until the agent has polled so many more times.
    #[track_caller]
    pub fn poll(&self, agent: &str, times: usize) {
        let last = || self.status(agent)["workSource"]["lastPollAt"].take();
        for _ in 0..times {
            let before = last();
            until("it has polled again", || (last() != before).then_some(()));
        }
    }

    /// Waits until the agent's work source says this in its status.
    #[track_caller]
    pub fn source_says(&self, agent: &str, words: &str) -> Value {
        until(&format!("its status says {words:?}"), || {
            Some(self.status(agent)["workSource"].take()).filter(|source| source.to_string().contains(words))
        })
    }
}
