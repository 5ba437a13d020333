//! A clone for a person.

use std::sync::Arc;

use crate::checkout::JobClone;
use crate::job::Failure;
use crate::launcher::{LaunchContext, Launcher};

/// Fills the workspace, if the agent has a `checkout`.
pub(super) async fn check_out(
    context: &Arc<LaunchContext>,
    launcher: &dyn Launcher,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<(), Failure> {
    if let Some(spec) = &context.agent.checkout {
        JobClone::check_out(context.clone(), launcher, spec, None).await?;
        progress("this is a new clone, without `setup`; what you change in it is neither kept nor published");
    }
    Ok(())
}
