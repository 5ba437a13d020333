//! `checkout.cache`. The folders are kept as one archive, which a job replaces whole, so no two jobs share a file.

use std::fs;
use std::path::PathBuf;

use bytesize::ByteSize;
use drover_config::Checkout;
use tokio::fs::File;

use super::script::{CallError, Script};
use crate::launcher::{LaunchContext, Launcher};
use crate::store::keep;
use crate::support::text::digest;

const MAX_BYTES: u64 = 8 << 30;

/// Starts a clone with the cached folders. A cache that does not work is left out.
pub(super) async fn restore(context: &LaunchContext, launcher: &dyn Launcher, spec: &Checkout) {
    let path = archive(context, launcher, spec);
    let Ok(file) = File::open(&path).await else { return };
    if let Err(error) =
        Script::default().call(context, launcher, &arguments("unpack", spec)).report_for(file).await
    {
        context.job.warn(format!("the job starts without its cache, which cannot be unpacked: {error}"));
        let _ = fs::remove_file(path);
    }
}

/// Keeps the folders for the agent's next job.
pub(super) async fn store(context: &LaunchContext, launcher: &dyn Launcher, spec: &Checkout) {
    if spec.cache.is_empty() {
        return;
    }
    let (path, limit) = (archive(context, launcher, spec), context.state.room_for(MAX_BYTES));
    let failed = |error: std::io::Error| CallError::Failed(error.to_string());
    let stored = async {
        let draft = context.state.draft().map_err(failed)?;
        let mut file = File::from_std(draft.reopen().map_err(failed)?);
        let pack = Script::default().call(context, launcher, &arguments("pack", spec));
        pack.stream(tokio::io::empty(), &mut file, limit).await?;
        if file.metadata().await.map_err(failed)?.len() > 0 {
            keep(draft, path.clone()).await.map_err(failed)?;
        }
        Ok(())
    };
    match stored.await {
        Ok(()) => {
            let all =
                fs::read_dir(path.with_file_name("")).into_iter().flatten().flatten().map(|file| file.path());
            all.filter(|other| *other != path).for_each(|outdated| _ = fs::remove_file(outdated));
        }
        Err(CallError::TooMuchOutput) => {
            context.job.warn(format!("the cache was not kept, as it is over {}", ByteSize(limit)))
        }
        Err(error) => context.job.warn(format!("the cache was not kept: {error}")),
    }
}

/// The archive's path. It differs by place, so that nothing which a container has packed is unpacked on the host.
fn archive(context: &LaunchContext, launcher: &dyn Launcher, spec: &Checkout) -> PathBuf {
    let key = (launcher.backend().place(), &context.agent.docker.image, &spec.repo, &spec.cache);
    context.state.checkout_cache(&context.agent.name).join(format!("{:.16}.tar", digest(format!("{key:?}"))))
}

fn arguments<'a>(function: &'a str, spec: &'a Checkout) -> Vec<&'a str> {
    [function].into_iter().chain(spec.cache.iter().filter_map(|folder| folder.to_str())).collect()
}
