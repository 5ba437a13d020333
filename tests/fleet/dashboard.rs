//! The dashboard, in a real browser and by the keyboard.

use serde_json::json;

use crate::support::*;

fn open(world: &World) -> Option<(Running, Browser)> {
    let mut browser = Browser::open(world)?;
    let (supervisor, address, token) = world.start_web();
    browser.visit(&format!("http://{address}/?token={token}"));
    Some((supervisor, browser))
}

#[test]
fn a_job_is_started_watched_cancelled_and_followed_up() {
    let mut world = World::new();
    world.agent("shepherd", "hooks: {after_run: [{type: shell, name: bell, command: 'echo rung'}]}");
    let Some((supervisor, mut browser)) = open(&world) else { return };
    browser.shows("No job has run yet").holds("location.search === ''").press("shepherd");

    let markup = "<img src=x onerror=window.hacked=1><script>window.hacked=1</script>";
    world.write("work/markup", format!("{}\nfolded-away {markup}", "x".repeat(200)));
    browser.write(&format!("{HOLD}\nRUN: cat markup\n{HANG}")).press("Run").shows("Bash: touch began");
    world.release();
    browser.shows("Bash: setsid").holds("!document.body.innerText.includes('folded-away')");
    browser.press(&format!("{}…", "x".repeat(159))).shows(markup).holds("window.hacked === undefined");

    browser.press("Cancel job").shows("cancelled on request").shows("rung");
    world.assert_nothing_left();
    browser.write(&format!("SAY: turn {{turns}} {markup}")).press("Send").shows("turn 2 <img");
    browser
        .press("drover")
        .shows("turn 2 <img")
        .holds("document.querySelectorAll('.lanes rect').length === 2 && !window.hacked");
    assert_eq!(json!(browser.complaints), json!([]));

    drop(supervisor);
    browser.shows("Disconnected");
}

#[test]
fn what_waits_comes_first_and_is_answered() {
    let mut world = World::new();
    world.agent("a", "approvals: ask\npermission_mode: default\nallowed_tools: []\nschedules: {leap: {type: cron, cron: '0 0 29 2 *'}}");
    let Some((_supervisor, mut browser)) = open(&world) else { return };
    browser.call(
        "Emulation.setDeviceMetricsOverride",
        json!({"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": true}),
    );
    let id = world.detach("a", "RUN: touch yes\nRUN: touch no\nSTATUS: 400", &[]);
    let waits =
        |command: &str| format!("document.querySelector('main section')?.innerText.includes('{command}')");
    browser
        .holds(&waits("touch yes"))
        .press("Approve")
        .holds(&waits("touch no"))
        .press("Deny")
        .shows("the API answered 400");
    assert!(world.path("work/yes").exists() && !world.path("work/no").exists());

    browser.press("Pause all").shows("Resume all");
    assert_eq!(world.status("a")["schedules"][0]["status"], "paused");
    world.agent("newcomer", "");
    browser.press("Reload config").shows("Added newcomer");
    for (path, text) in [
        ("/".to_owned(), "What failed"),
        ("/agents/a".into(), "0 0 29 2 *"),
        (format!("/jobs/{id}"), "Denied tools"),
    ] {
        browser.value(&format!("location.assign('{path}')"));
        browser.shows(text).holds("document.documentElement.scrollWidth <= 375");
    }
    assert_eq!(json!(browser.complaints), json!([]));
}

#[test]
fn a_job_of_100_000_lines_stays_light() {
    let mut world = World::new();
    world.agent("a", "").fake_claude("init; until [ -e released ]; do sleep 0.05; done; for n in {1..100000}; do say line-$n-; done; result");
    let Some((_supervisor, mut browser)) = open(&world) else { return };
    browser.press("a").write("hi").press("Run").shows("new session");
    world.release();
    let is_light = "document.querySelectorAll('*').length < 6000";
    browser.shows("line-100000-").holds(is_light).call("Page.reload", json!({}));
    browser.shows("line-99802-").holds("!document.body.innerText.includes('line-99801-')").shows("Live");
    browser.press("Show earlier entries").shows("line-99801-").shows("line-99602-").holds(is_light);
}

