//! Programs for a person at a terminal. They are not jobs, and need no supervisor.

mod resume;

pub use resume::{Attended, resume_session};
