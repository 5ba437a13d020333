//! The sign-in page, the viewer's token, and the dashboard's public address.

use crate::support::*;

fn team() -> World {
    let mut world = World::new();
    world.settings = "web: {token_env: DASH, viewer_token_env: VIEW, url: 'https://Fleet.example/'}".into();
    world.write(".env", "DASH=the operator's; token\nVIEW=the-viewers-token");
    world.agent("a", "schedules: {s: {type: cron, cron: '0 0 29 2 *'}}");
    world
}

#[test]
fn a_viewer_reads_everything_and_changes_nothing() {
    let world = team();
    let (_supervisor, address, _) = world.start_web();
    let id = world.trigger("a", "RUN: echo token=$VIEW\nSAY: {output}", &[])["id"].take();
    let id = text(&id);
    assert_eq!(world.job(id)["summary"], "token=");
    let welcome = http(&address, "GET /jobs?token=the-viewers-token&agent=a", &[], "").head;
    assert_has(&welcome, "location: /jobs?agent=a#key=\r\n");
    let cookie =
        format!("cookie: {}", welcome.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap());

    for credential in ["authorization: Bearer the-viewers-token", &cookie] {
        let call = |request: String| http(&address, &request, &[credential, "drover-key: "], "");
        for path in ["", "jobs", "agents/a", &format!("jobs/{id}"), "api/status", "api/jobs", "metrics"] {
            let reply = call(format!("GET /{path}"));
            assert_eq!(reply.status, 200, "{path}");
            assert_lacks(reply.body, "data-post");
        }
        let of_job = ["rerun", "send", "cancel", "follow-up"].map(|action| format!("jobs/{id}/{action}"));
        let others =
            ["pause", "resume", "reload", "agents/a/trigger", "approvals/x/approve", "approvals/x/deny"];
        for path in of_job.into_iter().chain(others.map(String::from)) {
            let reply = call(format!("POST /api/{path}"));
            assert_eq!((reply.status, reply.body.contains("can only read")), (403, true), "{path}");
        }
    }
    assert_eq!(world.jobs().len(), 1);
}

#[test]
fn a_link_leads_through_the_sign_in_page_to_its_job() {
    let world = team();
    let Some(mut browser) = Browser::open(&world) else { return };
    let (_supervisor, address, _) = world.start_web();
    let id = world.trigger("a", "SAY: the answer", &[])["id"].take();
    browser.go_to(&format!("http://{address}/jobs/{}", text(&id)));
    browser.fill("token", "a guess").press("Sign in").shows("not a token");
    browser.fill("token", "the-viewers-token").press("Sign in").shows("the answer").shows("Read-only");
    browser.press("Sign out").fill("token", "the operator's; token").press("Sign in");
    browser.press("Pause all").shows("Resume all");
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
}

#[test]
fn signing_in_leads_nowhere_else_and_works_behind_a_proxy() {
    let world = team();
    let (_supervisor, address, _) = &world.start_web();
    let sign_in = |next: &str, headers: &[&str]| {
        http(address, "POST /sign-in", headers, &format!("token=the-viewers-token&next={next}"))
    };
    for next in [
        "//other.example",
        "/%5Cother.example",
        "/%09/other.example",
        "https://other.example",
        "/%0D%0Ax:",
        "/%C3%A9",
    ] {
        let head = sign_in(next, &[]).head;
        let target = head.split("location: /").nth(1).unwrap();
        assert!(!target.starts_with(['/', '\\', '\t', '\r']), "{next}: {head}");
    }
    for host in ["host: fleet.example", "host: 127.0.0.1"] {
        assert_has(sign_in("/", &[host, "origin: https://fleet.example"]).head, "; Secure");
    }
    assert_eq!(sign_in("/", &["origin: https://other.example"]).status, 403);
}

#[test]
fn settings_that_would_give_a_token_away_are_refused() {
    let mut world = team();
    world.write(".env", "DASH=one-token\nVIEW=one-token");
    assert_has(world.refusal(&["start", "--web-port=0"]), "the same token");
    for url in ["https://fleet.example/?token=x", "https://me:secret@fleet.example", "fleet.example"] {
        world.settings = format!("web: {{url: '{url}'}}");
        assert_has(
            world.save().run(&["config", "validate"]).stderr,
            "write one like `https://drover.example.com`",
        );
    }
}
