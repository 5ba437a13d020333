//! Reads `claude`'s stdout.

use std::pin::Pin;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::support::lines::{Line, MAX_LINE_BYTES, Splitter};

/// A read that fills the buffer doubles it, so a quiet job holds little.
const FIRST_CHUNK_BYTES: usize = 8 << 10;
const MAX_CHUNK_BYTES: usize = 64 << 10;

/// A process's stdout, as lines.
pub(super) struct Output {
    stream: Option<Pin<Box<dyn AsyncRead + Send>>>,
    chunk: Vec<u8>,
    lines: Splitter,
}

impl Output {
    pub fn new(stream: Pin<Box<dyn AsyncRead + Send>>) -> Self {
        Self { stream: Some(stream), chunk: vec![0; FIRST_CHUNK_BYTES], lines: Splitter::new(MAX_LINE_BYTES) }
    }

    /// The next lines, or `None` after the end. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Option<Vec<Line>> {
        if let Ok(length @ 1..) = self.stream.as_mut()?.read(&mut self.chunk).await {
            let lines = self.lines.feed(&self.chunk[..length]);
            if length == self.chunk.len() {
                self.chunk.resize(MAX_CHUNK_BYTES.min(2 * length), 0);
            }
            return Some(lines);
        }
        self.stream = None;
        Some(self.lines.finish().into_iter().collect())
    }
}
