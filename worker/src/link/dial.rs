//! The worker's end of a link.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::lease::PING_EVERY;
use super::stream::Link;
use super::ticket::{Hello, SERVER_NAME, Ticket, cryptography, new_token};
use crate::protocol::{WORKER_UID, send};

/// TCP waits ever longer between its tries, and so would be slow to notice that a break is over.
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(3 * PING_EVERY.as_secs());
const PAUSE: Duration = Duration::from_millis(250);

/// Returns the stream to the supervisor that `ticket` names, and a future that carries it. That fails when the lease
/// runs out.
pub fn dial(ticket: &[u8]) -> io::Result<(DuplexStream, impl Future<Output = io::Result<()>> + use<>)> {
    let Ticket { addresses, certificate, token, lease } =
        postcard::from_bytes(ticket).map_err(io::Error::other)?;
    let (connector, hello) = (trusting_only(certificate)?, Hello { token, start: new_token()? });
    let (mut link, stream) = Link::new(true);
    let traffic = async move {
        let (heard, answered) = (link.heard.clone(), link.answered.clone());
        let mut why = "it does not answer".to_owned();
        let keep_up = async {
            for address in addresses.iter().cycle() {
                let used = async {
                    let connection = connect(*address, &connector, hello).await?;
                    heard.note(heard.now());
                    tokio::select! {
                        biased;
                        ended = link.carry(connection) => ended,
                        () = heard.lapse(LONGEST_SILENCE) => Err(io::ErrorKind::TimedOut.into()),
                    }
                };
                match used.await {
                    Ok(()) => return,
                    Err(error) => why = format!("{address}: {error}"),
                }
                sleep(PAUSE).await;
            }
        };
        tokio::select! {
            biased;
            () = answered.lapse(lease) => Err(io::Error::other(format!("cannot reach drover ({why})"))),
            () = keep_up => Ok(()),
        }
    };
    Ok((stream, traffic))
}

fn trusting_only(certificate: Vec<u8>) -> io::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add(certificate.into()).map_err(io::Error::other)?;
    let config = ClientConfig::builder_with_provider(cryptography()).with_protocol_versions(&[&TLS13]);
    Ok(Arc::new(config.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth()).into())
}

async fn connect(address: SocketAddr, tls: &TlsConnector, hello: Hello) -> io::Result<TlsStream<TcpStream>> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A locked network lets only this user's sockets out, and the first one is made while the worker is still root.
    let _ = std::os::unix::fs::fchown(&socket, Some(WORKER_UID), None);
    socket.set_nodelay(true)?;
    let connection = timeout(CONNECT_DEADLINE, socket.connect(address)).await??;
    let name = SERVER_NAME.try_into().map_err(io::Error::other)?;
    let mut connection = timeout(HANDSHAKE_DEADLINE, tls.connect(name, connection)).await??;
    send(&mut connection, &hello).await?;
    connection.flush().await.map(|()| connection)
}
