//! A warm checkout, against `git worktree add`.

use std::fmt::Write;
use std::fs::File;
use std::process::Command;

use jiff::Timestamp;

use crate::measure::{against, beside, interleaved, settle, time};
use crate::support::*;

const ROUNDS: usize = 15;
const FILES: usize = 20_000;

/// A bare repository whose first commit adds all files, of 1 KiB each. Each later one changes three.
fn generate(world: &World, name: &str, commits: usize) {
    let (mut import, mut random) = (String::new(), fastrand::Rng::with_seed(1));
    for commit in 0..commits {
        writeln!(import, "commit refs/heads/main\ncommitter a <a@example.invalid> {commit} +0000\ndata 0")
            .unwrap();
        let files: Vec<_> =
            if commit == 0 { (0..FILES).collect() } else { (0..3).map(|_| random.usize(..FILES)).collect() };
        for file in files {
            let content: String =
                (1..=1024).map(|at| if at % 64 == 0 { '\n' } else { random.lowercase() }).collect();
            writeln!(import, "M 100644 inline {}/{}/{file}\ndata 1024\n{content}", file % 40, file % 1000)
                .unwrap();
        }
    }
    git(&world.path(""), &["init", "--quiet", "--bare", "--initial-branch=main", name]);
    time(
        git_in(world, name)
            .args(["fast-import", "--quiet"])
            .stdin(File::open(world.write("import", import)).unwrap()),
    );
    time(git_in(world, name).args(["gc", "--quiet"]));
}

fn git_in(world: &World, repository: &str) -> Command {
    let mut git = Command::new("git");
    git.current_dir(world.path(repository)).env_clear().envs(&world.variables);
    git
}

fn worktree(world: &World, repository: &str) -> f64 {
    let folder = world.path("worktree");
    settle();
    let taken = time(git_in(world, repository).args(["worktree", "add", "--quiet", "--detach"]).arg(&folder));
    time(git_in(world, repository).args(["worktree", "remove"]).arg(&folder));
    taken
}

/// Milliseconds from the job's launch until its clone is ready, and from its answer until it has ended.
fn job(world: &World, agent: &str) -> [f64; 2] {
    settle();
    let log = world.log(&world.trigger(agent, "hi", &["--fresh"]));
    let at = |start: &str| {
        let line =
            log.iter().find(|line| line["content"].as_str().is_some_and(|text| text.starts_with(start)));
        text(&line.unwrap()["timestamp"]).parse::<Timestamp>().unwrap().as_microsecond() as f64 / 1000.0
    };
    [at("checked out") - at("sdk runtime"), at("completed") - at("changed")]
}

pub fn warm_checkout() {
    let Some(mut world) = World::of("sdk", true) else { return };
    // A real job outlasts the second of its checkout. Within it, git trusts no file's time, and stores each again.
    world.fake_claude("init; echo change > new; sleep 1; say changed; result");
    for (name, commits) in [("usual", 5000), ("short", 50), ("long", 50_000)] {
        generate(&world, &format!("{name}.git"), commits);
        world.agent(name, &format!("checkout: {name}.git\ndocker: {{enabled: false}}"));
    }
    world.agent("reused", "checkout: usual.git\ndocker: {ephemeral: false}");
    assert_eq!(git(&world.path("usual.git"), &["rev-list", "--count", "main"]), "5000");
    let _supervisor = world.start();
    let [baseline, host, reused, short, long, git_short, git_long, after, after_inside] = interleaved(
        ROUNDS,
        [
            &mut || worktree(&world, "usual.git"),
            &mut || job(&world, "usual")[0],
            &mut || job(&world, "reused")[0],
            &mut || job(&world, "short")[0],
            &mut || job(&world, "long")[0],
            &mut || worktree(&world, "short.git"),
            &mut || worktree(&world, "long.git"),
            &mut || job(&world, "usual")[1],
            &mut || job(&world, "reused")[1],
        ],
    );
    against("Warm checkout on the host, against `git worktree add`", "ms", [host, baseline], 1.3);
    against("Warm checkout in a reused container, likewise", "ms", [reused, baseline], 1.3);
    against("Warm checkout with 50,000 commits, against 50", "ms", [long, short], 1.1);
    beside("`git worktree add`, likewise", "ms", [git_long, git_short]);
    beside(
        "The commit, the diff and the clone's removal, against `git worktree add`",
        "ms",
        [after, baseline],
    );
    beside("The same in a reused container", "ms", [after_inside, baseline]);
}
