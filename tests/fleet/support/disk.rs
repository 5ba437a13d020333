//! A small file system of a test's own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

pub struct SmallDisk(pub PathBuf);

impl SmallDisk {
    /// `None`, and the test is skipped, if this user may not mount one.
    pub fn mount(path: PathBuf, size: &str) -> Option<Self> {
        fs::create_dir(&path).unwrap();
        let mut mount = Command::new("mount");
        if !mount
            .args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"])
            .arg(&path)
            .status()
            .unwrap()
            .success()
        {
            super::skip("it needs to mount a small disk, as root");
            return None;
        }
        Some(Self(path))
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
