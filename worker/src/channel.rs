//! Many byte streams on one connection. Each is an HTTP/2 stream, whose headers mean nothing.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite, Join, ReadBuf, join};

/// The most that one stream can have sent and not yet read.
const STREAM_WINDOW: u32 = 256 << 10;

/// Room for the windows of all streams, so that stalled ones never hold up another.
const CONNECTION_WINDOW: u32 = 1 << 30;

/// The most memory for the bookkeeping of tiny unread frames. A peer that needs more is cut off.
const SMALL_FRAME_BUDGET: usize = 16 << 20;

const MAX_FRAME_BYTES: u32 = 64 << 10;
const MAX_HEADER_BYTES: u32 = 1 << 10;

/// How long a stream that nobody reads any more waits for the other side to end it too.
const LINGER: Duration = Duration::from_secs(2);

pub type Stream = Join<Reader, Writer>;

pub struct Reader {
    /// Only the drop takes it.
    stream: Option<RecvStream>,
    unread: Bytes,
}

/// Dropping it ends the stream in its direction, as a shutdown does.
pub struct Writer(SendStream<Bytes>);

/// The supervisor's end.
#[derive(Clone)]
pub(crate) struct Opener(h2::client::SendRequest<Bytes>);

impl Opener {
    /// Returns the opener, and a future that carries the traffic until the connection ends.
    pub async fn connect(
        connection: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<(Self, impl Future<Output = ()>)> {
        let (sender, traffic) = h2::client::Builder::new()
            .enable_push(false)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .data_frame_budget(SMALL_FRAME_BUDGET)
            .max_frame_size(MAX_FRAME_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(connection)
            .await
            .map_err(io::Error::other)?;
        Ok((Self(sender), async { drop(traffic.await) }))
    }

    /// Opens a stream. It can be written at once, and read once the worker has taken it.
    pub async fn open(&self) -> io::Result<(Writer, impl Future<Output = io::Result<Reader>> + use<>)> {
        let request = http::Request::post("http://worker/").body(()).map_err(io::Error::other)?;
        let mut sender = self.0.clone().ready().await.map_err(io::Error::other)?;
        let (response, writer) = sender.send_request(request, false).map_err(io::Error::other)?;
        let reader = async { Ok(Reader::new(response.await.map_err(io::Error::other)?.into_body())) };
        Ok((Writer(writer), reader))
    }
}

/// The worker's end. Hands each new stream to `serve`, until the connection ends.
pub async fn listen(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    mut serve: impl FnMut(Reader, Writer),
) -> Result<(), h2::Error> {
    let mut connection = h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .data_frame_budget(SMALL_FRAME_BUDGET)
        .max_frame_size(MAX_FRAME_BYTES)
        .handshake(connection)
        .await?;
    while let Some((request, mut response)) = connection.accept().await.transpose()? {
        // This fails for a stream that the supervisor has already given up.
        if let Ok(writer) = response.send_response(http::Response::new(()), false) {
            serve(Reader::new(request.into_body()), Writer(writer));
        }
    }
    Ok(())
}

pub(crate) fn stream(reader: Reader, writer: Writer) -> Stream {
    join(reader, writer)
}

impl Reader {
    fn new(stream: RecvStream) -> Self {
        Self { stream: Some(stream), unread: Bytes::new() }
    }
}

impl AsyncRead for Reader {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream: Some(stream), unread } = self.get_mut() else { return Poll::Ready(Ok(())) };
        while unread.is_empty() {
            let Some(chunk) = ready!(stream.poll_data(cx)) else { return Poll::Ready(Ok(())) };
            *unread = chunk.map_err(io::Error::other)?;
            stream.flow_control().release_capacity(unread.len()).map_err(io::Error::other)?;
        }
        buffer.put_slice(&unread.split_to(unread.len().min(buffer.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl Drop for Reader {
    /// HTTP/2 resets a stream that has lost both its halves, and that would discard what has not been sent yet.
    fn drop(&mut self) {
        let open = self.stream.take().filter(|stream| !stream.is_end_stream());
        if let Some((mut stream, runtime)) = open.zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(_)) = stream.data().await {}
            }));
        }
    }
}

impl AsyncWrite for Writer {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.reserve_capacity(bytes.len());
        while self.0.capacity() == 0 && !bytes.is_empty() {
            ready!(self.0.poll_capacity(cx)).ok_or(io::ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
        }
        let length = bytes.len().min(self.0.capacity());
        if length > 0 {
            self.0.send_data(Bytes::copy_from_slice(&bytes[..length]), false).map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.end();
        Poll::Ready(Ok(()))
    }
}

impl Writer {
    /// Returns when the other side has given the stream up.
    pub async fn abandoned(&mut self) {
        let _ = std::future::poll_fn(|cx| self.0.poll_reset(cx)).await;
    }

    fn end(&mut self) {
        // This fails only if the stream has ended already.
        let _ = self.0.send_data(Bytes::new(), true);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.end();
    }
}
