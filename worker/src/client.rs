//! The supervisor's side of the channel. A worker can keep any call waiting, so the caller sets the deadlines.

use std::io;

use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::channel::{self, Opener, Reader, Stream, Writer};
use crate::folder::{Change, Entry, Folder};
use crate::protocol::{
    Cleanup, Destination, File, MAX_REPLY_BYTES, Output, Ready, Reply, Request, Setup, Signal, Spawn,
    receive, send,
};

/// A handle to a worker. An error of the kind `NotFound` or `InvalidInput` is the worker's answer; any other means
/// that the channel has failed.
#[derive(Clone)]
pub struct Client(Opener);

/// The output of a process that a worker has started.
pub struct Process(Reader);

/// The changes to the followed folder.
pub struct Changes(Reader);

impl Client {
    /// Returns the client, and a future that must be polled for any call to get through. Dropping that closes
    /// the channel, and so ends the worker.
    pub async fn connect(
        connection: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<(Self, impl Future<Output = ()>)> {
        let (opener, traffic) = Opener::connect(connection).await?;
        Ok((Self(opener), traffic))
    }

    pub async fn prepare(&self, setup: Setup) -> io::Result<Ready> {
        self.call(Request::Prepare(setup)).await
    }

    /// Starts a process, and returns its stdin and its output.
    pub async fn spawn(&self, spawn: Spawn) -> io::Result<(Writer, Process)> {
        let ((), reader, writer) = self.begin(Request::Spawn(spawn)).await?;
        Ok((writer, Process(reader)))
    }

    pub async fn write(&self, file: File) -> io::Result<()> {
        self.call(Request::Write(file)).await
    }

    /// Waits for the next connection to the gateway's port. One can get lost if this is cancelled.
    pub async fn accept(&self) -> io::Result<Stream> {
        let ((), reader, writer) = self.begin(Request::Accept).await?;
        Ok(channel::stream(reader, writer))
    }

    pub async fn signal(&self, signal: Signal) -> io::Result<()> {
        self.call(Request::Signal(signal)).await
    }

    pub async fn resize(&self, columns: u16, rows: u16) -> io::Result<()> {
        self.call(Request::Resize { columns, rows }).await
    }

    pub async fn end_job(&self) -> io::Result<Cleanup> {
        self.call(Request::EndJob).await
    }

    /// Copies `entries` of a folder into the sandbox. False if some were gone by the time that they were read.
    pub async fn put(&self, from: &mut Folder, entries: Vec<Entry>, to: Destination) -> io::Result<bool> {
        let (((), mut reader, mut writer), mut is_whole) = (self.begin(Request::Put(to)).await?, true);
        for entry in entries {
            match from.changes(entry) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => is_whole = false,
                changes => {
                    for change in changes? {
                        send(&mut writer, &Some(change?)).await?;
                    }
                }
            }
        }
        send(&mut writer, &None::<Change>).await?;
        receive::<Reply<()>>(&mut reader, MAX_REPLY_BYTES).await??;
        Ok(is_whole)
    }

    /// Follows the folder of [`Setup::followed`]. Each byte that is written asks for a `None` among the changes, which
    /// comes after all that were made until then.
    pub async fn follow(&self) -> io::Result<(Writer, Changes)> {
        let ((), reader, writer) = self.begin(Request::Follow).await?;
        Ok((writer, Changes(reader)))
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> io::Result<T> {
        self.begin(request).await.map(|(reply, ..)| reply)
    }

    async fn begin<T: DeserializeOwned>(&self, request: Request) -> io::Result<(T, Reader, Writer)> {
        let (mut writer, reader) = self.0.open().await?;
        send(&mut writer, &request).await?;
        let mut reader = reader.await?;
        let reply: Reply<T> = receive(&mut reader, MAX_REPLY_BYTES).await?;
        Ok((reply?, reader, writer))
    }
}

impl Process {
    /// The next output. After an error or [`Output::Exit`] there is no more.
    pub async fn next(&mut self) -> io::Result<Output> {
        receive(&mut self.0, MAX_REPLY_BYTES).await
    }
}

impl Changes {
    pub async fn next(&mut self) -> io::Result<Option<Change>> {
        Ok(receive::<Reply<_>>(&mut self.0, MAX_REPLY_BYTES).await??)
    }
}

#[cfg(test)]
mod tests;
