//! The repository that the template `issues` is for.

/// The address to write for what a person has typed. `OWNER/NAME` is on github.com.
pub(super) fn address(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('/');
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
        for bad in
            ["", "app", "../app", "/srv/team/app", "https://github.com/team", "https://token@github.com/a/b"]
        {
            assert!(address(bad).is_err(), "{bad}");
        }
    }
}
