//! The labels by which drover finds its containers, services and volumes.

pub(in crate::launcher) const FLEET_LABEL: &str = "drover.fleet";

pub(in crate::launcher) const AGENT_LABEL: &str = "drover.agent";

pub(in crate::launcher) const JOB_LABEL: &str = "drover.job";

pub(in crate::launcher) const SHELL_LABEL: &str = "drover.shell";

/// The time of creation. The engine's own has only seconds.
pub(in crate::launcher) const CREATED_LABEL: &str = "drover.created";

pub(in crate::launcher) const SPEC_LABEL: &str = "drover.spec";

/// On a volume, the id of the program that it holds.
pub(in crate::launcher) const PROGRAM_LABEL: &str = "drover.program";

/// On a volume, a digest of where its program came from.
pub(in crate::launcher) const SOURCE_LABEL: &str = "drover.source";

/// How the names of those volumes begin.
pub(in crate::launcher) const PROGRAM_PREFIX: &str = "drover-program-";
