//! A job's whole change, a page at a time, so that no size of patch makes a page slow.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use drover_actors::{ChangedFile, FleetHandle, History, Job, JobId, StateDir};
use serde::Deserialize;

use super::diff::Diff;
use super::html::{Reply, render};
use crate::output::{self, edit::LineKind};
use crate::web::error::HttpError;
use crate::web::history::read;
use crate::web::query::Parameters;
use crate::web::role::Role;

const LINES_ON_A_PAGE: usize = 3000;
/// A page also ends once it has so many bytes for each line that it may have.
const BYTES_PER_LINE: usize = 200;
const FILES_LISTED: usize = 100;
const LONGEST_LINE: u64 = 20_000;
/// What follows a backslash in a name that git has quoted.
const NAMED_BYTES: [(char, u8); 9] =
    [('a', 7), ('b', 8), ('t', 9), ('n', 10), ('v', 11), ('f', 12), ('r', 13), ('"', b'"'), ('\\', b'\\')];

#[derive(Template)]
#[template(path = "patch.html")]
pub(super) struct Patch {
    job: JobId,
    files: Vec<FileDiff>,
    /// Where the next page starts.
    next: Option<Position>,
    /// Every file of the change, where the page has only some.
    contents: Vec<ChangedFile>,
    /// How many more there are.
    unlisted: u64,
}

/// A place in the patch.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Position {
    /// In bytes.
    at: u64,
    /// The name of the file that goes on there.
    file: String,
}

struct FileDiff {
    name: String,
    /// Whether it has lines on another page too.
    is_part: bool,
    diff: Diff,
}

/// Where in a file's part of the patch a line stands.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    Header,
    Hunks,
    Binary,
}

#[derive(Template)]
#[template(path = "patch_page.html")]
struct PatchPage {
    role: Role,
    job: Job,
    patch: Option<Patch>,
}

pub(super) async fn page(
    State(fleet): State<FleetHandle>,
    Extension(role): Extension<Role>,
    Path(id): Path<String>,
    query: Parameters,
) -> Reply {
    let (state, start) = (fleet.state().clone(), query.parse()?);
    let page = move |history: &History| {
        let job = history.job_named(&id)?;
        render(PatchPage { role, patch: Patch::read(&state, &job, start, LINES_ON_A_PAGE)?, job })
    };
    Ok(read(&fleet, page).await?)
}

impl Patch {
    /// About `lines` lines from `start` on. `None` if the job has changed nothing. Blocks.
    pub fn read(
        state: &StateDir,
        job: &Job,
        start: Position,
        lines: usize,
    ) -> Result<Option<Self>, HttpError> {
        let Some((file, changes)) = state.diff(job)?.zip(job.changes.as_ref()) else { return Ok(None) };
        let mut patch =
            Self::parse(job.id.clone(), BufReader::new(file), &start, lines).map_err(HttpError::internal)?;
        if start.at == 0 && patch.next.is_some() {
            patch.contents = changes.files.iter().take(FILES_LISTED).cloned().collect();
            patch.unlisted = changes.file_count.saturating_sub(patch.contents.len() as u64);
        }
        Ok(Some(patch))
    }

    fn parse(
        job: JobId,
        mut patch: impl BufRead + Seek,
        start: &Position,
        mut lines_left: usize,
    ) -> io::Result<Self> {
        let mut position = patch.seek(SeekFrom::Start(start.at.min(i64::MAX.unsigned_abs())))?;
        let (mut files, mut section) = (Vec::<FileDiff>::new(), Section::Hunks);
        let mut next = None;
        let mut bytes_left = lines_left * BYTES_PER_LINE;
        while let Some((line, length)) = read_line(&mut patch)? {
            let header = line.strip_prefix("diff --git ");
            // The next page knows only these two places to start from.
            if (lines_left == 0 || bytes_left == 0) && (header.is_some() || section == Section::Hunks) {
                let cut = files.last_mut().filter(|_| header.is_none());
                let file = cut.map(|file| {
                    file.is_part = true;
                    format!("{:.300}", file.name)
                });
                next = Some(Position { at: position, file: file.unwrap_or_default() });
                break;
            }
            position += length;
            if header.is_some() || files.is_empty() {
                let name = header.map_or_else(|| start.file.clone(), file_name);
                files.push(FileDiff { name, is_part: header.is_none(), diff: Diff::default() });
                section = if header.is_some() { Section::Header } else { section };
            }
            if section != Section::Binary {
                (lines_left, bytes_left) =
                    (lines_left.saturating_sub(1), bytes_left.saturating_sub(line.len()));
            }
            section = files.last_mut().map_or(section, |file| file.add(section, line));
        }
        Ok(Self { job, files, next, contents: Vec::new(), unlisted: 0 })
    }
}

