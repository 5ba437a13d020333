//! What the worker does as root, before any job runs. It then becomes a user of its own, whom no job can signal,
//! trace or take files from.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown};

use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, Gid, Uid, getgroups, set_dumpable_behavior, umask};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, remove_capability_from_bounding_set, set_capabilities,
    set_keep_capabilities, set_no_new_privs, set_thread_groups, set_thread_res_gid, set_thread_res_uid,
};

use super::network;
use crate::protocol::{Identity, LOCK_CAPABILITY, SETUP_CAPABILITIES, Setup, WORKER_UID};

/// The worker's uid and gid: the first that is not the job's.
const OWN_IDS: [u32; 2] = [WORKER_UID, 65531];

/// What the worker keeps, to start processes as the job's user and to end them.
const KEPT: CapabilitySet = CapabilitySet::SETUID.union(CapabilitySet::SETGID).union(CapabilitySet::KILL);

#[derive(Clone)]
pub(super) struct User {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl User {
    /// Changes this thread's user. It only makes system calls, so it may run between fork and exec.
    pub fn assume(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }
}

/// Sets the sandbox up, and returns the user of its jobs, unless that is the worker's own.
pub(super) fn run(setup: &Setup) -> io::Result<Option<User>> {
    // Some engines pass on their own.
    umask(Mode::from_raw_mode(0o022));
    set_no_new_privs(true)?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let Some(Identity { uid, gid }) = setup.user else { return Ok(None) };
    let own = OWN_IDS[usize::from(uid == OWN_IDS[0])];
    for folder in setup.own_folders.iter().chain([&setup.job_folder]) {
        fs::create_dir_all(folder)
            .and_then(|()| fs::set_permissions(folder, PermissionsExt::from_mode(0o755)))
            .and_then(|()| chown(folder, Some(own), Some(own)))
            .map_err(failed_to(format_args!("take over {folder}")))?;
    }
    for folder in &setup.folders {
        let given = fs::create_dir_all(folder).and_then(|()| chown(folder, Some(uid), Some(gid)));
        given.map_err(failed_to(format_args!("give {folder} to the user {uid}:{gid}")))?;
    }
    for file in &setup.files {
        let written =
            fs::write(&file.path, &file.content).and_then(|()| lchown(&file.path, Some(uid), Some(gid)));
        written.map_err(failed_to(format_args!("write {}", file.path)))?;
    }
    for (folder, even_with_content) in &setup.volumes {
        // A volume may well be set up in another way, which a job then finds as it is.
        let _ = open_to_all(folder, *even_with_content);
    }
    setup.network.map(network::lock).transpose().map_err(failed_to("lock the network"))?;

    // Beside root's own, these are the groups that the sandbox was asked to add.
    let mut groups = getgroups()?;
    groups.retain(|group| !group.is_root());
    drop_privileges(own, setup).map_err(failed_to("give up root"))?;
    Ok(Some(User { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups }))
}

/// The uid that `uid` has in the parent user namespace.
pub(super) fn outer_uid(uid: u32) -> Option<u32> {
    map_id(&fs::read_to_string("/proc/self/uid_map").ok()?, uid)
}

fn map_id(map: &str, id: u32) -> Option<u32> {
    map.lines().find_map(|line| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (inner, outer, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        outer.checked_add(id.checked_sub(inner).filter(|offset| *offset < count)?)
    })
}

fn open_to_all(folder: &str, even_with_content: bool) -> io::Result<()> {
    // An earlier job may have left a link in the volume.
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = File::from(rustix::fs::open(folder, flags, Mode::empty())?);
    if opened.metadata()?.uid() == 0 && (even_with_content || fs::read_dir(folder)?.next().is_none()) {
        opened.set_permissions(PermissionsExt::from_mode(0o1777))?;
    }
    Ok(())
}

/// A program that runs as root gets the bounding set, so what was only lent to the worker must leave that.
fn drop_privileges(own: u32, Setup { granted, network, .. }: &Setup) -> io::Result<()> {
    let names = SETUP_CAPABILITIES.into_iter().filter(|name| granted.iter().all(|granted| granted != name));
    let lent: CapabilitySet =
        names.chain(network.map(|_| LOCK_CAPABILITY)).filter_map(CapabilitySet::from_name).collect();
    let permitted = (capabilities(None)?.permitted - lent) | KEPT;
    lent.iter().try_for_each(remove_capability_from_bounding_set)?;
    set_keep_capabilities(true)?;
    User { uid: Uid::from_raw(own), gid: Gid::from_raw(own), groups: Vec::new() }.assume()?;
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: KEPT, permitted, inheritable: CapabilitySet::empty() },
    )?)
}

fn failed_to(action: impl Display) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("cannot {action}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_mapped_by_the_range_that_holds_it() {
        let rootless = "         0       1000          1\n         1     100000      65536\n";
        let mapped = [0, 1, 1000, 65536, 65537].map(|id| map_id(rootless, id));
        assert_eq!(mapped, [Some(1000), Some(100_000), Some(100_999), Some(165_535), None]);
        assert_eq!(map_id("0 0 4294967295\n", 501), Some(501));
    }

    #[test]
    fn every_capability_of_the_set_up_is_known() {
        assert!(
            SETUP_CAPABILITIES
                .into_iter()
                .chain([LOCK_CAPABILITY])
                .all(|name| CapabilitySet::from_name(name).is_some())
        );
    }
}
