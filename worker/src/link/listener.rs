//! The supervisor's end of all links. A connection that shows no token is told nothing, and is closed.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::server::TlsStream;

use super::lease::Contact;
use super::stream::Link;
use super::ticket::{Hello, SERVER_NAME, Ticket, Token, cryptography, new_token};
use crate::protocol::receive;

/// The most connections that have not shown a token yet, and how long each may take.
pub(super) const MAX_STRANGERS: usize = 256;
const HELLO_DEADLINE: Duration = Duration::from_secs(10);

/// How long one of them is safe from being dropped for a newer one.
const HELLO_GRACE: Duration = Duration::from_secs(1);

const MAX_HELLO_BYTES: u32 = 128;
const BACKLOG: u32 = 4096;

/// The time that a worker has to end its job, once its own lease has run out.
const MARGIN: Duration = Duration::from_secs(1);

/// Boxed, since each guest's channel has room for dozens.
type Connection = Box<TlsStream<TcpStream>>;

/// An open port. It is closed on drop.
pub struct Listener {
    port: u16,
    certificate: Vec<u8>,
    guests: Guests,
    tls: TlsAcceptor,
    /// The task that has the socket, with its address.
    accepting: tokio::sync::Mutex<(IpAddr, JoinSet<()>)>,
}

#[derive(Clone, Default)]
struct Guests(Arc<Mutex<HashMap<Token, Guest>>>);

struct Guest {
    /// The process that has shown the token first.
    start: Option<Token>,
    connections: mpsc::Sender<Connection>,
}

/// A token for one start of a worker. It is revoked on drop.
pub struct Invitation {
    listener: Arc<Listener>,
    token: Token,
    lease: Duration,
    connections: mpsc::Receiver<Connection>,
    first: Option<Connection>,
}

/// How a link has ended. Either way, the worker has ended its job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkEnd {
    Closed,
    Expired,
}

impl Listener {
    /// Opens the port, with a new certificate whose key is never stored.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let made = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).map_err(io::Error::other)?;
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_protocol_versions(&[&TLS13])
            .and_then(|config| {
                config
                    .with_no_client_auth()
                    .with_single_cert(vec![made.cert.der().clone()], made.signing_key.into())
            })
            .map_err(io::Error::other)?;
        config.send_tls13_tickets = 0;

        let (socket, tls) = (listen(address)?, TlsAcceptor::from(Arc::new(config)));
        let (port, guests) = (socket.local_addr()?.port(), Guests::default());
        let accepting =
            (address.ip(), [accept_all(socket, tls.clone(), guests.clone())].into_iter().collect());
        Ok(Self { port, certificate: made.cert.der().to_vec(), guests, tls, accepting: accepting.into() })
    }

    /// Listens at another address, with the same port and invitations. If that fails, it stays where it was.
    pub async fn move_to(&self, new: IpAddr) -> io::Result<()> {
        let (address, task) = &mut *self.accepting.lock().await;
        if *address == new && !task.is_empty() {
            return Ok(());
        }
        task.shutdown().await;
        let mut start = |address| {
            listen((address, self.port).into())
                .map(|socket| drop(task.spawn(accept_all(socket, self.tls.clone(), self.guests.clone()))))
        };
        start(new).inspect_err(|_| drop(start(*address))).map(|()| *address = new)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns an invitation, and the ticket for its worker, which is to dial `addresses`.
    pub fn invite(
        self: &Arc<Self>,
        addresses: Vec<SocketAddr>,
        lease: Duration,
    ) -> io::Result<(Invitation, Vec<u8>)> {
        let (token, (sender, connections)) = (new_token()?, mpsc::channel(1));
        let ticket = Ticket { addresses, certificate: self.certificate.clone(), token, lease };
        let ticket = postcard::to_stdvec(&ticket).map_err(io::Error::other)?;
        self.guests.lock().insert(token, Guest { start: None, connections: sender });
        Ok((Invitation { listener: self.clone(), token, lease, connections, first: None }, ticket))
    }
}

impl Invitation {
    /// Returns when the worker has dialled in. It can be cancelled.
    pub async fn arrival(&mut self) {
        if self.first.is_none() {
            self.first = self.connections.recv().await;
        }
    }

    /// Returns the stream to the worker, when it was last heard, and a future that carries the stream to its end.
    pub fn into_link(mut self) -> (DuplexStream, Contact, impl Future<Output = LinkEnd>) {
        let (mut link, stream) = Link::new(false);
        let heard = link.heard.clone();
        let traffic = async move {
            let (heard, lease) = (link.heard.clone(), self.lease);
            let keep_up = async {
                loop {
                    self.arrival().await;
                    let Some(connection) = self.first.take() else { return };
                    // The worker may give a connection up long before that shows here.
                    tokio::select! {
                        ended = link.carry(connection) => if ended.is_ok() { return },
                        () = self.arrival() => {}
                    }
                }
            };
            tokio::select! {
                biased;
                () = keep_up => LinkEnd::Closed,
                () = heard.lapse(lease + MARGIN) => LinkEnd::Expired,
            }
        };
        (stream, heard, traffic)
    }
}

impl Drop for Invitation {
    fn drop(&mut self) {
        self.listener.guests.lock().remove(&self.token);
    }
}

impl Guests {
    fn lock(&self) -> MutexGuard<'_, HashMap<Token, Guest>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn admit(&self, Hello { token, start }: Hello, connection: Connection) {
        if let Some(guest) = self.lock().get_mut(&token)
            && *guest.start.get_or_insert(start) == start
        {
            let _ = guest.connections.try_send(connection);
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept_all(socket: TcpListener, tls: TlsAcceptor, guests: Guests) {
    let (mut greetings, places) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_STRANGERS)));
    let mut oldest_first = VecDeque::<(Instant, AbortHandle)>::new();
    loop {
        let Ok((connection, _)) = socket.accept().await else {
            // There may be no descriptor left.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while greetings.try_join_next().is_some() {}
        oldest_first.retain(|(_, greeting)| !greeting.is_finished());
        let mut place = pin!(places.clone().acquire_owned());
        // Strangers who hold every place must not keep a worker out.
        let since = oldest_first.front().map_or_else(Instant::now, |(since, _)| *since);
        let place = match timeout_at(since + HELLO_GRACE, &mut place).await {
            Ok(place) => place,
            Err(_) => {
                oldest_first.pop_front().inspect(|(_, oldest)| oldest.abort());
                place.await
            }
        };
        let greeting = timeout(HELLO_DEADLINE, greet(connection, tls.clone(), guests.clone()));
        oldest_first
            .push_back((Instant::now(), greetings.spawn(async move { drop((greeting.await, place)) })));
    }
}

async fn greet(connection: TcpStream, tls: TlsAcceptor, guests: Guests) -> io::Result<()> {
    connection.set_nodelay(true)?;
    let mut connection = tls.accept(connection).await?;
    guests.admit(receive(&mut connection, MAX_HELLO_BYTES).await?, connection.into());
    Ok(())
}
