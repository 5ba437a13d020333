//! Drives the real RuntimeActor, with both runtimes, over a fake launcher and on a paused clock.

mod endings;
mod job;
mod protocol;
mod session_file;
mod stops;
