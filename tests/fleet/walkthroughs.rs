//! Follows each page in `docs/walkthroughs`, block by block. Only accounts, addresses and prompts are changed.
//! `DROVER_INSTALLED` names a `drover` to use in the place of the built one.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

struct Reader {
    world: World,
    /// Each block's language and text.
    blocks: VecDeque<(String, String)>,
    folder: PathBuf,
    supervisor: Option<Running>,
}

impl Reader {
    fn of(page: &str, mut world: World, changes: &[(&str, &str)]) -> Self {
        let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/walkthroughs").join(page);
        let mut page = std::fs::read_to_string(page).unwrap();
        let account = format!("{KEY}\nANTHROPIC_BASE_URL={}", world.api);
        for (written, instead) in changes.iter().chain(&[("YOUR-KEY", &*account)]) {
            assert_has(&page, written);
            page = page.replace(written, instead);
        }
        let blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        let drover = std::env::var("DROVER_INSTALLED").unwrap_or(env!("CARGO_BIN_EXE_drover").into());
        let programs = Path::new(&drover).parent().unwrap();
        world.variables.insert("PATH", format!("{}:/usr/bin:/bin", programs.display()));
        world.variables.remove("ANTHROPIC_API_KEY");
        let blocks = blocks.map(|(language, text)| (language.into(), text.into())).collect();
        Self { folder: world.path("home"), world, blocks, supervisor: None }
    }

    /// Follows the page up to the block with these words, and returns what that block prints.
    #[track_caller]
    fn until(&mut self, words: &str) -> String {
        loop {
            let (language, text) =
                self.blocks.pop_front().unwrap_or_else(|| panic!("no block has {words:?}"));
            let printed = if language == "yaml" { self.save(&text) } else { self.run(&text) };
            if text.contains(words) {
                return printed;
            }
        }
    }

    /// The first line is a comment with the file's path.
    fn save(&self, file: &str) -> String {
        let path = file.lines().next().unwrap().strip_prefix("# ").unwrap();
        std::fs::write(self.folder.join(path), file).unwrap();
        String::new()
    }

    #[track_caller]
    fn run(&mut self, script: &str) -> String {
        if script == "drover start\n" {
            let supervisor = self.supervisor.insert(self.shell("exec drover start"));
            until("the supervisor is up", || supervisor.stderr().contains("supervising").then_some(()));
            return supervisor.stderr();
        }
        let output = self.shell(&format!("{script}pwd > ~/folder")).wait().succeeds();
        self.folder = self.world.read("home/folder").trim_end().into();
        assert_lacks(&output.stderr, "warning");
        assert_lacks(&output.stdout, "! config");
        output.stdout
    }

    fn shell(&self, script: &str) -> Running {
        let mut bash = Command::new("bash");
        bash.args(["-ec", script]).current_dir(&self.folder).env_clear().envs(&self.world.variables);
        Running::new(bash.stdin(std::process::Stdio::null()))
    }

    /// Waits until so many jobs have ended, which must all have completed.
    #[track_caller]
    fn completed(&self, count: usize) -> Vec<Value> {
        let jobs = until("the jobs have ended", || {
            let listed = self.shell("drover jobs --json").wait().last();
            let ended = listed["jobs"].as_array()?.iter().filter(|job| !job["exitReason"].is_null());
            Some(ended.cloned().collect::<Vec<_>>()).filter(|jobs| jobs.len() == count)
        });
        jobs.iter().for_each(|job| assert_ended(job, "completed", "success"));
        jobs
    }

    fn finish(mut self) {
        assert_eq!(self.blocks, []);
        self.supervisor.take().unwrap().wait().succeeds();
        assert_eq!(self.world.processes(), []);
    }
}

