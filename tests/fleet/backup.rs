//! A backup holds all that a fleet has stored, and a restored copy runs nothing twice.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

in_both_places!(a_backup_made_while_jobs_run_restores_whole_on_another_machine);

fn a_backup_made_while_jobs_run_restores_whole_on_another_machine(mut world: World) {
    let repository = Repository::new(&world);
    let keys = format!("checkout: '{}'", repository.url);
    let supervisor = world.agent("a", "").agent("fixer", &keys).start();
    let talk = world.trigger("a", "SAY: {turns}", &[]);
    let fix = world.trigger("fixer", "RUN: echo two > a\nSAY: fixed", &[]);
    let (running, queued) =
        (world.detach("a", HOLD, &["--fresh"]), world.detach("a", "RUN: echo ran >> count", &["--fresh"]));
    world.began(&running);
    let shown = |world: &World| {
        let logs = [&talk, &fix].map(|job| world.run(&["logs", "--job", text(&job["id"])]).succeeds().stdout);
        (logs, world.job(text(&fix["id"])), world.run(&["diff", text(&fix["id"])]).succeeds().stdout)
    };
    let before = shown(&world);
    assert_has(&before.2, "+two");

    let backup = world.json(&["backup", "backups/"])["backup"].take();
    assert_eq!(
        (&backup["jobs"], &backup["sessions"], &backup["leftOut"]),
        (&json!(4), &json!(3), &json!([]))
    );
    assert_eq!(fs::metadata(text(&backup["path"])).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(world.path("backups")).unwrap().count(), 1);
    assert_has(world.refusal(&["restore", text(&backup["path"])]), "ALREADY_RUNNING");
    world.release();
    assert_ended(&world.ended(&queued), "completed", "success");
    world.json(&["stop"]);
    supervisor.wait();

    [".herdctl", "home/.claude"].iter().for_each(|lost| drop(fs::remove_dir_all(world.path(lost))));
    let restored = world.json(&["restore", text(&backup["path"])]);
    assert_eq!(restored["restored"]["cancelled"], json!([running, queued]));
    assert_eq!(shown(&world), before);
    let _supervisor = world.start();
    let again = world.trigger("a", "SAY: {turns}", &["--resume", text(&talk["id"])]);
    assert_eq!((&talk["summary"], &again["summary"]), (&json!("1"), &json!("2")));
    assert_has(&world.job(&queued)["error"], "the original fleet may have run it");
    assert_has(world.run(&["logs", "--job", &running]).succeeds().stdout, "touch began-");
    assert_eq!(world.read("work/count"), "ran\n");
    world.json(&["rerun", &queued]);
    assert_eq!(world.read("work/count"), "ran\nran\n");
}

/// A stopped fleet with one finished job, and its backup at `b.tgz`.
fn backed_up() -> (World, Value) {
    let mut world = World::new();
    world.fake_claude("init; result");
    let job = world.agent("a", "").trigger("a", "one", &[]);
    world.json(&["backup", "b.tgz"]);
    (world, job)
}

#[test]
fn only_keep_queue_carries_on_with_jobs_hooks_and_missed_runs() {
    let mut world = World::new();
    world.fake_claude("init; [ -e hold ] && { touch began-$DROVER_JOB_ID; tail -f /dev/null; }; result");
    let hook = "hooks: {after_run: [{type: shell, command: 'touch called; [ -e quick ] || sleep 600; echo >> rung'}]}";
    world.write("faults/clock", "2027-01-01T12:00Z");
    let nightly = "schedules: {night: {type: cron, cron: '0 2 * * *', timezone: UTC}}";
    let supervisor = world.agent("a", "").agent("hooked", hook).agent("timed", nightly).start();
    let hooked = world.trigger("hooked", "x", &[]);
    until("the hook has begun", || world.path("work/called").exists().then_some(()));
    world.write("work/hold", "");
    let (running, queued) = (world.begin("a", "x"), world.detach("a", "y", &[]));
    world.json(&["backup", "b.tgz"]);
    drop(supervisor);
    fs::remove_file(world.path("work/hold")).unwrap();
    world.write("work/quick", "");
    world.write("faults/clock", "2027-01-02T12:00Z");

    world.json(&["restore", "b.tgz", "--force"]);
    let supervisor = world.start();
    assert_eq!(world.status("timed")["nextRunAt"], "2027-01-03T02:00:00Z");
    world.json(&["stop"]);
    supervisor.wait();
    assert_eq!(
        world.jobs().iter().map(|job| text(&job["status"])).collect::<Vec<_>>(),
        ["completed", "cancelled", "cancelled"]
    );
    assert_eq!(world.job(text(&hooked["id"]))["hooks"][0]["status"], "skipped");
    assert!(!world.path("work/rung").exists());

    world.json(&["restore", "b.tgz", "--force", "--keep-queue"]);
    let _supervisor = world.start();
    assert_ended(&world.ended(&running), "failed", "interrupted");
    assert_ended(&world.ended(&queued), "completed", "success");
    until("the hook and the missed run are done", || {
        (world.read("work/rung") == "\n" && world.jobs().len() == 4).then_some(())
    });
}

