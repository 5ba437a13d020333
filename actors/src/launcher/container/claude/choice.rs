//! Chooses between the `claude` of an image and the one that drover can lend it.

use crate::job::{ExitReason, Failure};
use crate::launcher::container::probe::Answer;
use crate::launcher::version::ClaudeVersion;

#[derive(Debug, PartialEq)]
pub(super) enum Choice {
    Own,
    Lent,
}

/// A `claude` as a message names it, and how to get a newer one.
pub(super) struct Origin {
    pub name: String,
    pub fix: &'static str,
}

impl Answer {
    pub(super) fn runs(&self) -> bool {
        matches!(self, Self::Version(_) | Self::NoVersion)
    }

    pub(super) fn is_supported(&self) -> bool {
        self.version().is_some_and(|version| version >= ClaudeVersion::OLDEST)
    }

    pub(super) fn complaint(&self) -> &str {
        match self {
            Self::Broken(complaint) => complaint,
            _ => "it does not answer",
        }
    }

    pub(super) fn version(&self) -> Option<ClaudeVersion> {
        match self {
            Self::Version(version) => Some(*version),
            _ => None,
        }
    }
}

/// The image's own runs unless it is the older one. `lent` is of `origin`.
pub(super) fn choose(own: &Answer, lent: &Answer, origin: &Origin, image: &str) -> Result<Choice, Failure> {
    let Origin { name, fix } = origin;
    if own.is_supported() && own.version() >= lent.version() {
        return Ok(Choice::Own);
    }
    let why = match lent {
        Answer::Version(version) => return version.check(name, fix).map(|()| Choice::Lent),
        Answer::NoVersion => return Ok(Choice::Lent),
        other => other.complaint(),
    };
    Err(ExitReason::Sandbox.because(format!(
        "{name} cannot run in the image {image} ({why}){}; use an image with glibc, or set DROVER_LINUX_CLAUDE to a \
         Linux build that suits this one",
        about_own(own)
    )))
}

/// Words to add to a failure, if the image has a `claude` that is too old.
pub(super) fn about_own(own: &Answer) -> String {
    let oldest = ClaudeVersion::OLDEST;
    let words =
        |version| format!(", and the image's own is version {version}, where drover needs {oldest} or later");
    own.version().map(words).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(patch: u32) -> Answer {
        Answer::Version(ClaudeVersion::parse(&format!("2.1.{patch}")).unwrap())
    }

    fn chosen(own: Answer, lent: Answer) -> Result<Choice, String> {
        let origin = Origin { name: "/bin/claude".into(), fix: "update it" };
        choose(&own, &lent, &origin, "img").map_err(|failure| failure.message)
    }

    #[test]
    fn the_newer_one_runs_and_a_tie_goes_to_the_image() {
        assert_eq!(chosen(version(300), version(301)), Ok(Choice::Lent));
        assert_eq!(chosen(version(300), version(300)), Ok(Choice::Own));
        assert_eq!(chosen(version(300), version(29)), Ok(Choice::Own));
        assert_eq!(chosen(version(300), Answer::Missing), Ok(Choice::Own));
        for own in [version(29), Answer::NoVersion, Answer::Broken(String::new()), Answer::Missing] {
            assert_eq!(chosen(own, version(300)), Ok(Choice::Lent));
        }
    }

    #[test]
    fn a_refusal_names_the_versions_and_the_fix() {
        let old = chosen(version(112), version(29)).unwrap_err();
        assert_eq!(old, "/bin/claude is version 2.1.29, and drover needs 2.1.280 or later; update it");
        let broken = chosen(version(112), Answer::Broken("no loader".into())).unwrap_err();
        assert!(["no loader", "2.1.112", "2.1.280"].iter().all(|part| broken.contains(part)), "{broken}");
    }
}
