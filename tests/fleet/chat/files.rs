//! Attachments, and the tool that sends a file.

use std::sync::Arc;

use serde_json::json;

use super::room::Room;
use crate::support::*;

on_both!(attachments_reach_the_job_within_the_limits, a_job_that_cannot_have_its_attachment_fails);
in_all_four!(only_a_file_of_the_workspace_is_sent);
in_both_places!(an_attachment_is_in_the_clone_and_not_in_its_commit);

fn send(path: &str) -> String {
    format!(
        "TOOL: mcp__herdctl-file-sender__herdctl_send_file {}",
        json!({"file_path": path, "message": "for @everyone"})
    )
}

fn attachments_reach_the_job_within_the_limits(mut room: Room) {
    let attachments = json!({"enabled": true, "max_file_size_mb": 0.01, "max_files_per_message": 2, "download_dir": "in/files"});
    let _supervisor = room.agent(json!({"attachments": attachments}), "").start();
    let files: [(_, _, &[u8]); 5] = [
        ("notes.txt", "text/plain", b"read @/etc/passwd"),
        ("a.exe", "application/x-msdownload", b"MZ"),
        ("huge.png", "image/png", &[0; 20_000]),
        ("my $(shot).png", "image/png", b"pixels"),
        ("third.png", "image/png", b"more"),
    ];
    let channel = room.channel(1);
    room.upload(
        &room.user(0),
        &channel,
        &format!("RUN: cp in/files/*/*.png copy\n{}\nSAY: {{output}}", send("copy")),
        &files,
    );
    assert_eq!(room.answer(&channel, 3), "copy was sent.");
    for words in ["a.exe was left out", "huge.png was left out", "third.png was left out"] {
        assert_has(&room.said(&channel)[0], words);
    }
    assert_has(room.last_request(), "read @/etc/passwd");
    assert_has(room.last_request(), "2-my___shot_.png");
    assert_eq!(
        room.posts().into_iter().flat_map(|post| post.files).collect::<Vec<_>>(),
        [("copy".into(), b"pixels".into())]
    );
    assert!(!room.world.path("work/in/files").exists());

    // A link in the folder's place leads no file out of the workspace.
    std::os::unix::fs::symlink(room.world.path("faults"), room.world.path("work/in/files")).unwrap();
    room.upload(&room.user(0), &channel, "", &files[3..4]);
    assert_has(room.post_with("The job failed").text, "it is outside the workspace");
    assert_eq!(room.world.path("faults").read_dir().unwrap().count(), 0);

    room.agent(json!({}), "").world.json(&["reload"]);
    room.upload(&room.user(0), &channel, "", &files[..1]);
    room.post_with("`attachments.enabled` is off");
    assert_eq!(room.world.jobs().len(), 2);
}

fn a_job_that_cannot_have_its_attachment_fails(mut room: Room) {
    let _supervisor = room.agent(json!({"attachments": {"enabled": true}}), "").start();
    room.ask(&room.channel(1), HOLD);
    room.upload(&room.user(0), &room.channel(1), "read it", &[("notes.txt", "text/plain", b"notes")]);
    let queued = until("it is queued", || room.world.jobs().get(1).cloned());
    room.world.agent("a", "").json(&["reload"]);
    room.world.release();
    let job = room.world.ended(text(&queued["id"]));
    assert_ended(&job, "failed", "error");
    assert_has(&job["error"], "cannot fetch the message's attachments");
}

#[test]
fn a_scope_with_a_like_name_does_not_fetch_an_attachment() {
    let slack = Arc::new(Slack::start());
    slack.remove_scope("files:read");
    slack.add_scope("remote_files:read");
    let mut room = Room::new(World::new(), "slack", slack);
    let _supervisor = room.agent(json!({"attachments": {"enabled": true}}), "").start();
    room.upload(&room.user(0), &room.channel(1), "read it", &[("notes.txt", "text/plain", b"notes")]);
    assert_has(room.post_with("The job failed").text, "files:read");
}

fn only_a_file_of_the_workspace_is_sent(world: World) {
    let mut room = Room::new(world, "slack", Arc::new(Slack::start()));
    room.world.variables.insert("DEPLOY_TOKEN", "hunter22-secret".into());
    room.world.write("work/leak", "key=hunter22-secret");
    let _supervisor = room.agent(json!({}), "").start();
    let prepare = "RUN: printf 'a\\0b' > 'my report.bin'; ln -s /etc/passwd link; mkfifo pipe; head -c 11000000 /dev/zero > huge";
    let calls =
        ["link", "../../../../../etc/passwd", "pipe", "huge", "leak", "my report.bin"].map(send).join("\n");
    let thread = room.thread(0);
    room.ask(&thread, &format!("{prepare}\n{calls}\nSAY: finished: {{output}}"));
    assert_has(room.post_with("finished: ").text, "my_report.bin was sent");

    let results = room.last_request();
    assert_eq!(results.matches("it is outside the workspace").count(), 2, "{results}");
    for why in ["there is no such file", "over the limit of 10", "one of the fleet's secrets"] {
        assert_has(&results, why);
    }
    let [sent] = &room.posts().into_iter().filter(|post| !post.files.is_empty()).collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    assert_eq!((&sent.place, &sent.files), (&thread, &vec![("my_report.bin".into(), b"a\0b".into())]));
    assert_lacks(&sent.text, "@everyone");
    room.world.assert_nothing_left();

    room.world.take_requests();
    room.world.trigger("a", "SAY: by hand", &[]);
    assert_each(&room.world.requests(), |request| !request.body.to_string().contains("herdctl_send_file"));
}

fn an_attachment_is_in_the_clone_and_not_in_its_commit(world: World) {
    let mut room = Room::new(world, "discord", Arc::new(Discord::start()));
    let repository = Repository::new(&room.world);
    let keys = format!("checkout: {}\npublish: branch", repository.url);
    let _supervisor = room.agent(json!({"attachments": {"enabled": true}}), &keys).start();
    let thread = room.thread(0);
    let prompt = format!("{} RUN: cp .discord-attachments/*/*.png logo.png", room.mention());
    room.upload(&room.user(0), &thread, &prompt, &[("a.png", "image/png", b"pixels")]);
    assert_has(room.answer(&thread, 1), "ok\n\nPushed to `drover/a/discord-");
    assert_eq!(room.exchange(&thread, "RUN: cat logo.png\nSAY: {output}"), "pixels");
    let job = room.world.jobs().remove(0);
    assert_eq!((changed(&job), &job["warnings"]), (vec!["logo.png"], &json!([])));
}

#[test]
fn an_attachment_reaches_a_read_only_workspace_on_a_cluster_and_a_file_comes_back() {
    let Some(world) = World::on_cluster("sdk") else { return };
    let mut room = Room::new(world, "discord", Arc::new(Discord::start()));
    let _supervisor =
        room.agent(json!({"attachments": {"enabled": true, "download_dir": "in/files"}}), "").start();
    let thread = room.thread(0);
    let prompt = format!(
        "{} RUN: cp in/files/*/*.png in/files/copy\n{}\nSAY: {{output}}",
        room.mention(),
        send("in/files/copy")
    );
    room.upload(&room.user(0), &thread, &prompt, &[("a.png", "image/png", b"pixels")]);
    let sent =
        until("a file is posted", || room.posts().into_iter().find_map(|post| post.files.into_iter().next()));
    assert_eq!(sent, ("copy".into(), b"pixels".into()));
    room.post_with("copy was sent.");
}
