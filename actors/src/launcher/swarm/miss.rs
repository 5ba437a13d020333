//! A container that was lost before its job began. Nothing of the job has run then, so it can be placed again.

use std::io;

use crate::job::{ExitReason, Failure};

const MAX_PLACINGS: u32 = 8;

/// The first start on a node fails for want of the worker, and Docker fails one now and then as it mounts the secrets.
const MAX_FAILED_STARTS: u32 = 4;

pub(super) enum Miss {
    /// The task was taken from its node, or cannot have the node that it was meant for. Another may do better.
    Withdrawn,
    /// The container could not start on the node with this id, which may lack the worker.
    NoStart(String, Failure),
    Failed(Failure),
}

/// Counts the misses of one container.
#[derive(Default)]
pub(super) struct Attempts {
    misses: u32,
    failed_starts: u32,
}

impl Miss {
    /// What the error of a call to the worker means. `action` is what was tried.
    pub fn of_call(action: &str) -> impl Fn(io::Error) -> Self {
        move |error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::InvalidInput | io::ErrorKind::PermissionDenied => {
                ExitReason::Sandbox.because(format!("cannot {action} for the cluster: {error}")).into()
            }
            _ => Self::Withdrawn,
        }
    }

    pub fn with_advice(mut self, advice: &str) -> Self {
        if let Self::Failed(failure) = &mut self {
            failure.message += &format!("; {advice}");
        }
        self
    }
}

impl From<Failure> for Miss {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Attempts {
    /// Fails if the container is not to be placed again after this miss.
    pub fn allow_another(&mut self, miss: Miss) -> Result<(), Failure> {
        self.misses += 1;
        self.failed_starts += u32::from(matches!(miss, Miss::NoStart(..)));
        match miss {
            Miss::Failed(failure) => Err(failure),
            Miss::NoStart(_, failure) if self.failed_starts == MAX_FAILED_STARTS => Err(failure),
            _ if self.misses < MAX_PLACINGS => Ok(()),
            _ => {
                let why = format!(
                    "the job has lost its node {MAX_PLACINGS} times before it could begin; see `drover nodes`"
                );
                Err(ExitReason::Sandbox.because(why).transient_if(true))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_start_is_tried_again_and_is_reported_if_it_lasts() {
        let first_failure = |miss: fn() -> Miss| {
            let mut attempts = Attempts::default();
            (1..).find_map(|count| Some((count, attempts.allow_another(miss()).err()?))).unwrap()
        };
        let (count, failure) =
            first_failure(|| Miss::NoStart("node".into(), ExitReason::Sandbox.because("busy")));
        assert_eq!((count, &*failure.message), (MAX_FAILED_STARTS, "busy"));
        let (count, failure) = first_failure(|| Miss::Withdrawn);
        assert_eq!((count, failure.is_transient), (MAX_PLACINGS, true));
        assert_eq!(first_failure(|| ExitReason::Sandbox.because("no image").into()).0, 1);
    }
}
