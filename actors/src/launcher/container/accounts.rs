//! Gives the job's user an entry in /etc/passwd and /etc/group. Without one, `ssh` and many libraries fail.

use drover_config::{Docker, User};

use super::paths::HOME;
use super::probe::ImageFacts;

const NAMES: [&str; 2] = ["claude", "drover-job"];

/// The image's files in /etc that lack an entry, each with its name and its completed content. They are mounted, since
/// the root file system is read-only.
pub(in crate::launcher) fn files(
    docker: &Docker,
    user: User,
    facts: &ImageFacts,
) -> Vec<(&'static str, String)> {
    // Root has its entry, and with capabilities it may install packages that add users.
    if user.uid == 0 && !docker.read_only {
        return Vec::new();
    }
    let files = [
        ("passwd", &facts.passwd, with_user as fn(&str, User) -> String),
        ("group", &facts.group, with_group),
    ];
    let completed = files.into_iter().filter_map(|(name, original, complete)| {
        let content = complete(original.as_ref()?, user);
        (Some(&content) != original.as_ref()).then_some((name, content))
    });
    completed.collect()
}

/// A user that the image knows keeps its name. Its home becomes the job's, since `ssh` goes by this and not by HOME.
fn with_user(passwd: &str, User { uid, gid }: User) -> String {
    let name = name_of(passwd, uid).unwrap_or_else(|| free_name(passwd));
    let others = passwd.lines().filter(|line| field(line, 0) != name).map(|line| format!("{line}\n"));
    [format!("{name}:x:{uid}:{gid}::{HOME}:/bin/bash\n")].into_iter().chain(others).collect()
}

fn with_group(group: &str, User { gid, .. }: User) -> String {
    match name_of(group, gid) {
        Some(_) => group.to_owned(),
        None => format!("{}:x:{gid}:\n{group}", free_name(group)),
    }
}

fn name_of(file: &str, id: u32) -> Option<&str> {
    file.lines().find(|line| field(line, 2).parse() == Ok(id)).map(|line| field(line, 0))
}

fn free_name(file: &str) -> &'static str {
    let [usual, other] = NAMES;
    if file.lines().any(|line| field(line, 0) == usual) { other } else { usual }
}

fn field(line: &str, index: usize) -> &str {
    line.split(':').nth(index).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOT: &str = "root:x:0:0:root:/root:/bin/bash\n";
    const USER: User = User { uid: 1000, gid: 20 };

    #[test]
    fn an_unknown_user_gets_a_name_that_is_free() {
        assert_eq!(with_user(ROOT, USER), format!("claude:x:1000:20::/home/claude:/bin/bash\n{ROOT}"));
        assert!(with_user("claude:x:1001:1001::/:/bin/sh", USER).starts_with("drover-job:x:1000:"));
        assert_eq!(with_group("root:x:0:\n", USER), "claude:x:20:\nroot:x:0:\n");
    }

    #[test]
    fn a_known_user_keeps_its_name_and_gets_the_jobs_home() {
        let passwd = format!("{ROOT}node:x:1000:1000::/home/node:/bin/sh\n");
        assert_eq!(with_user(&passwd, USER), format!("node:x:1000:20::/home/claude:/bin/bash\n{ROOT}"));
        assert_eq!(with_group("dialout:x:20:\n", USER), "dialout:x:20:\n");
    }
}
