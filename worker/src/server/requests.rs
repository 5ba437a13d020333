//! Carries out the supervisor's requests.

use std::cell::{OnceCell, RefCell};
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;

use rustix::termios::{Winsize, tcsetwinsize};
use serde::Serialize;

use super::counters;
use super::gateway::{self, Gateway};
use super::processes::Processes;
use super::setup::{self, User};
use super::spawn::Child;
use super::transfer::{self, Followed};
use crate::channel::{Reader, Writer};
use crate::protocol::{Cleanup, Destination, File, Ready, Refusal, Request, Setup, Spawn, receive, send};

#[derive(Default)]
pub(super) struct Worker {
    pub processes: Processes,
    sandbox: OnceCell<Sandbox>,
    /// The terminal of the latest process that has one.
    terminal: RefCell<Option<OwnedFd>>,
}

/// What the set-up has left.
struct Sandbox {
    user: Option<User>,
    job_folder: String,
    gateway: Option<Gateway>,
    followed: Option<Followed>,
}

impl Worker {
    /// Serves one stream. An error means that the supervisor has given it up.
    pub async fn answer(self: Rc<Self>, mut reader: Reader, mut writer: Writer) -> io::Result<()> {
        match receive(&mut reader, u32::MAX).await? {
            Request::Prepare(setup) => reply(&mut writer, self.prepare(&setup)).await,
            Request::Write(file) => reply(&mut writer, write(&file)).await,
            Request::Signal(signal) => reply(&mut writer, self.processes.signal(signal)).await,
            Request::Resize { columns, rows } => reply(&mut writer, self.resize(columns, rows)).await,
            Request::EndJob => reply(&mut writer, self.end_job().await).await,
            Request::Spawn(spawn) => match self.spawn(spawn) {
                Ok(child) => {
                    reply(&mut writer, Ok(())).await?;
                    child.relay(reader, writer).await
                }
                Err(error) => reply::<()>(&mut writer, Err(error)).await,
            },
            Request::Put(destination) => {
                reply(&mut writer, Ok(())).await?;
                let taken = match destination {
                    Destination::Own(folder) => transfer::take_in(folder.as_ref(), &mut reader).await,
                    Destination::Followed => self.followed()?.take_in(&mut reader).await,
                };
                reply(&mut writer, taken).await
            }
            Request::Follow => {
                reply(&mut writer, Ok(())).await?;
                let ended = self.followed()?.send_out(&mut reader, &mut writer).await;
                reply(&mut writer, ended).await
            }
            Request::Accept => match async { self.gateway()?.accept(&mut reader).await }.await {
                Ok(connection) => {
                    reply(&mut writer, Ok(())).await?;
                    gateway::relay(connection, reader, writer).await;
                    Ok(())
                }
                Err(error) => reply::<()>(&mut writer, Err(error)).await,
            },
        }
    }

    fn prepare(&self, setup: &Setup) -> io::Result<Ready> {
        let gateway = setup.gateway.map(Gateway::listen).transpose()?;
        let ready = Ready {
            port: gateway.as_ref().map(Gateway::port).transpose()?,
            outer_uid: setup.user.and_then(|user| setup::outer_uid(user.uid)),
            limits: counters::limits(
                counters::ROOT.as_ref(),
                &fs::read_to_string("/proc/swaps").unwrap_or_default(),
            ),
        };
        let user = setup::run(setup)?;
        let followed = setup.followed.as_ref().zip(setup.user);
        let followed = followed.map(|(folder, user)| Followed::open(folder.as_ref(), user)).transpose()?;
        let sandbox = Sandbox { user, job_folder: setup.job_folder.clone(), gateway, followed };
        self.sandbox.set(sandbox).map_err(|_| io::Error::other("the sandbox is set up already"))?;
        Ok(ready)
    }

    fn spawn(&self, spawn: Spawn) -> io::Result<Child> {
        spawn.files.iter().try_for_each(write)?;
        let (child, terminal) = Child::spawn(spawn, self.sandbox()?.user.clone(), &self.processes)?;
        if terminal.is_some() {
            self.terminal.replace(terminal);
        }
        Ok(child)
    }

    fn resize(&self, ws_col: u16, ws_row: u16) -> io::Result<()> {
        let size = Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 };
        self.terminal.borrow().iter().try_for_each(|terminal| Ok(tcsetwinsize(terminal, size)?))
    }

    async fn end_job(&self) -> io::Result<Cleanup> {
        let sandbox = self.sandbox()?;
        let (leftovers, is_complete) = self.processes.kill_all().await;
        if let Some(gateway) = &sandbox.gateway {
            gateway.discard_waiting();
        }
        for entry in fs::read_dir(&sandbox.job_folder)? {
            fs::remove_dir_all(entry?.path())?;
        }
        Ok(Cleanup { leftovers, is_complete, counters: counters::read(counters::ROOT.as_ref()) })
    }

    fn sandbox(&self) -> io::Result<&Sandbox> {
        self.sandbox.get().ok_or_else(|| io::Error::other("the sandbox is not set up"))
    }

    fn followed(&self) -> io::Result<&Followed> {
        self.sandbox()?
            .followed
            .as_ref()
            .ok_or_else(|| io::Error::other("the sandbox has no followed folder"))
    }

    fn gateway(&self) -> io::Result<&Gateway> {
        self.sandbox()?.gateway.as_ref().ok_or_else(|| io::Error::other("the sandbox has no gateway"))
    }
}

async fn reply<T: Serialize>(writer: &mut Writer, result: io::Result<T>) -> io::Result<()> {
    send(writer, &result.map_err(Refusal::from)).await
}

fn write(File { path, content }: &File) -> io::Result<()> {
    let folder = Path::new(path).parent().ok_or(io::ErrorKind::InvalidInput)?;
    let written = fs::create_dir_all(folder)
        .and_then(|()| fs::write(path, content))
        .and_then(|()| fs::set_permissions(path, PermissionsExt::from_mode(0o644)));
    written.map_err(|error| io::Error::other(format!("cannot write {path}: {error}")))
}
