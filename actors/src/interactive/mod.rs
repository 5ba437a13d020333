//! Programs for a person at a terminal. They are not jobs, and need no supervisor.

mod clone;
mod resume;
mod shell;

pub use resume::resume_session;
