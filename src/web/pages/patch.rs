//! A job's whole change, a page at a time, so that no size of patch makes a page slow.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use drover_actors::{FleetHandle, History, Job, JobId, StateDir};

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
const LONGEST_LINE: u64 = 20_000;

#[derive(Template)]
#[template(path = "patch.html")]
pub(super) struct Patch {
    job: JobId,
    files: Vec<FileDiff>,
    /// Where the next page starts, in bytes.
    next: Option<u64>,
}

struct FileDiff {
    /// `None` for the file that the page before has ended in.
    name: Option<String>,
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
    let (state, at) = (fleet.state().clone(), query.get("at").and_then(|at| at.parse().ok()).unwrap_or(0));
    let page = move |history: &History| {
        let job = history.job_named(&id)?;
        render(PatchPage { role, patch: Patch::read(&state, &job, at, LINES_ON_A_PAGE)?, job })
    };
    Ok(read(&fleet, page).await?)
}

impl Patch {
    /// About `lines` lines from byte `at` on. `None` if the job has changed nothing. Blocks.
    pub fn read(state: &StateDir, job: &Job, at: u64, lines: usize) -> Result<Option<Self>, HttpError> {
        let read = |file| Self::parse(job.id.clone(), BufReader::new(file), at, lines);
        state.diff(job)?.map(read).transpose().map_err(HttpError::internal)
    }

    fn parse(job: JobId, mut patch: impl BufRead + Seek, at: u64, mut lines_left: usize) -> io::Result<Self> {
        let mut position = patch.seek(SeekFrom::Start(at.min(i64::MAX.unsigned_abs())))?;
        let (mut files, mut section) = (Vec::<FileDiff>::new(), Section::Hunks);
        let mut bytes_left = lines_left * BYTES_PER_LINE;
        while let Some((line, length)) = read_line(&mut patch)? {
            let header = line.strip_prefix("diff --git ");
            // The next page knows only these two places to start from.
            if (lines_left == 0 || bytes_left == 0) && (header.is_some() || section == Section::Hunks) {
                return Ok(Self { job, files, next: Some(position) });
            }
            position += length;
            if header.is_some() || files.is_empty() {
                files.push(FileDiff { name: header.map(file_name), diff: Diff::default() });
                section = if header.is_some() { Section::Header } else { section };
            }
            if section != Section::Binary {
                (lines_left, bytes_left) =
                    (lines_left.saturating_sub(1), bytes_left.saturating_sub(line.len()));
            }
            section = files.last_mut().map_or(section, |file| file.add(section, line));
        }
        Ok(Self { job, files, next: None })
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
    let mut line = String::from_utf8_lossy(&bytes).lines().next().unwrap_or_default().to_owned();
    if skipped > 1 {
        line += &format!(" … and {skipped} more bytes, which `drover diff` prints");
    }
    Ok((kept > 0).then_some((line, (kept + skipped) as u64)))
}

/// The path in `a/PATH b/PATH`. Two different or quoted ones are left as git wrote them.
fn file_name(paths: &str) -> String {
    let halves = paths.split_at_checked(paths.len() / 2);
    let both = halves.and_then(|(old, new)| old.strip_prefix("a/").zip(new.strip_prefix(" b/")));
    both.filter(|(old, new)| old == new).map_or(paths, |(path, _)| path).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &str = "diff --git a/a b/c.sql b/a b/c.sql\nindex 1..2\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- old\n+++ new\r\n\
                         diff --git a/b b/b\nnew file mode 100755\nGIT binary patch\nliteral 3\nKcmZQz\n\n\
                         diff --git a/c b/d\nrename from c\nrename to d\n";

    /// Each file's name and lines, over all pages.
    fn shown(lines: usize) -> Vec<String> {
        let (mut next, mut all) = (Some(0), Vec::new());
        while let Some(at) = next {
            let id = JobId::try_from("job-1".to_owned()).unwrap();
            let page = Patch::parse(id, io::Cursor::new(PATCH), at, lines).unwrap();
            for file in page.files {
                all.extend(file.name.into_iter().chain(file.diff.lines.into_iter().map(|(_, line)| line)));
            }
            next = page.next;
        }
        all
    }

    #[test]
    fn every_size_of_page_shows_each_line_once() {
        let whole = [
            ["a b/c.sql", "@@ -1 +1 @@", "--- old", "+++ new"].as_slice(),
            &["b", "new file mode 100755", "a binary file"],
            &["a/c b/d", "rename from c", "rename to d"],
        ];
        (1..20).for_each(|lines| assert_eq!(shown(lines), whole.concat(), "{lines}"));
    }
}
