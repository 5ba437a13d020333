//! `work_source`, and the filters of a webhook schedule.

use serde_json::json;

use crate::support::*;

#[test]
fn without_poll_it_may_hold_anything_and_only_warns() {
    for old in
        ["{type: github, repo: team/app}", "{type: linear, repo: '<owner>', poll: null}", "github", "[1]"]
    {
        let loaded = agent(format!("name: a\nwork_source: {old}")).load().unwrap();
        assert_eq!(loaded.fleet.agents["a"].work_source, None);
        assert_eq!(loaded.warnings.listed[0].message, "`work_source` has no effect without `poll`");
    }
}

#[test]
fn one_agent_can_do_without_the_fleets() {
    let fleet = format!("defaults: {{work_source: {{type: github, repo: a/b, poll: 1m}}}}\n{ONE_AGENT}");
    let loaded =
        Folder::with(&[("herdctl.yaml", &*fleet), ("a.yaml", "name: a\nwork_source: false")]).load().unwrap();
    assert!(loaded.fleet.agents["a"].work_source.is_none() && loaded.warnings.listed.is_empty());
}

#[test]
fn what_is_left_out_comes_from_checkout_and_from_other_layers() {
    let agents = Folder::with(&[
        ("herdctl.yaml", format!("defaults: {{work_source: {{labels: {{ready: go}}, allow: ['@ann']}}}}\n{ONE_AGENT}")),
        ("a.yaml", "name: a\ncheckout: {repo: 'http://git:3000/team/app.git', forge: gitea, token_env: T}\nwork_source: {poll: 1m}".into()),
    ])
    .agents();
    let source = json!({
        "type": "gitea", "url": "http://git:3000/api/v1", "repo": "team/app", "poll": "1m", "auth": {"token_env": "T"},
        "labels": {"ready": "go", "in_progress": "agent-working"}, "exclude_labels": [], "allow": ["ann"], "max_rounds": 5,
    });
    assert_eq!(agents[0]["work_source"], source);
}

#[test]
fn the_token_of_checkout_goes_to_no_other_forge() {
    let checkout = "checkout: {repo: 'https://git.example/team/app', forge: gitea, token_env: T}";
    for (keys, url, token) in [
        ("url: 'https://other.example/'", "https://other.example/api/v1", "GITEA_TOKEN"),
        ("type: github", "https://api.github.com", "GITHUB_TOKEN"),
        ("type: github, url: 'https://github.com'", "https://api.github.com", "GITHUB_TOKEN"),
    ] {
        let agents =
            agent(format!("name: a\n{checkout}\nwork_source: {{poll: 1m, repo: a/b, {keys}}}")).agents();
        let source = &agents[0]["work_source"];
        assert_eq!([&source["url"], &source["auth"]["token_env"]], [url, token]);
    }
}

#[test]
fn its_token_is_private_under_any_name() {
    let source = "name: a\nwork_source: {type: github, repo: a/b, poll: 1m, auth: {token_env: ISSUES}}";
    let variables = [("ISSUES", "0123456789"), ("COPY", "0123456789")];
    let fleet = agent(source).load_with(&variables).unwrap().fleet;
    assert!(fleet.private_variables.contains("ISSUES") && fleet.private_variables.contains("COPY"));
    let problems =
        agent(format!("{source}\ndocker: {{env: {{X: '${{COPY}}'}}}}")).load_with(&variables).err().unwrap();
    assert!(problems.to_string().contains("would hand the job the token"));
}

