//! The ways in which a change of config lets more of an agent's work through.

use drover_config::{Agent, WorkSource};

pub(super) fn loosened_checks(before: &Agent, after: &Agent) -> Vec<String> {
    let mut checks = Vec::new();
    if let Some(old) = &before.verify {
        checks.extend(match &after.verify {
            None => vec![(true, "its work is no longer verified")],
            Some(new) => vec![
                (new.command != old.command, "another command verifies its work"),
                (new.attempts > old.attempts, "it has more attempts at `verify`"),
            ],
        });
    }
    let target = |agent: &Agent| agent.checkout.as_ref().map(|spec| (spec.repo.clone(), spec.base.clone()));
    match (&before.publish, &after.publish) {
        (_, None) => {}
        (None, Some(_)) => checks.push((true, "it now pushes its changes")),
        (Some(old), Some(new)) => {
            // A pattern that starts with `!` exempts paths, and so does more when it is added or moved.
            let is_exemption = |pattern: &String| pattern.starts_with('!');
            let has_lost =
                old.protected.iter().any(|kept| !is_exemption(kept) && !new.protected.contains(kept));
            let may_exempt = new.protected != old.protected && new.protected.iter().any(is_exemption);
            checks.extend([
                (has_lost || may_exempt, "it may change a path that was protected"),
                (new.max_size > old.max_size, "it may push larger changes"),
                (new.opens_pull_request() && !old.opens_pull_request(), "it now opens pull requests"),
                (
                    new.opens_pull_request() && old.draft && !new.draft,
                    "its pull requests are no longer drafts",
                ),
                (target(before) != target(after), "it publishes to another repository or base"),
            ]);
        }
    }
    if let Some((old, new)) = before.checkout.as_ref().zip(after.checkout.as_ref()) {
        let has_moved =
            (&old.repo, &old.api_url, &old.token_env) != (&new.repo, &new.api_url, &new.token_env);
        checks
            .push((has_moved && new.token_env.is_some(), "a token goes to an address that it did not go to"));
    }
    if let Some(new) = &after.work_source {
        let old = before.work_source.as_ref();
        let origin =
            |source: &WorkSource| (source.api_url.clone(), source.repo.clone(), source.labels.ready.clone());
        checks.extend([
            (
                old.is_none_or(|old| origin(old) != origin(new)),
                "it takes issues with a new label or from a new repository",
            ),
            (
                old.is_some_and(|old| new.allow.iter().any(|login| !old.allow.contains(login))),
                "more people may start its jobs",
            ),
        ]);
    }
    checks.into_iter().filter(|(is_true, _)| *is_true).map(|(_, how)| how.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestFleet;

    const STRICT: &str = "checkout: https://github.com/team/app\nverify: {command: make, attempts: 2}\n\
                          publish: {as: pull_request, draft: true, protected: [a, b], max_size: 2m}\n\
                          work_source: {poll: 1m, allow: [one, two]}";

    fn after(from: &str, to: &str) -> Vec<String> {
        let fleet = TestFleet::new("", &[("old", STRICT), ("new", &STRICT.replace(from, to))]);
        loosened_checks(&fleet.agent("old"), &fleet.agent("new"))
    }

    #[test]
    fn each_way_to_let_more_through_is_named_and_no_other() {
        for (from, to, how) in [
            ("verify: {command: make, attempts: 2}", "", "no longer verified"),
            ("make", "'true'", "another command"),
            ("attempts: 2", "attempts: 3", "more attempts"),
            ("[a, b]", "[a]", "was protected"),
            ("[a, b]", "[a, b, '!a/x']", "was protected"),
            ("2m", "3m", "larger"),
            ("draft: true", "draft: false", "no longer drafts"),
            ("two]", "three]", "more people"),
            ("poll: 1m", "poll: 1m, labels: {ready: bug}", "with a new label"),
            ("team/app", "team/other", "another repository"),
        ] {
            assert!(after(from, to).first().is_some_and(|found| found.contains(how)), "{to}");
        }
        for (from, to) in [
            ("[a, b]", "[b, a, c]"),
            ("2m", "1m"),
            ("one, ", ""),
            ("pull_request", "branch"),
            ("pull_request", "none"),
        ] {
            assert_eq!(after(from, to), [""; 0], "{to}");
        }
    }
}
