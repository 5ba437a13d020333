//! Tests of the built binary, with the real `claude` against the scripted model and the real Docker.

/// Makes four tests of each `fn(World)`: one for each runtime, on the host and in a container.
macro_rules! in_all_four {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            in_all_four!(@ $test, sdk_host "sdk" false, cli_host "cli" false, sdk_docker "sdk" true, cli_docker "cli" true);
        }
    )+};
    (@ $test:ident, $($name:ident $runtime:literal $sandboxed:literal),+) => {$(
        #[test]
        fn $name() {
            crate::support::World::of($runtime, $sandboxed).map(super::$test);
        }
    )+};
}

/// Makes two tests of each `fn(World)`: one for each runtime, in a container.
macro_rules! in_docker {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            in_all_four!(@ $test, sdk "sdk" true, cli "cli" true);
        }
    )+};
}

/// Makes two tests of each `fn(World)` that has nothing to do with the runtime: on the host and in a container.
macro_rules! in_both_places {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            in_all_four!(@ $test, host "sdk" false, docker "sdk" true);
        }
    )+};
}

mod admission;
mod agents;
mod api;
mod approvals;
mod backup;
mod billing;
mod broker;
mod budgets;
mod chat;
mod checkout;
mod claudes;
mod cluster;
mod commands;
mod commit;
mod completeness;
mod conformance;
mod containers;
mod crashes;
mod dashboard;
mod doctor;
mod egress;
mod endings;
mod engines;
mod fuzz;
mod gitea;
mod github;
mod github_issues;
mod herdctl;
mod history;
mod hooks;
mod images;
mod isolation;
mod issue_crashes;
mod issues;
mod limits;
mod messages;
mod mounts;
mod networks;
mod once;
mod outputs;
mod ownership;
mod parity;
mod pipelines;
mod publish;
mod recovery;
mod reload;
mod reruns;
mod resilience;
mod retries;
mod reuse;
mod reviews;
mod runtimes;
mod schedules;
mod search;
mod secrets;
mod service;
mod sessions;
mod setup;
mod shutdown;
mod sign_in;
mod stand_ins;
mod standby;
mod steering;
mod stored;
mod streams;
mod subjects;
mod support;
mod upgrade;
mod usage_limits;
mod verdicts;
mod verify;
mod walkthroughs;
mod webhooks;
