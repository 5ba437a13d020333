//! What a worker is told so that it can dial in, and what it then says.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::crypto::CryptoProvider;

/// The name in the listener's certificate. Its addresses can change, and only that one certificate is trusted.
pub(super) const SERVER_NAME: &str = "drover";

pub(super) type Token = [u8; 32];

#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    pub addresses: Vec<SocketAddr>,
    pub certificate: Vec<u8>,
    pub token: Token,
    pub lease: Duration,
}

/// The first message on each connection.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Hello {
    pub token: Token,
    /// The worker's own secret, by which it is known when it dials again.
    pub start: Token,
}

/// A worker for musl is built on another system, which has no C compiler for it.
pub(super) fn cryptography() -> Arc<CryptoProvider> {
    #[cfg(not(target_env = "musl"))]
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    #[cfg(target_env = "musl")]
    let provider = rustls_graviola::default_provider();
    Arc::new(provider)
}

pub(super) fn new_token() -> io::Result<Token> {
    let mut token = Token::default();
    cryptography()
        .secure_random
        .fill(&mut token)
        .map_err(|_| io::Error::other("there are no random numbers"))?;
    Ok(token)
}
