//! A part of a job's log, found without reading the rest.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::job::{Job, LogLine};
use crate::support::json;

const FIRST_WINDOW: u64 = 128 << 10;

/// The size of a full page, unless a single line is larger. A page also ends at [`json::MAX_VALUES`].
const ENOUGH_BYTES: u64 = 2 << 20;

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LogPage {
    /// Where it lies in the file, in bytes.
    pub start: u64,
    pub end: u64,
    pub lines: Vec<LogLine>,
}

impl LogPage {
    /// The last `limit` whole lines within these bytes, which must begin with a line.
    pub fn last(job: &Job, within: Range<u64>, limit: usize) -> io::Result<Self> {
        let file = match File::open(&job.output_file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            opened => opened?,
        };
        let end = within.end.min(file.metadata()?.len());
        let (first, mut window) = (within.start.min(end), FIRST_WINDOW);
        loop {
            let from = end.saturating_sub(window).max(first);
            let mut bytes = vec![0; (end - from) as usize];
            file.read_exact_at(&mut bytes, from)?;
            let mut bounds: Vec<_> = (from == first).then_some(0).into_iter().collect();
            bounds.extend(memchr::memchr_iter(b'\n', &bytes).map(|at| at + 1));
            if from == first || bounds.len() > limit || bounds.len() > 1 && window >= ENOUGH_BYTES {
                let mut values = 0;
                let fitting = bounds.windows(2).rev().take(limit).take_while(|line| {
                    let is_full = values >= json::MAX_VALUES;
                    values += json::count_values(&bytes[line[0]..line[1]]);
                    !is_full
                });
                let bounds = &bounds[bounds.len().saturating_sub(fitting.count() + 1)..];
                let lines = bounds
                    .windows(2)
                    .filter_map(|line| serde_json::from_slice(&bytes[line[0]..line[1]]).ok());
                let at = |bound: Option<&usize>| from + bound.map_or(0, |at| *at as u64);
                return Ok(Self {
                    start: at(bounds.first()),
                    end: at(bounds.last()),
                    lines: lines.collect(),
                });
            }
            window *= 4;
        }
    }
}