#[test]
fn a_token_that_is_written_out_is_not_shown_with_its_mistake() {
    let (github, gitea) =
        ("ghp_16C7e42F292c6912E7710c838347Ae178B4a", "9f2b6c1e0d8a47f3b5c6d7e8f9a0b1c2d3e4f5a6");
    for token in [github, gitea, "other-T0KEN-shape"] {
        let mut mistakes = vec![
            format!("  auth:\n    token: {token}"),
            format!("  auth: {{token: '{token}'}}"),
            format!("  url: https://me:{token}@git.example"),
            format!("  url: me:{token}@git.example"),
            format!("  url: https://git.example/?token={token}"),
            format!("checkout: {{repo: 'me:{token}@git.example/a/b'}}"),
            format!("checkout: {{repo: a/b, api_url: 'https://me:{token}@git.example'}}"),
        ];
        if !token.starts_with("other") {
            mistakes.extend([format!("  auth: {{token_env: {token}}}"), format!("  auth: [{token}")]);
        }
        for mistake in mistakes {
            let source = format!("name: a\nwork_source:\n  type: github\n  repo: a/b\n  poll: 1m\n{mistake}");
            let shown = agent(source).load().err().unwrap().to_string();
            assert!(!shown.contains(token) && shown.contains("a.yaml:"), "{shown}");
        }
    }
    for line in ["auth: brokker", "tokenenv: GITEA_TOKEN"] {
        assert_eq!(agent(format!("name: a\ndocker:\n  {line}")).errors()[0].text.as_deref(), Some(line));
    }
}

#[test]
fn a_huge_line_of_tokens_shows_none_of_them() {
    let tokens: String = (0..20_000).map(|number| format!("ghp_{number:036} ")).collect();
    let shown = agent(format!("name: a\ntokens: {tokens}")).errors()[0].to_string();
    assert!(shown.contains("| tokens: [redacted] [redacted]") && !shown.contains("ghp_"), "{shown}");
}

#[test]
fn the_models_key_is_sent_to_no_forge() {
    for keys in [
        "work_source: {type: github, repo: a/b, poll: 1m, auth: {token_env: ANTHROPIC_API_KEY}}",
        "checkout: {repo: 'https://github.com/a/b', token_env: CLAUDE_CODE_OAUTH_TOKEN}",
    ] {
        agent(format!("name: a\n{keys}")).is_refused_with("must not be sent to a forge");
    }
}

#[test]
fn no_agent_waits_for_the_label_that_another_sets() {
    let fleet = "agents: [{path: a.yaml}, {path: a.yaml, overrides: {name: b, work_source: {labels: {ready: agent-working, in_progress: x}}}}]";
    let agent = "name: a\nwork_source: {type: github, repo: a/b, poll: 1m}";
    Folder::with(&[("herdctl.yaml", fleet), ("a.yaml", agent)]).is_refused_with("whenever a sets it");
}

#[test]
fn what_cannot_work_is_refused() {
    for (keys, message) in [
        ("poll: 1m, repo: a/b", "`type` is missing"),
        ("poll: 1m, type: github", "`repo` is missing"),
        ("poll: 1m, type: gitea, repo: a/b", "`url` is missing"),
        ("poll: 1m, type: gitea, repo: a/b, url: 'https://me:pw@x'", "holds a credential"),
        ("poll: 1m, type: github, repo: 'https://github.com/a/b'", "not OWNER/NAME"),
        ("poll: 1m, type: github, repo: ../b", "not OWNER/NAME"),
        ("poll: 1m, type: github, repo: a/b, allow: [org/team]", "not a login"),
        ("poll: 10ms, type: github, repo: a/b", "under a second"),
        ("poll: 1m, type: github, repo: a/b, labels: {ready: 'a,b'}", "cannot be the label"),
        ("poll: 1m, type: github, repo: a/b, labels: {ready: Agent-Working}", "are the same"),
        ("poll: 1m, type: github, repo: a/b, exclude_labels: [Ready]", "is excluded"),
        ("poll: 1m, type: github, repo: a/b, max_rounds: -1", "not a count"),
    ] {
        agent(format!("name: a\nwork_source: {{{keys}}}")).is_refused_with(message);
    }
    for (keys, message) in [
        ("events: [issues.*]", "cannot name an event"),
        ("match: {issue.pull_request: null}", "no value to match"),
        ("events: []", "no call would pass"),
        ("match: {label: {name: agent}}", "found a map"),
        ("match: {'labels[0].name': agent}", "not a path"),
        ("subject: $.issue.number", "not a path"),
        ("include: [issue.]", "not a path"),
    ] {
        agent(format!("name: a\nschedules: {{s: {{type: webhook, {keys}}}}}")).is_refused_with(message);
    }
}
