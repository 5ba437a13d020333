//! A fleet whose agent `audit` has stages, and the runs that come of it.

use serde_json::{Value, json};

use super::{Output, Running, World, answer, text, until};

/// An item is the script of its job, since the scripted model also reads what is quoted.
pub const FIX: &str = "{agent: fix, for_each: findings, prompt: Fix this.}";
pub const REVIEW: &str = "{agent: review, prompt: 'SAY: reviewed'}";

impl World {
    /// Writes the agents `audit`, `fix` and `review`. The first has these stages in its schedule `nightly`.
    pub fn pipeline(&mut self, stages: &[&str]) -> &mut Self {
        self.audit("type: chat", stages).agent("fix", "").agent("review", "")
    }

    pub fn audit(&mut self, schedule: &str, stages: &[&str]) -> &mut Self {
        let schema = "output_schema: {type: object, properties: {findings: {type: array}, urgent: {}}}";
        self.agent(
            "audit",
            &format!("{schema}\nschedules: {{nightly: {{{schedule}, then: [{}]}}}}", stages.join(", ")),
        )
    }

    /// Sees a run with these findings to its end.
    pub fn run_pipeline(&self, findings: &[&str]) -> Output {
        self.trigger_pipeline(findings).wait()
    }

    /// Starts the world's first run under a `trigger`, and returns that and the run's id.
    pub fn spawn_pipeline(&self, findings: &[&str]) -> (Running, String) {
        let trigger = self.trigger_pipeline(findings);
        (trigger, until("it is queued", || self.jobs().first().map(|job| text(&job["id"]).to_owned())))
    }

    fn trigger_pipeline(&self, findings: &[&str]) -> Running {
        let prompt = answer(json!({"findings": findings}));
        self.spawn(&["trigger", "audit", "-S", "nightly", "--json", "-p", &prompt])
    }

    pub fn detach_pipeline(&self, findings: &[&str]) -> String {
        self.detach("audit", &answer(json!({"findings": findings})), &["-S", "nightly"])
    }

    pub fn run_of(&self, id: &str) -> Value {
        self.json(&["job", id])["run"].take()
    }

    #[track_caller]
    pub fn run_ended(&self, id: &str) -> Value {
        until("the run has ended", || {
            Some(self.run_of(id)).filter(|run| !["pending", "running"].contains(&text(&run["status"])))
        })
    }

    /// The id of the run's job at `index`, once that is queued.
    #[track_caller]
    pub fn job_in_run(&self, id: &str, index: usize) -> String {
        until("the job is queued", || self.run_of(id)["jobs"][index]["id"].as_str().map(Into::into))
    }
}

/// Each job of a run as its agent and its status.
pub fn outline(run: &Value) -> Vec<String> {
    run["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| format!("{} {}", text(&job["agent"]), text(&job["status"])))
        .collect()
}
