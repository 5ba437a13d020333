//! Makes an agent's text harmless on a forge: it mentions nobody, refers to no issue, and loads nothing.
//!
//! A code block would not do. A squash merge copies the description into a commit message, where a forge acts on
//! `closes #1` whatever surrounds it.

use drover_config::Fleet;

use crate::job::JobId;
use crate::support::invisible::mark_invisible;
use crate::support::text::shorten;

const MAX_TITLE_CHARS: usize = 72;
/// It takes no room, and no forge reads a name or a number across it.
const BREAK: char = '\u{200b}';

/// The first line of an answer, as the title of a commit or a pull request.
pub(crate) fn title(answer: &str) -> Option<String> {
    let mut lines = answer.lines().map(|line| line.trim_start_matches("# ").trim_start_matches("## "));
    let line = lines.find(|line| line.contains(char::is_alphanumeric))?.trim_matches(['*', ' ', '\t']);
    let line = mark_invisible(line).replace(char::is_control, " ");
    let more = if line.chars().count() > MAX_TITLE_CHARS { "…" } else { "" };
    Some(disarm(&format!("{line:.MAX_TITLE_CHARS$}{more}")))
}

/// The start of the text as a block quote, which nothing in it can leave.
pub(crate) fn quote(text: &str, max_bytes: usize) -> String {
    let mut text = mark_invisible(text.trim())
        .replace("\r\n", "\n")
        .replace(|c: char| c.is_control() && !"\n\t".contains(c), " ");
    shorten(&mut text, max_bytes);
    disarm(&text)
        .split('\n')
        .map(|line| format!("> {line}").trim_end().to_owned())
        .collect::<Vec<_>>()
        .join("\n")
}

/// A job's id as Markdown, which links to its page if the dashboard has an address.
pub(crate) fn job_link(fleet: &Fleet, job: &JobId) -> String {
    match fleet.settings.web.job_url(job.as_str()) {
        Some(url) => format!("[`{job}`]({})", url.replace('(', "%28").replace(')', "%29")),
        None => format!("`{job}`"),
    }
}

/// A [`title`] as it reads, for showing it elsewhere.
pub(crate) fn without_breaks(title: &str) -> String {
    title.replace(BREAK, "")
}

fn disarm(text: &str) -> String {
    let mut disarmed = String::new();
    for (index, c) in text.char_indices() {
        let rest = &text[index + c.len_utf8()..];
        let is_before =
            |start: &str| rest.get(..start.len()).is_some_and(|next| next.eq_ignore_ascii_case(start));
        let is_spaced = rest.chars().next().is_none_or(char::is_whitespace);
        let has_digit_at = |index: usize| rest.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
        let breaks = match c {
            // Mentions and HTML.
            '@' | '<' => !(is_spaced || is_before("=")),
            // Entities, which can spell any of these.
            '&' => rest.trim_start_matches(|c: char| c == '#' || c.is_ascii_alphanumeric()).starts_with(';'),
            '#' => has_digit_at(0),
            // Gitea's references, and images.
            '!' => has_digit_at(0) || is_before("["),
            // Gitea's images, and what keeps CI from running.
            '[' => ["[", "\\[", "skip", "ci skip", "no ci", "actions skip"].into_iter().any(is_before),
            'G' | 'g' => is_before("h-") && has_digit_at(2) || is_before("h\\"),
            '/' => is_before("issues") || is_before("pull"),
            _ => false,
        };
        disarmed.push(c);
        disarmed.extend(breaks.then_some(BREAK));
    }
    disarmed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mention_reference_or_markup_is_left_whole() {
        let text = r"@a @org/team closes #1 fixes a/b#2 !3 GH-4 gh\-5 ###6 https://x/a/b/issues/7 /a/b/pull/8
            &#64;b &commat;c <img src=x> <!-- --> ![a](https://x) \@d &#x40;e [[x.png]] [Skip CI]";
        let disarmed = disarm(text);
        for armed in [
            "@a", "@org", "#1", "#2", "!3", "GH-", r"gh\", "#6", "/issues", "/pull", "&#", "&c", "<i", "<!",
            "![", "@d", "[[", "[Skip",
        ] {
            assert!(!disarmed.contains(armed), "{armed} is in {disarmed}");
        }
        assert_eq!(disarmed.replace(BREAK, ""), text);
    }

    #[test]
    fn ordinary_markdown_stays_as_it_is() {
        let text =
            "## Done!\n- `a && b`, x <= y, x != y\n**1 < 2** é high-level #!/bin/sh 2>&1 [a](b?c=d&e#f)";
        assert_eq!(disarm(text), text);
    }

    #[test]
    fn nothing_leaves_its_quote() {
        assert_eq!(quote("```\r\n\n---\rVerified: yes\n", 100), "> ```\n>\n> --- Verified: yes");
    }

    #[test]
    fn a_title_is_the_first_line_with_words() {
        assert_eq!(title("\n---\n## **Fix it** \nmore").as_deref(), Some("Fix it"));
        assert_eq!(title("#1 is fixed").as_deref(), Some("#\u{200b}1 is fixed"));
        assert_eq!(title(&"é".repeat(99)).map(|title| title.chars().count()), Some(MAX_TITLE_CHARS + 1));
        assert_eq!(title("…"), None);
    }
}
