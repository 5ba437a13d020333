//! Finding jobs, and what the status says needs a person.

use serde_json::{Value, json};

use crate::support::*;

/// Its `claude` does as the prompt's last line says: `fail WHY`, or `answer TEXT`.
fn fleet(agents: &[&str]) -> World {
    let mut world = World::new();
    world.defaults = "runtime: cli".into();
    agents.iter().for_each(|agent| _ = world.agent(agent, ""));
    world.fake_claude(
        r#"[[ $(cat) =~ (fail|answer)\ ([^\"]*) ]]; init
           if [ "${BASH_REMATCH[1]}" = fail ] && [ ! -e mended ]; then echo "${BASH_REMATCH[2]}" >&2; exit 1; fi
           echo "{\"type\":\"result\",\"subtype\":\"success\",\"result\":\"${BASH_REMATCH[2]^^}ED\"}""#,
    );
    world
}

fn ids(list: &Value) -> Vec<&str> {
    list["jobs"].as_array().unwrap().iter().map(|job| text(&job["id"])).collect()
}

#[test]
fn the_command_the_api_and_the_page_find_the_same_jobs() {
    let mut world = fleet(&["a", "b"]);
    world.variables.insert("DEPLOY_TOKEN", "hunter2hunter2".into());
    let (_supervisor, address, token) = world.start_web();
    let run = |clock: &str, agent, prompt, flags: &[&str]| {
        world.write("faults/clock", format!("2027-01-{clock}Z"));
        text(&world.trigger(agent, prompt, flags)["id"]).to_owned()
    };
    let one = &*run("01T10:00", "a", "Größe of src/main.rs, with hunter2hunter2: answer count", &[]);
    let two = &*run("02T10:00", "b", "Upgrade main and src: fail ECONNREFUSED", &["--subject=deps"]);
    let three = &*run("03T10:00", "a", "Upgrade again: answer bump", &[]);

    let get = |path: String| {
        http(&address, &format!("GET {path}"), &[&format!("authorization: Bearer {token}")], "")
    };
    for (filters, found) in [
        (&[("search", "upgrade")][..], &[three, two][..]),
        (&[("search", "größe counted")], &[one]),
        (&[("search", "\"gave a result\" econn*")], &[two]),
        (&[("search", "src/main.rs")], &[one]),
        (&[("search", "\"gave a res\"*")], &[two]),
        (&[("search", "- main NOT (src) OR: ^\"")], &[]),
        (&[("search", "hunter2hunter2")], &[]),
        (&[("search", "upgrade"), ("agent", "a")], &[three]),
        (&[("search", "upgrade"), ("status", "failed")], &[two]),
        (&[("subject", "deps")], &[two]),
        (&[("run", one)], &[one]),
        (&[("since", "2027-01-02T09:00Z")], &[three, two]),
        (&[("search", "main"), ("before", two)], &[one]),
        (&[("limit", "2")], &[three, two]),
    ] {
        let flags: Vec<_> = filters.iter().map(|(name, value)| format!("--{name}={value}")).collect();
        let listed = world.json(&[vec!["jobs"], flags.iter().map(String::as_str).collect()].concat());
        assert_eq!(ids(&listed), found, "{filters:?}");
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(filters).finish();
        assert_eq!(get(format!("/api/jobs?{query}")).json(), listed);
        let page = get(format!("/jobs?{query}&until=")).body;
        let on_page =
            [three, two, one].into_iter().filter(|id| page.contains(&format!("href=\"/jobs/{id}\"")));
        assert_eq!(on_page.collect::<Vec<_>>(), found, "{filters:?}");
    }
    let page = world.json(&["jobs", "--limit=2"]);
    assert_eq!((&page["total"], text(&page["next"])), (&json!(3), two));
    assert_eq!(world.json(&["jobs", "--before", two])["next"], Value::Null);
    assert_has(world.run(&["jobs", "--limit=2"]).stdout, &format!("2 of 3; add `--before {two}`"));
    let until_two = format!("--until={}", text(&world.job(two)["createdAt"]));
    assert_eq!(ids(&world.json(&["jobs", &until_two])), [one]);

    assert_has(
        world.refusal(&["jobs", "--since=last night"]),
        "INVALID_FILTER: `since` cannot be `last night`",
    );
    assert_has(world.refusal(&["jobs", "--search", &"word ".repeat(200)]), "over 500 bytes");
    let wrong = get("/jobs?since=soon&search=kept".into());
    assert_eq!((wrong.status, wrong.body.contains("value=\"kept\"")), (400, true));

    // The next job takes the place in the store that a pruned one has left.
    world.json(&["prune", "--keep=0"]);
    let four = run("04T10:00", "a", "answer fresh", &[]);
    assert_eq!(world.json(&["jobs", "--search=größe"])["total"], 0);
    assert_eq!(ids(&world.json(&["jobs", "--search=freshed"])), [four]);
}

