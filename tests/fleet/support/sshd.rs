//! OpenSSH's server, on a loopback port and with keys of its own.

use std::net::TcpStream;
use std::process::Command;

use super::{Running, World, free_port, until};

pub struct Sshd {
    pub port: u16,
    /// The `ssh` that logs in to it, and reads none of this machine's settings.
    pub command: String,
    _server: Running,
}

impl Sshd {
    /// `variables` are set in its sessions.
    pub fn start(world: &World, variables: &str) -> Self {
        let (port, folder) = (free_port(), world.path("home").display().to_string());
        std::fs::create_dir_all("/run/sshd").unwrap();
        for key in ["host", "user"] {
            let made = Command::new("ssh-keygen")
                .args(["-qt", "ed25519", "-N", "", "-f", &format!("{folder}/{key}")])
                .status();
            assert!(made.unwrap().success());
        }
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n\
             StrictModes no\nUsePAM yes\nPidFile none\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n\
             PermitUserRC no\nSetEnv HOME={folder} {variables}"
        );
        let _server =
            Running::new(Command::new("/usr/sbin/sshd").arg("-Def").arg(world.write("sshd.conf", config)));
        until("sshd listens", || TcpStream::connect(("127.0.0.1", port)).ok());
        let command = format!(
            "ssh -F /dev/null -i {folder}/user -o IdentitiesOnly=yes -o UserKnownHostsFile={folder}/known"
        );
        Self { port, command, _server }
    }

    /// Makes its key a known one.
    pub fn trust(&self, world: &World) {
        world.write("home/known", format!("[127.0.0.1]:{} {}", self.port, world.read("home/host.pub")));
    }
}
