//! Programs for a person at a terminal. They are not jobs, and need no supervisor.

mod resume;
mod shell;

pub use resume::resume_session;
