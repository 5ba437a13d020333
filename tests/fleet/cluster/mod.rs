//! Jobs on a real Swarm.

mod failures;
mod files;
mod jobs;
mod managers;
mod network;