impl FileDiff {
    /// Adds what a person needs of the line, and returns the section that the next is in.
    fn add(&mut self, section: Section, line: String) -> Section {
        match section {
            Section::Binary => {}
            _ if section == Section::Hunks || line.starts_with("@@") => {
                self.diff.push(line);
                return Section::Hunks;
            }
            _ if line == "GIT binary patch" => {
                self.diff.push_note("a binary file".into());
                return Section::Binary;
            }
            _ if ["diff ", "index ", "--- ", "+++ "].iter().any(|start| line.starts_with(start)) => {}
            _ => self.diff.push_note(line),
        }
        section
    }
}

/// The next line, and how many bytes it takes in the file.
fn read_line(patch: &mut impl BufRead) -> io::Result<Option<(String, u64)>> {
    let mut bytes = Vec::new();
    let kept = patch.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)?;
    let skipped = if bytes.ends_with(b"\n") { 0 } else { patch.skip_until(b'\n')? };
    let mut line = output::literal(&String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(&bytes)));
    if skipped > 1 {
        line += &format!(" … and {skipped} more bytes, which `drover diff` prints");
    }
    Ok((kept > 0).then_some((line, (kept + skipped) as u64)))
}

/// The path in `a/PATH b/PATH`. drover's patches have no renames, so the two are the same.
fn file_name(paths: &str) -> String {
    let first = paths.get(..paths.len() / 2).unwrap_or(paths);
    match first.strip_prefix("\"a/").and_then(|quoted| quoted.strip_suffix('"')) {
        Some(quoted) => output::literal(&unquote(quoted)),
        None => first.strip_prefix("a/").unwrap_or(paths).to_owned(),
    }
}

/// Puts back the bytes that git writes as `\303`, `\t` or `\"`.
fn unquote(mut rest: &str) -> String {
    let mut bytes = Vec::new();
    while let Some((before, after)) = rest.split_once('\\') {
        bytes.extend(before.bytes());
        let octal = after.get(..3).and_then(|digits| Some((u8::from_str_radix(digits, 8).ok()?, 3)));
        let letter =
            NAMED_BYTES.iter().find(|(name, _)| after.starts_with(*name)).map(|(_, byte)| (*byte, 1));
        let (byte, length) = octal.or(letter).unwrap_or((b'\\', 0));
        bytes.push(byte);
        rest = &after[length..];
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &str = "diff --git a/a b/c.sql b/a b/c.sql\nindex 1..2\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- old\n+++ new\r\n\
                         diff --git a/b b/b\nnew file mode 100755\nGIT binary patch\nliteral 3\nKcmZQz\n\n\
                         diff --git \"a/\\303\\251\" \"b/\\303\\251\"\nold mode 100644\nnew mode 100755\n";

    /// Each file's name and lines, over all pages.
    fn shown(lines: usize) -> Vec<String> {
        let (mut next, mut all) = (Some(Position::default()), Vec::new());
        while let Some(start) = next {
            let id = JobId::try_from("job-1".to_owned()).unwrap();
            let page = Patch::parse(id, io::Cursor::new(PATCH), &start, lines).unwrap();
            for file in page.files {
                all.extend((start.file != file.name).then_some(file.name));
                all.extend(file.diff.lines.into_iter().map(|(_, line)| line));
            }
            next = page.next;
        }
        all
    }

    #[test]
    fn a_quoted_name_is_shown_as_it_is_on_disk() {
        let quoted = r#"\"q\"\t\\303\033[1m\n"#;
        assert_eq!(file_name(&format!(r#""a/{quoted}" "b/{quoted}""#)), "\"q\"\t\\303␛[1m␊");
    }

    #[test]
    fn every_size_of_page_shows_each_line_once() {
        let whole = [
            ["a b/c.sql", "@@ -1 +1 @@", "--- old", "+++ new␍"].as_slice(),
            &["b", "new file mode 100755", "a binary file"],
            &["é", "old mode 100644", "new mode 100755"],
        ];
        (1..20).for_each(|lines| assert_eq!(shown(lines), whole.concat(), "{lines}"));
    }
}