#[test]
fn nothing_is_replaced_unasked_and_what_is_replaced_is_kept() {
    let (world, first) = backed_up();
    let second = world.trigger("a", "two", &[]);
    assert_has(world.refusal(&["backup", "b.tgz"]), "exists; --force replaces it");
    assert_has(world.refusal(&["backup", "/dev/null", "--force"]), "name a file");
    assert_has(world.refusal(&["backup", ".herdctl/drover.db", "--force"]), "in the state directory");
    assert_has(world.refusal(&["restore", "absent.tgz"]), "No such file");
    assert_has(world.refusal(&["backup", "c.tgz", "--state", "empty"]), "holds no history");
    assert_has(world.refusal(&["restore", "b.tgz"]), "has a history already");

    let aside = world.json(&["restore", "b.tgz", "--force"])["restored"]["replaced"].take();
    assert_eq!(world.jobs(), [first]);
    world.run(&["logs", "--job", text(&second["id"]), "--state", text(&aside)]).succeeds();
}

#[test]
fn a_bad_backup_is_refused_and_changes_nothing() {
    let (world, job) = backed_up();
    let whole = fs::read(world.path("b.tgz")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    let repack = |change: &str| {
        let script = format!(
            "rm -rf x; mkdir x; cd x; tar xzf ../b.tgz; {change}; tar czPf - drover-backup.json $files"
        );
        Command::new("sh").args(["-ec", &script]).current_dir(world.path("")).output().unwrap().stdout
    };
    for (content, why) in [
        (Vec::new(), "not a file that `drover backup` has written"),
        (fs::read(world.path(".herdctl/drover.db")).unwrap(), "not a file that `drover backup` has written"),
        (whole[..whole.len() / 2].to_vec(), "damaged or cut short"),
        (whole[..whole.len() - 4].to_vec(), "damaged or cut short"),
        (flipped, "damaged or cut short"),
        (repack("files=jobs/*"), "holds no database"),
        (repack("echo junk > drover.db; files=drover.db"), "is damaged"),
        (repack("files='drover.db ../herdctl.yaml'"), "does not write"),
        (repack("ln -s / link; files='drover.db link'"), "does not write"),
        (repack("sed -i 's/\"layout\":1/\"layout\":2/' drover-backup.json; files=drover.db"), "newer drover"),
    ] {
        world.write("bad.tgz", content);
        assert_has(world.refusal(&["restore", "bad.tgz", "--force"]), why);
        assert_eq!(world.jobs(), std::slice::from_ref(&job));
    }
    assert!(!world.path(".herdctl/restoring").exists());
}

#[test]
fn what_an_agent_leaves_among_its_sessions_cannot_spoil_a_backup() {
    let (world, job) = backed_up();
    let sessions = |path: &str| world.path(".herdctl/docker-sessions").join(path);
    world.write(".herdctl/docker-sessions/good/memory/MEMORY.md", "remember");
    fs::create_dir_all(sessions("deep").join("d/".repeat(100))).unwrap();
    world.write(
        &format!(".herdctl/docker-sessions/sly/{}long", format!("{}/", "n".repeat(200)).repeat(3)),
        "",
    );
    symlink(world.write("private", "secret"), sessions("sly/link")).unwrap();
    File::create(sessions("sly/hole")).unwrap().set_len(1 << 40).unwrap();
    assert!(Command::new("mkfifo").arg(sessions("sly/pipe")).status().unwrap().success());
    fs::remove_file(text(&job["outputFile"])).unwrap();

    let output = world.run(&["backup", "b.tgz", "--force", "--json"]);
    assert_eq!((output.code, &output.last()["success"]), (Some(1), &json!(false)));
    for said in ["folders deep", "too long", "sly/hole: it is a sparse file", "1 job had no log"] {
        assert_has(&output.stderr, said);
    }
    world.json(&["restore", "b.tgz", "--state", "copy"]);
    assert_eq!(world.read("copy/docker-sessions/good/memory/MEMORY.md"), "remember");
    assert!(!world.path("copy/docker-sessions/sly").exists());
}

#[test]
fn nothing_is_pruned_during_a_backup_and_a_full_disk_leaves_no_part_of_one() {
    let (world, job) = backed_up();
    let logs = File::open(world.path(".herdctl/jobs")).unwrap();
    logs.lock_shared().unwrap();
    assert_has(world.refusal(&["prune", "--keep=0"]), "a backup is being made");
    drop(logs);

    let Some(disk) = SmallDisk::mount(world.path("small"), "512k") else { return };
    fs::write(
        text(&job["outputFile"]),
        std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect::<Vec<_>>(),
    )
    .unwrap();
    assert_has(world.refusal(&["backup", "small/b.tgz"]), "No space left");
    assert_eq!(fs::read_dir(&disk.0).unwrap().count(), 0);
}

#[test]
fn the_api_backs_up_and_restores_into_another_folder() {
    let (world, job) = backed_up();
    let (_supervisor, address, token) = world.start_web();
    let post = |route: &str, body: Value| {
        http(
            &address,
            &format!("POST /api/{route}"),
            &[&format!("authorization: Bearer {token}")],
            &body.to_string(),
        )
    };
    let path = world.path("c.tgz");
    assert_eq!(post("backup", json!({"path": "c.tgz"})).status, 400);
    assert_eq!(post("backup", json!({"path": path})).json()["backup"]["jobs"], 1);
    assert_eq!(post("restore", json!({"path": path, "state": world.path(".herdctl")})).status, 409);
    assert_eq!(post("restore", json!({"path": path, "state": world.path("copy")})).status, 200);
    world.run(&["logs", "--job", text(&job["id"]), "--state", "copy"]).succeeds();
}

#[test]
fn host_sessions_are_found_through_dotenv_and_a_restore_loses_no_turn_of_them() {
    let mut world = World::new();
    world.write(".env", format!("CLAUDE_CONFIG_DIR={}", world.path("claude").display()));
    let session = world.agent("a", "").trigger("a", "SAY: one", &[])["sessionId"].take();
    world.write("a.yaml", "a mistake");
    let counts =
        |output: Output| ["sessions", "missingSessions"].map(|key| output.last()["backup"][key].take());
    let (backup, state) = (world.path("b.tgz"), world.path(".herdctl"));
    let mut from_elsewhere =
        world.command(&["backup", "--json", backup.to_str().unwrap(), "-s", state.to_str().unwrap()]);
    assert_eq!(counts(Running::new(from_elsewhere.current_dir("/")).wait()), [1, 0]);

    let project = fs::read_dir(world.path("claude/projects")).unwrap().next().unwrap().unwrap().path();
    let file = project.join(format!("{}.jsonl", text(&session)));
    let whole = fs::read_to_string(&file).unwrap();
    let longer = format!("{whole}later\n");
    for (present, after, differing) in
        [("", &*whole, 0), (&whole[..9], &whole, 0), (&longer, &longer, 0), ("other", "other", 1)]
    {
        fs::write(&file, present).unwrap();
        let restored = world.json(&["restore", "b.tgz", "--force"])["restored"].take();
        assert_eq!(
            (&*fs::read_to_string(&file).unwrap(), restored["differing"].as_array().unwrap().len()),
            (after, differing)
        );
    }

    fs::remove_file(file).unwrap();
    let output = world.run(&["backup", "c.tgz", "--json"]);
    assert_has(&output.stderr, "1 session had no transcript");
    assert_eq!(counts(output), [0, 1]);
}

#[test]
fn what_a_killed_backup_or_restore_leaves_is_never_taken_for_a_history() {
    let (world, job) = backed_up();
    world.write("drover-unfinished-abc/drover.tar.gz", "half");
    world.write("drover-unfinished-notes/mine", "kept");
    world.json(&["backup", "c.tgz"]);
    assert!(!world.path("drover-unfinished-abc").exists());
    assert_eq!(world.read("drover-unfinished-notes/mine"), "kept");

    fs::create_dir(world.path(".herdctl/restoring")).unwrap();
    fs::remove_file(world.path(".herdctl/drover.db")).unwrap();
    for command in [&["jobs"][..], &["trigger", "a"], &["start"]] {
        assert_has(world.refusal(command), "run `drover restore --force` again");
    }
    world.json(&["restore", "b.tgz", "--force"]);
    assert_eq!(world.jobs(), [job]);
}