#[test]
fn a_failure_is_found_by_search_and_rerun() {
    let mut world = World::new();
    world.defaults = "runtime: cli".into();
    world.agent("a", "").fake_claude(
        "init; [[ $(cat) == *deploy* && ! -e mended ]] && { echo registry is down >&2; exit 1; }; result",
    );
    let Some((_supervisor, mut browser)) = open(&world) else { return };
    world.trigger("a", "deploy the site", &[]);
    (0..21).for_each(|_| drop(world.trigger("a", "tidy up", &["--fresh"])));
    let rows = |count: usize| format!("document.querySelectorAll('.jobs tbody tr').length === {count}");
    browser.shows("What failed").press("Jobs").holds(&rows(20)).press("Older").holds(&rows(2));
    browser.fill("search", "REGISTRY").press("Search").holds(&rows(1)).shows("deploy the site");

    world.write("work/mended", "");
    browser.press("a").press("Rerun").shows("attempt 2").shows("Answer");
    browser.holds("[...document.querySelectorAll('.step .state')].map((step) => step.innerText).join() === 'failed (error),completed'");
    browser.press("drover").shows("Nothing needs you");
    assert_eq!(json!(browser.complaints), json!([]));
}

#[test]
fn a_running_job_is_steered_and_any_other_gets_a_follow_up_that_waits() {
    let mut world = World::new();
    world.agent("a", "runtime: sdk").agent("b", "runtime: cli");
    let Some((_supervisor, mut browser)) = open(&world) else { return };
    let [steered, other] = ["a", "b"].map(|agent| world.begin(agent, &format!("{HOLD}\nSAY: as planned")));
    browser.value(&format!("location.assign('/jobs/{other}')"));
    browser.shows("your message will wait").write("SAY: afterwards").press("Send").shows("This job waits");
    browser.value(&format!("location.assign('/jobs/{steered}')"));
    browser.shows("Steer this job").write("Mind the gap").press("Send").shows("The job has your message");
    browser.holds("document.querySelector('textarea').value === ''");
    world.release();
    browser.shows("as a new job in the same session");
    let answers = || world.jobs().iter().map(|job| job["summary"].clone()).collect::<Vec<_>>();
    until("all have ended", || answers().iter().all(|answer| answer.is_string()).then_some(()));
    assert_eq!(answers(), ["as planned", "as planned", "afterwards"]);
    browser.holds("document.querySelector('.entries .prompt')?.innerText.includes('Mind the gap')");
    assert!(
        world.requests().iter().any(|request| request.body["messages"].to_string().contains("Mind the gap"))
    );
    assert_eq!(json!(browser.complaints), json!([]));
}

#[test]
fn a_jobs_page_shows_its_answer_its_edits_and_its_change_and_hides_nothing() {
    let mut world = World::new();
    let repository = Repository::new(&world);
    let keys = "verify: echo 3 tests passed\npermission_mode: acceptEdits";
    world.agent("a", &format!("checkout: '{}'\n{keys}", repository.url));
    let Some((_supervisor, mut browser)) = open(&world) else { return };
    let server = Server::new(|_, _| "");
    let prompt = [
        format!("TOOL: Write {}", json!({"file_path": "new", "content": "first\nsecond\n"})),
        format!(
            "TOOL: Edit {}",
            json!({"file_path": "new", "old_string": "second", "new_string": "ad\u{200b}min"})
        ),
        format!(
            "TOOL: Agent {}",
            json!({"description": "look", "subagent_type": "general-purpose", "prompt": "RUN: echo inner"})
        ),
        format!(
            "SAY: **Done** ![x]({}) [run](javascript:1) [read](https://docs.example) gpj.\u{202e}exe",
            server.url()
        ),
    ];
    let job = world.trigger("a", &prompt.join("\n"), &[]);
    assert_ended(&job, "completed", "success");
    browser.value(&format!("location.assign('/jobs/{}')", text(&job["id"])));
    browser.press("What the command printed").shows("3 tests passed").shows("gpj.<U+202E>exe");
    let mut texts = |selector: &str| {
        browser.value(&format!("[...document.querySelectorAll('{selector}')].map((one) => one.textContent)"))
    };
    assert_eq!(texts("#answer :is(strong, a, img)"), json!(["Done", "read"]));
    assert_eq!(
        texts("#transcript .diff :is(.added, .removed)"),
        json!(["+first", "+second", "-second", "+ad<U+200B>min"])
    );
    assert_eq!(texts("#changes .diff .added"), json!(["+first", "+ad<U+200B>min"]));
    assert_eq!(texts(".call > .entry summary"), json!(["Bash: echo inner", "inner"]));
    browser.holds("!/[\\u200b\\u202e]/.test(document.documentElement.outerHTML)");
    assert_eq!((json!(browser.complaints), server.visits().len()), (json!([]), 0));

    let printed = world.run(&["logs", "--job", text(&job["id"])]).stdout;
    ["   -second\n", "   +ad<U+200B>min\n", "  ┆ ▸ Bash: echo inner"]
        .iter()
        .for_each(|line| assert_has(&printed, line));
}
