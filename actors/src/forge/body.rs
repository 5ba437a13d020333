//! Adds a job's section to a pull request's description, which people edit too.

/// GitHub takes 65,536 characters.
const MAX_BODY_BYTES: usize = 60_000;
const SEPARATOR: &str = "\n\n---\n\n";
/// The start of the line that ends a section.
pub(crate) const MARKER: &str = "<!-- drover: ";

/// The description with one more section. The earliest ones after the first make room, and at last that too. If what
/// people have written leaves none, the description stays as it is.
pub(super) fn with_section(body: &str, section: &str) -> String {
    // Only people make it this long, and making room takes a pass for each section.
    if body.len() > 2 * MAX_BODY_BYTES {
        return body.into();
    }
    let mut lines: Vec<_> = body.lines().collect();
    loop {
        let kept = lines.join("\n");
        let whole =
            if kept.trim().is_empty() { section.into() } else { [kept.trim(), section].join(SEPARATOR) };
        if whole.len() <= MAX_BODY_BYTES {
            return whole;
        }
        let ends = (0..lines.len()).filter(|&index| lines[index].starts_with(MARKER));
        let Some(end) = ends.take(2).last() else { return body.into() };
        let is_drovers = |line: &str| line.is_empty() || line.starts_with('>') || line.starts_with("- **");
        let start = match lines[..end].iter().rposition(|line| !is_drovers(line)) {
            Some(rule) if lines[rule] == SEPARATOR.trim() => rule,
            other => other.map_or(0, |index| index + 1),
        };
        lines.drain(start..=end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn section(letter: &str) -> String {
        format!("> {}\n\n- **Job:** x\n\n{MARKER}{letter} -->", letter.repeat(MAX_BODY_BYTES / 4))
    }

    #[test]
    fn a_description_keeps_its_first_and_its_latest_sections() {
        let sections = ["a", "b", "c", "d", "e"].map(section);
        let body = sections.iter().fold(String::new(), |body, next| with_section(&body, next));
        let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        assert_eq!(words(&body), words(&["a", "d", "e"].map(section).join(SEPARATOR)));
    }

    #[test]
    fn what_people_have_written_stays() {
        let edited = format!("{}\n\nBefore\n\n{}\n\nAfter", section("a"), section("b")).replace('\n', "\r\n");
        let body = ["c", "d"].map(section).iter().fold(edited, |body, next| with_section(&body, next));
        assert!(body.contains("Before") && body.contains("After") && !body.contains("bbb"));
        let full = "x".repeat(MAX_BODY_BYTES);
        assert_eq!(with_section(&full, "new"), full);
        let huge = format!("{MARKER}\n").repeat(MAX_BODY_BYTES);
        assert!(with_section(&huge, "new") == huge);
    }
}
