//! Small helpers that know nothing of jobs or actors.

pub(crate) mod awake;
pub(crate) mod clock;
pub(crate) mod condition;
#[cfg(debug_assertions)]
pub(crate) mod faults;
pub(crate) mod files;
pub(crate) mod http;
pub(crate) mod invisible;
pub(crate) mod json;
pub(crate) mod lines;
pub(crate) mod text;
pub(crate) mod turns;

/// Displays these types as the word that they serialize to.
macro_rules! display_as_serialized {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}
pub(crate) use display_as_serialized;
