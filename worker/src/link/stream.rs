//! A byte stream that outlasts its connections. Each end keeps what the other has not acknowledged, and sends it again
//! on a new connection. The other end drops what it has had.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, split,
};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use super::lease::{Contact, PING_EVERY};
use crate::protocol::{receive, send};

/// With its header, a frame fills one TLS record.
const CHUNK_BYTES: usize = (16 << 10) - 32;
const MAX_FRAME_BYTES: u32 = 16 << 10;

/// The most that is sent and not acknowledged.
const WINDOW: u64 = 512 << 10;

#[derive(Serialize, Deserialize)]
enum Frame {
    Data {
        offset: u64,
        bytes: Bytes,
    },
    /// So many bytes have arrived.
    Ack(u64),
    /// Only the worker pings. The pong repeats the time.
    Ping(u64),
    Pong(u64),
    /// No more data follows.
    Close,
}

/// One end of a link.
pub(super) struct Link {
    inbound: Inbound,
    outbound: Outbound,
    /// The last frame from the other end.
    pub heard: Contact,
    /// The last ping that was answered.
    pub answered: Contact,
}

struct Inbound {
    local: WriteHalf<DuplexStream>,
    peer: watch::Sender<Peer>,
}

struct Outbound {
    local: ReadHalf<DuplexStream>,
    is_closed: bool,
    /// Each chunk with its offset.
    unacknowledged: VecDeque<(u64, Bytes)>,
    length: u64,
    pings: bool,
}

/// What has come from the other end.
#[derive(Clone, Copy, Default)]
struct Peer {
    received: u64,
    acknowledged: u64,
    ping: Option<u64>,
    is_closed: bool,
}

impl Link {
    /// Returns the link, and the stream that it carries. Dropping that closes the link.
    pub fn new(pings: bool) -> (Self, DuplexStream) {
        let (ours, theirs) = tokio::io::duplex(CHUNK_BYTES);
        let (reader, writer) = split(ours);
        let link = Self {
            inbound: Inbound { local: writer, peer: watch::Sender::default() },
            outbound: Outbound {
                local: reader,
                is_closed: false,
                unacknowledged: VecDeque::new(),
                length: 0,
                pings,
            },
            heard: Contact::starting_now(),
            answered: Contact::starting_now(),
        };
        (link, theirs)
    }

    /// Uses a connection until both ends have closed, or until it fails. Nothing is lost if this is cancelled.
    pub async fn carry(&mut self, connection: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let Self { inbound, outbound, heard, answered } = self;
        let ((mut reader, writer), peer) = (split(connection), inbound.peer.subscribe());
        let take = async {
            loop {
                let frame = receive(&mut reader, MAX_FRAME_BYTES).await?;
                heard.note(heard.now());
                inbound.take(frame, answered).await?;
            }
        };
        tokio::select! {
            biased;
            sent = outbound.send_all(writer, peer.clone(), answered) => sent,
            // The other end hangs up as soon as it has both closes.
            failed = take => if peer.borrow().is_closed { Ok(()) } else { failed },
        }
    }
}

impl Inbound {
    async fn take(&mut self, frame: Frame, answered: &Contact) -> io::Result<()> {
        match frame {
            Frame::Data { offset, bytes } => {
                let known = self.peer.borrow().received.checked_sub(offset);
                let known = known.ok_or_else(|| io::Error::other("the stream has a gap"))?;
                let mut new = bytes.get(usize::try_from(known).unwrap_or(usize::MAX)..).unwrap_or_default();
                while !new.is_empty() {
                    // What nobody reads any more is dropped.
                    let length = self.local.write(new).await.unwrap_or(new.len());
                    self.peer.send_modify(|peer| peer.received += length as u64);
                    new = &new[length..];
                }
            }
            Frame::Ack(length) => self.peer.send_modify(|peer| peer.acknowledged = length),
            Frame::Ping(time) => self.peer.send_modify(|peer| peer.ping = Some(time)),
            Frame::Pong(time) => answered.note(time),
            Frame::Close => {
                self.peer.send_modify(|peer| peer.is_closed = true);
                self.local.shutdown().await?;
            }
        }
        Ok(())
    }
}

impl Outbound {
    /// Sends on one connection, until both ends have closed.
    async fn send_all(
        &mut self,
        mut writer: impl AsyncWrite + Unpin,
        mut peer: watch::Receiver<Peer>,
        clock: &Contact,
    ) -> io::Result<()> {
        // What this connection has carried.
        let (mut sent, mut acknowledged, mut answered, mut has_closed) = (0, 0, None, false);
        let (mut chunk, mut pings) = (vec![0; CHUNK_BYTES], interval(PING_EVERY));
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let now = *peer.borrow_and_update();
            while self
                .unacknowledged
                .pop_front_if(|(offset, bytes)| *offset + bytes.len() as u64 <= now.acknowledged)
                .is_some()
            {}
            let unsent =
                self.unacknowledged.get(self.unacknowledged.partition_point(|(offset, _)| *offset < sent));
            let frame = if let Some(time) = now.ping.filter(|_| now.ping != answered) {
                answered = now.ping;
                Frame::Pong(time)
            } else if now.received > acknowledged {
                acknowledged = now.received;
                Frame::Ack(acknowledged)
            } else if let Some((offset, bytes)) = unsent.cloned() {
                sent = offset + bytes.len() as u64;
                Frame::Data { offset, bytes }
            } else if self.is_closed && !has_closed {
                has_closed = true;
                Frame::Close
            } else if has_closed && now.is_closed {
                return Ok(());
            } else {
                let has_room =
                    self.unacknowledged.front().is_none_or(|(offset, _)| self.length - offset < WINDOW);
                tokio::select! {
                    biased;
                    _ = pings.tick(), if self.pings => Frame::Ping(clock.now()),
                    read = self.local.read(&mut chunk), if has_room && !self.is_closed => {
                        self.push(&chunk[..read?]);
                        continue;
                    }
                    _ = peer.changed() => continue,
                }
            };
            send(&mut writer, &frame).await?;
            writer.flush().await?;
        }
    }

    /// Takes what the local side has written, which is nothing at its end.
    fn push(&mut self, bytes: &[u8]) {
        self.is_closed = bytes.is_empty();
        if !self.is_closed {
            self.unacknowledged.push_back((self.length, Bytes::copy_from_slice(bytes)));
            self.length += bytes.len() as u64;
        }
    }
}
