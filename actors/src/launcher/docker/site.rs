//! What all the containers that are made for one job have in common.

use super::engine::Engine;
use super::image::Image;
use super::user::JobUser;
use crate::launcher::container::ContainerOwner;
use crate::launcher::container::ProgressSink;
use crate::launcher::guard::JobGuard;

/// An agent's image on an engine. Beside the job's own container, the first job there needs short-lived ones, to fill
/// a volume or to probe the image.
pub(super) struct Site<'a> {
    pub owner: &'a ContainerOwner,
    pub engine: &'a Engine,
    pub image: Image,
    pub user: JobUser,
    /// The job, which does not end before those containers are gone.
    pub guard: Option<JobGuard>,
    pub progress: ProgressSink<'a>,
}
