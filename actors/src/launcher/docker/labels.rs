//! The labels by which drover finds its containers.

pub(super) const FLEET_LABEL: &str = "drover.fleet";

pub(super) const AGENT_LABEL: &str = "drover.agent";

pub(super) const SHELL_LABEL: &str = "drover.shell";

/// The time of creation. The engine's own has only seconds.
pub(super) const CREATED_LABEL: &str = "drover.created";

pub(super) const SPEC_LABEL: &str = "drover.spec";
