//! The whole loop for three issues at once, on a real Gitea and in Docker, with a `kill -9` at each stage.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::AppendHeaders;
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// The writes at which drover is killed, each once: a method, and a part of the address or of the body.
const STAGES: [(&str, &str); 12] = [
    ("POST", "/labels"),
    ("POST", "/comments"),
    ("PATCH", "The job is running"),
    ("POST", "/pulls"),
    ("DELETE", "/labels/1"),
    ("DELETE", "/labels/2"),
    ("PATCH", "The job has failed"),
    ("PATCH", "The job has completed"),
    ("PATCH", "Follow-up job"),
    ("PATCH", "/pulls/"),
    ("DELETE", "/branches/"),
    ("PATCH", "is merged"),
];

struct Killer {
    stages_left: Vec<(&'static str, &'static str)>,
    /// `None` once it has been killed.
    pid: Option<u32>,
}

/// Passes calls on to Gitea. At each stage it kills drover, either before or after Gitea has carried out the call.
fn proxy(gitea: &Gitea, killer: Arc<Mutex<Killer>>, takes_effect: bool) -> Server {
    let address = gitea.address.clone();
    Server::new(move |visit, _| {
        let mut killer = killer.lock().unwrap();
        let is_here = |(method, part): &(&str, &str)| {
            visit.method == *method
                && (visit.uri.contains(part) || !part.starts_with('/') && visit.body.contains(part))
        };
        if let Some(stage) = killer.stages_left.iter().position(is_here)
            && let Some(pid) = killer.pid.take()
        {
            killer.stages_left.remove(stage);
            kill(pid, Signal::KILL);
            if !takes_effect {
                return (StatusCode::BAD_GATEWAY, AppendHeaders(None), String::new());
            }
        }
        let headers =
            [&format!("authorization: {}", visit.header("authorization")), "content-type: application/json"];
        let reply = http(&address, &format!("{} {}", visit.method, visit.uri), &headers, &visit.body);
        let link =
            reply.head.lines().find_map(|line| Some(("link", line.strip_prefix("Link: ")?.to_owned())));
        (StatusCode::from_u16(reply.status).unwrap(), AppendHeaders(link), reply.body)
    })
}

/// A person who sees one issue through, and asks again whenever a job was cut off.
struct Person {
    issue: u64,
    /// How many jobs they have asked for.
    asked: usize,
    has_merged: bool,
}

impl Person {
    /// Takes their next step once the issue shows that the last job has ended. True when all is done.
    fn act(&mut self, world: &World, gitea: &Gitea) -> bool {
        let (jobs, issue) = (world.jobs_of_issue(self.issue), self.issue);
        assert!(jobs.len() <= self.asked, "issue {issue} has a job that nobody asked for: {jobs:#?}");
        let shown = gitea.report(issue).map(|report| report["body"].to_string()).unwrap_or_default();
        let is_shown =
            |job: &serde_json::Value| shown.contains(text(&job["id"])) && shown.contains("The job has");
        if self.has_merged || jobs.len() < self.asked || !jobs.last().is_none_or(is_shown) {
            return shown.contains("is merged");
        }
        let (completed, cut_off): (Vec<_>, Vec<_>) =
            jobs.iter().partition(|job| job["status"] == "completed");
        cut_off.iter().for_each(|job| assert_ended(job, "failed", "interrupted"));
        let pull = || text(&completed[0]["pullRequestUrl"]).rsplit('/').next().unwrap().parse().unwrap();
        match completed.len() {
            0 => gitea.label(Who::Writer, issue, "ready"),
            1 if jobs[jobs.len() - 1]["status"] == "failed" => {
                gitea.comment(Who::Writer, pull(), "Try again")
            }
            1 => gitea.review(
                Who::Writer,
                pull(),
                "REQUEST_CHANGES",
                &format!("RUN: echo reviewed >> {issue}"),
            ),
            _ => gitea.merge(pull()),
        }
        self.has_merged = completed.len() == 2;
        self.asked += usize::from(!self.has_merged);
        false
    }
}

fn the_loop_survives_kills(takes_effect: bool) {
    let Some(mut world) = World::of("sdk", true) else { return };
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    let repository = gitea.repository(&world).seeded();
    let killer = Arc::new(Mutex::new(Killer { stages_left: STAGES.into(), pid: None }));
    let proxy = proxy(&gitea, killer.clone(), takes_effect);
    let checkout = format!("{{repo: '{}', forge: gitea, api_url: '{}'}}", gitea.url(), proxy.url());
    world.agent(
        "a",
        &format!(
            "checkout: {checkout}\nverify: test -e a\npublish: pull_request\ninstances: {{max_concurrent: 3}}\n\
             docker: {{memory: 512m}}\nwork_source: {{poll: 1s, max_rounds: 20}}"
        ),
    );
    let mut people = [1, 2, 3].map(|issue| {
        gitea.open_issue(Who::Writer, &format!("RUN: echo asked >> {issue}"));
        Person { issue, asked: 0, has_merged: false }
    });
    people.iter_mut().for_each(|person| _ = person.act(&world, &gitea));

    let mut supervisor: Option<Running> = None;
    within(Duration::from_secs(400), "all three are merged", || {
        let mut killer = killer.lock().unwrap();
        if killer.pid.is_none() {
            supervisor.take().map(Running::wait);
            killer.pid = Some(supervisor.insert(world.spawn(&["start"])).pid());
        }
        drop(killer);
        let done = people.each_mut().map(|person| person.act(&world, &gitea));
        (done == [true; 3]).then_some(())
    });

    assert_eq!(killer.lock().unwrap().stages_left, []);
    if killer.lock().unwrap().pid.is_none() {
        supervisor.replace(world.start());
    }
    world.source_says("a", r#""issues":[]"#);
    for Person { issue, asked, .. } in people {
        assert_eq!(repository.ask(&format!("git show origin/main:{issue}")), "asked\nreviewed");
        assert_eq!((world.jobs_of_issue(issue).len(), gitea.labels(issue).len()), (asked, 0));
        gitea.shows(issue, "is merged");
    }
    let sections = |pull: &serde_json::Value| text(&pull["body"]).matches("<!-- drover: ").count();
    assert_eq!(
        json!([gitea.pulls().iter().map(sections).collect::<Vec<_>>(), repository.branches()]),
        json!([[2, 2, 2], []])
    );
    world.assert_no_clone_left();
}

#[test]
fn a_kill_before_each_write_loses_and_repeats_nothing() {
    the_loop_survives_kills(false);
}

#[test]
fn a_kill_after_each_write_loses_and_repeats_nothing() {
    the_loop_survives_kills(true);
}
