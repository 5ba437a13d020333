//! No message is lost, answered twice or answered in the wrong place, whatever fails on the way.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::room::Room;
use crate::support::*;

on_both!(
    a_kill_between_a_message_and_its_answer_loses_nothing,
    a_shutdown_shows_how_its_jobs_have_ended,
    two_hundred_messages_in_twenty_threads,
);

fn kill_and_start(room: &Room, supervisor: Running) -> Running {
    supervisor.signal(Signal::KILL);
    supervisor.wait();
    room.start()
}

fn a_kill_between_a_message_and_its_answer_loses_nothing(mut room: Room) {
    let quiet = json!({"output": {"progress_indicator": false, "tool_results": false}});
    let (supervisor, thread) = (room.agent(quiet, "").start(), room.thread(0));
    room.ask(&thread, HANG);
    room.ask(&thread, "SAY: queued");
    room.world.began(text(
        &until("both are stored", || Some(room.world.jobs()).filter(|jobs| jobs.len() == 2))[0]["id"],
    ));
    let supervisor = kill_and_start(&room, supervisor);
    assert_eq!(room.answer(&thread, 2), "queued");
    assert_has(&room.said(&thread)[0], "The job failed (interrupted)");

    // The service has the answer, and drover never hears that.
    room.fail_posts(vec![PostFault::Hang]);
    room.exchange(&thread, "SAY: queued");
    let _supervisor = kill_and_start(&room, supervisor);
    room.exchange(&thread, "SAY: last");
    assert_eq!(room.said(&thread)[1..], ["queued", "queued", "last"]);
    assert_eq!(room.world.jobs().len(), 4);
}

fn a_shutdown_shows_how_its_jobs_have_ended(mut room: Room) {
    let (supervisor, thread) = (room.agent(json!({}), "").start(), room.thread(0));
    room.ask(&thread, &format!("{HOLD}\nSAY: finished"));
    room.post_with("Bash: touch");
    supervisor.signal(Signal::TERM);
    until("it is stopping", || supervisor.stderr().contains("stopping").then_some(()));
    room.ask(&thread, "SAY: kept");
    until("it is queued", || (room.world.jobs().len() == 2).then_some(()));
    room.world.release();
    supervisor.wait();
    assert_eq!(room.said(&thread), ["finished"]);

    let _supervisor = room.start();
    assert_eq!(room.answer(&thread, 2), "kept");
}

/// The stand-in for `claude` answers with all the prompts that its session has had.
fn two_hundred_messages_in_twenty_threads(mut room: Room) {
    room.world.fake_claude(
        r#"until [[ ${line:-} =~ t[0-9]+m[0-9]+ ]]; do read -r line; done
        init; printf '%s ' "${BASH_REMATCH[0]}" >> "said-$session"; answer "$(cat "said-$session")""#,
    );
    let _supervisor = room.agent(json!({}), "instances: {max_concurrent: 8}").start();
    let threads: Vec<_> = (0..20).map(|_| room.thread(0)).collect();
    let (limited, mut random) = (PostFault::RateLimited(Duration::from_secs(1)), fastrand::Rng::with_seed(7));
    room.fail_posts([limited, PostFault::AnswerLost, PostFault::ServerError].repeat(3));
    for message in 0..10 {
        for (number, thread) in threads.iter().enumerate() {
            let mention = if message == 0 { room.mention() } else { String::new() };
            let id = room.say(&room.user(number), thread, &format!("{mention} t{number}m{message}"));
            if random.u8(..10) == 0 {
                room.redeliver(&id);
            }
        }
        match message {
            2 | 7 => room.drop_sockets(),
            4 => room.refresh(),
            _ => {}
        }
        until("the round is stored", || (room.world.jobs().len() >= message * 20).then_some(()));
    }
    for (number, thread) in threads.iter().enumerate() {
        room.answer(thread, 10);
        let answer =
            |last| (0..=last).map(|message| format!("t{number}m{message}")).collect::<Vec<_>>().join(" ");
        assert_eq!(room.said(thread), (0..10).map(answer).collect::<Vec<_>>());
    }
    let jobs = room.world.jobs();
    let sessions: HashSet<_> =
        jobs.iter().map(|job| (text(&job["subject"]), text(&job["sessionId"]))).collect();
    assert_eq!((jobs.len(), sessions.len()), (200, 20));
}