/// A page whose fleet works in Docker on a Gitea's repository. Its test passes once the file `a` says "fixed".
fn on_gitea(page: &str, indent: &str, changes: &[(&str, &str)]) -> Option<(Reader, Gitea, Repository)> {
    let world = World::of("sdk", true)?;
    let gitea = Gitea::start(&world)?;
    let repository = gitea.repository(&world);
    repository
        .push("main", "echo broken > a; printf '#!/bin/sh\\ngrep fixed a\\n' > test.sh; chmod +x test.sh");
    let repo = format!("repo: {}\n{indent}forge: gitea", gitea.url());
    let token = format!("GITEA_TOKEN={}", gitea.token);
    let docker = format!("docker: {{image: '{}', labels: {{test: {}}}, ", image(), world.label());
    let ours = [
        ("repo: https://github.com/team/app", &*repo),
        ("GITHUB_TOKEN=YOUR-TOKEN", &token),
        ("docker: {", &docker),
    ];
    Some((Reader::of(page, world, &[&ours, changes].concat()), gitea, repository))
}

#[test]
fn a_first_scheduled_agent() {
    let prompt = (
        "Run `df -h`, and say in one line whether any disk is over 80% full.",
        r#""RUN: df -h /\nSAY: {output}""#,
    );
    let mut reader = Reader::of("first-agent.md", World::new(), &[prompt]);
    assert_has(reader.until("drover trigger"), "Filesystem");
    reader.until("drover start");
    assert_eq!(reader.completed(2)[0]["triggerType"], "schedule");
    assert_has(reader.until("drover status"), "Filesystem");
    assert_has(reader.until("service install"), "--stop-timeout=2h");
    assert_each(&reader.world.requests(), |request| request.credentials == [KEY]);
    reader.finish();
}

#[test]
fn from_an_issue_to_a_pull_request() {
    let changes = [("poll: 1m", "poll: 1s")];
    let Some((mut reader, gitea, repository)) = on_gitea("issue-to-pull-request.md", "  ", &changes) else {
        return;
    };
    gitea.create_label("ready");
    reader.until("drover start");
    let issue = gitea.ready_issue("RUN: echo fixed > a\nSAY: Fixed it");
    let pull = text(&reader.completed(1)[0]["pullRequestUrl"]).to_owned();
    gitea.shows(issue, &pull);
    assert_has(reader.until("drover status"), &pull);

    gitea.review(Who::Writer, 2, "REQUEST_CHANGES", "RUN: echo fixed well > a\nSAY: Better");
    assert_eq!(reader.completed(2)[0]["pullRequestUrl"], pull);
    gitea.merge(2);
    assert_eq!(repository.ask("git show origin/main:a"), "fixed well");
    until("the issue is closed", || (gitea.get("issues/1")["state"] == "closed").then_some(()));
    reader.until("drover stop");
    reader.finish();
}

#[test]
fn a_nightly_pipeline_with_approvals_in_chat() {
    let slack = Slack::start();
    let [(api, address), (_, bot), (_, app)] = slack.variables().try_into().unwrap();
    let (channel, approver) = (slack.channel(0).channel, slack.user(0));
    let audit = json!(answer(
        json!({"findings": ["RUN: python3 -c \"open('a', 'w').write('fixed')\"\nSAY: Fixed it"]})
    ))
    .to_string();
    let changes = [
        ("YOUR-BOT-TOKEN", &*bot),
        ("YOUR-APP-TOKEN", &app),
        ("YOUR-CHANNEL-ID", &channel),
        ("YOUR-MEMBER-ID", &approver),
        ("Look for bugs in the last day's commits, and report those that you can reproduce.", &audit),
    ];
    let Some((mut reader, gitea, _)) = on_gitea("nightly-pipeline.md", "    ", &changes) else { return };
    reader.world.variables.insert(api, address);
    // The schedule must not come due meanwhile.
    reader.world.variables.insert("TZ", "UTC".into());
    reader.world.write("faults/clock", "2027-01-01T12:00Z");
    reader.until("--detach");
    let question = until("the bot asks", || slack.posts().into_iter().find(|post| !post.buttons.is_empty()));
    assert_has(reader.until("drover approvals"), "python3");
    slack.click(&approver, &question.id, "Approve");

    let fix = reader.completed(2).remove(0);
    assert_eq!(fix["pullRequestUrl"], gitea.pulls()[0]["html_url"]);
    until("the bot tells", || {
        slack.posts().into_iter().find(|post| post.body.to_string().contains(text(&fix["pullRequestUrl"])))
    });
    reader.until("drover stop");
    assert_eq!(slack.violations(), [""; 0]);
    reader.finish();
}