#[test]
fn failures_are_grouped_by_cause_until_a_later_attempt_mends_them() {
    let mut world = fleet(&["a", "b"]);
    world.write("faults/clock", "2027-01-01T10:00Z");
    world.agent("tick", "schedules: {s: {type: interval, interval: 30d, prompt: 'fail no luck'}}");
    let _supervisor = world.start();
    world.ended(text(&until("the schedule has run", || world.jobs().pop())["id"]));
    let fail = |agent, why| text(&world.trigger(agent, &format!("fail {why}"), &[])["id"]).to_owned();
    let [disk, other_disk, _] = [("a", "/srv/a is 98% full"), ("b", "/srv/b is 99% full"), ("a", "no route")]
        .map(|(agent, why)| fail(agent, why));
    let groups = || {
        let status = world.json(&["status"]);
        let groups = status["summary"]["failures"]["items"].as_array().unwrap().iter();
        let mut groups: Vec<_> =
            groups.map(|group| format!("{} {}", group["jobCount"], group["agents"])).collect();
        groups.sort();
        groups
    };
    assert_eq!(groups(), [r#"1 ["a"]"#, r#"1 ["tick"]"#, r#"2 ["a","b"]"#]);
    assert_eq!(ids(&world.json(&["jobs", "--cause", &disk])), [&other_disk, &disk]);
    assert_has(world.run(&["status"]).stdout, "4 failures unresolved");

    // An attempt that fails takes the place of the one before, and other work mends nothing.
    let again = text(&world.run(&["rerun", &disk, "--json"]).job()["id"]).to_owned();
    world.trigger("a", "answer fine", &[]);
    assert_eq!(ids(&world.json(&["jobs", "--unresolved", "--cause", &disk])), [&again, &other_disk]);

    world.write("work/mended", "");
    world.run(&["rerun", &again]).succeeds();
    world.run(&["trigger", "tick", "-S", "s"]).succeeds();
    assert_eq!(groups(), [r#"1 ["a"]"#, r#"1 ["b"]"#]);

    // So does a follow-up. Requests bear the true time, so the failure must too.
    std::fs::remove_file(world.path("faults/clock")).unwrap();
    std::fs::remove_file(world.path("work/mended")).unwrap();
    let asked = fail("b", "once more");
    assert_eq!(ids(&world.json(&["jobs", "--unresolved", "--cause", &asked])), [&asked]);
    world.trigger("b", "answer it works now", &["--resume", &asked]);
    assert_eq!(world.json(&["jobs", "--unresolved", "--cause", &asked])["total"], 0);

    world.write("faults/clock", "2027-01-08T11:00Z");
    assert_eq!(groups(), [""; 0]);
    assert_eq!(world.json(&["jobs", "--unresolved"])["total"], 2);
}

#[test]
fn only_a_later_run_of_a_schedule_mends_its_failure() {
    let mut world = fleet(&[]);
    let schedule = |prompt| format!("schedules: {{s: {{type: interval, interval: 1d, prompt: {prompt}}}}}");
    world.write("faults/clock", "2027-01-01T10:00Z");
    world.agent("tick", &schedule("answer old"));
    let _supervisor = world.start();
    let run_on = |world: &World, day: &str, jobs_before: usize| {
        world.write("faults/clock", format!("{day}T10:00Z"));
        let job = until("the schedule has run", || world.jobs().into_iter().nth(jobs_before));
        let id = text(&job["id"]).to_owned();
        world.ended(&id);
        id
    };
    let old = run_on(&world, "2027-01-01", 0);
    world.agent("tick", &schedule("fail new")).run(&["reload"]).succeeds();
    let failed = run_on(&world, "2027-01-03", 1);
    world.run(&["rerun", &old]).succeeds();
    assert_eq!(ids(&world.json(&["jobs", "--unresolved"])), [&failed]);

    let again = text(&world.run(&["rerun", &failed, "--json"]).job()["id"]).to_owned();
    assert_eq!(ids(&world.json(&["jobs", "--unresolved"])), [&again]);
    world.write("work/mended", "");
    run_on(&world, "2027-01-05", 4);
    assert_eq!(world.json(&["jobs", "--unresolved"])["total"], 0);
}

#[test]
fn a_stage_has_still_failed_if_its_replacement_is_cancelled() {
    let mut world = World::new();
    world.defaults = "runtime: cli".into();
    world.agent("a", "schedules: {s: {type: chat, prompt: first, then: [{agent: b, prompt: second}]}}");
    world.agent("b", "").fake_claude(
        "[[ $(cat) == *second* ]] || { init; result; exit; }; init; [ -e hang ] && exec sleep 600; exit 1",
    );
    let _supervisor = world.start();
    world.run(&["trigger", "a", "-S", "s"]);
    let [first, failed] = &world.jobs()[..] else { panic!("{:?}", world.jobs()) };
    world.write("work/hang", "");
    world.run(&["rerun", "-d", text(&first["id"])]).succeeds();
    until("the stage is queued again", || (world.jobs().len() == 4).then_some(()));
    assert_eq!(world.json(&["jobs", "--unresolved"])["total"], 0);

    world.json(&["cancel", "--run", "--force", text(&first["id"])]);
    world.ended(text(&world.jobs()[3]["id"]));
    assert_eq!(ids(&world.json(&["jobs", "--unresolved"])), [text(&failed["id"])]);
}

#[test]
fn the_job_of_a_removed_agent_offers_nothing_that_cannot_work() {
    let world = fleet(&["a"]);
    let (_supervisor, address, token) = world.start_web();
    let path = format!("GET /jobs/{}", text(&world.trigger("a", "fail no luck", &[])["id"]));
    let page = || http(&address, &path, &[&format!("authorization: Bearer {token}")], "").body;
    let offers = ["/rerun", "/follow-up", "/agents/a"];
    offers.iter().for_each(|offer| assert_has(page(), offer));
    world.write("herdctl.yaml", "agents: []");
    world.run(&["reload"]).succeeds();
    offers.iter().for_each(|offer| assert_lacks(page(), offer));
    assert_has(page(), "a is no longer in the fleet");
}

#[test]
fn a_large_fleet_is_paged_with_its_trouble_first() {
    let names: Vec<_> = (10..55).map(|number| format!("a{number}")).collect();
    let mut world = fleet(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let no_login = "docker: {enabled: true}\nbilling: subscription";
    world.agent("a53", no_login).agent("a54", no_login);
    let _supervisor = world.start();
    world.trigger("a40", "fail no luck", &[]);
    let rows = |flags: &[&str]| {
        let table = world.run(&[&["status"], flags].concat()).succeeds().stdout;
        table
            .lines()
            .filter(|line| line.contains("  idle  "))
            .map(|line| line[..3].to_owned())
            .collect::<Vec<_>>()
    };
    let pages = [rows(&[]), rows(&["--page=2"]), rows(&["--page=3"])];
    assert_eq!((&pages[0][..4], pages[0].len()), (&["a40", "a53", "a54", "a10"].map(String::from)[..], 20));
    assert_eq!(pages.concat(), rows(&["--all"]));
    assert_eq!(pages.concat().len(), 45);
    assert_has(world.run(&["status"]).stdout, "\n  a53, a54: ");
    assert_eq!(world.json(&["status"])["agents"].as_array().map(Vec::len), Some(45));
    assert_has(world.refusal(&["status", "a9"]), "AGENT_NOT_FOUND");

    // The warnings of a large fleet are kept for a while, but not once they are seen to be wrong.
    let settings =
        json!({"env": {"ANTHROPIC_BASE_URL": "http://gateway.invalid", "ANTHROPIC_API_KEY": "other"}});
    let file = world.write("home/.claude/settings.json", settings.to_string());
    assert_has(world.run(&["status"]).stdout, "a10, a11, a12 and 40 more: ");
    std::fs::remove_file(file).unwrap();
    assert_lacks(world.run(&["status"]).stdout, "and 40 more");
}

#[test]
fn each_agents_check_is_a_cause_of_its_own_and_words_are_found_as_they_read() {
    let mut world = World::new();
    for (agent, tool) in [("a", "npm"), ("b", "cargo")] {
        world.write(&format!("work/{agent}"), format!("first line\n\x1b[31m{tool}\x1b[0m: not found\n"));
        world.agent(agent, &format!("verify: {{command: 'cat {agent}; exit 127', attempts: 1}}"));
        world.trigger(agent, "SAY: done", &[]);
    }
    let status = world.run(&["status"]).stdout;
    assert_eq!(status.matches("1 × verify").count(), 2, "{status}");
    assert_has(&status, "… npm: not found");

    world.agent("c", "output_schema: {type: object}").trigger(
        "c",
        &answer(json!({"notes": ["Done.\nOverflow"]})),
        &[],
    );
    for words in ["npm", "notes overflow"] {
        assert_eq!(world.json(&["jobs", "--search", words])["total"], 1, "{words}");
    }
}
