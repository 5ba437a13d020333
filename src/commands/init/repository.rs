//! The repository that the template `issues` is for.

const PAGES: [&str; 10] =
    ["actions", "blob", "commit", "commits", "issues", "labels", "pull", "pulls", "src", "tree"];

/// The address to write for what a person has typed. `OWNER/NAME` is on github.com.
pub(super) fn address(text: &str) -> Result<String, String> {
    let mut text = text.trim().split(['?', '#']).next().unwrap_or_default().trim_end_matches('/');
    // An address from the browser may be that of a page in the repository.
    let is_page = |end: &usize| PAGES.contains(&text[end + 1..].split('/').next().unwrap_or_default());
    if let Some(end) = text.match_indices('/').map(|(end, _)| end).skip(4).find(is_page) {
        text = &text[..end];
    }
    let is_name = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let authority = text
        .strip_prefix("https://")
        .or(text.strip_prefix("http://"))
        .and_then(|rest| rest.split('/').next());
    let parts: Vec<_> = text.split(['/', ':']).collect();
    match parts[..] {
        _ if ["gitlab.com", "bitbucket.org"]
            .iter()
            .any(|host| text.split(['/', '@', ':']).any(|part| part == *host)) =>
        {
            Err("drover takes issues only from GitHub and Gitea".into())
        }
        _ if authority.is_some_and(|authority| authority.contains('@')) => {
            Err("the address may hold a credential; leave out what is before the `@`".into())
        }
        [owner, name] if is_name(owner) && is_name(name) && !text.contains(':') => {
            Ok(format!("https://github.com/{text}"))
        }
        ["http" | "https" | "ssh", "", "", _, .., owner, name] if is_name(owner) && is_name(name) => {
            Ok(text.into())
        }
        [host, owner, name] if host.contains('@') && is_name(owner) && is_name(name) => Ok(text.into()),
        _ => Err("write the repository as OWNER/NAME on github.com, or as https://HOST/OWNER/NAME".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_an_address_on_a_forge_and_no_credential() {
        assert_eq!(address("team/app").unwrap(), "https://github.com/team/app");
        for whole in
            ["http://localhost:3000/team/app.git", "git@github.com:team/app.git", "ssh://git@x/team/app"]
        {
            assert_eq!(address(whole).unwrap(), whole);
        }
        for page in ["/issues?q=x", "/tree/main/src", "/"] {
            assert_eq!(address(&format!("https://x/team/issues{page}")).unwrap(), "https://x/team/issues");
        }
        for bad in [
            "",
            "app",
            "git@gitlab.com:a/b",
            "../app",
            "/srv/team/app",
            "https://github.com/team",
            "https://token@github.com/a/b",
        ] {
            assert!(address(bad).is_err(), "{bad}");
        }
    }
}
