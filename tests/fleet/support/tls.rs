//! TLS in front of a loopback server, with an authority that is made for the one test.

use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};
use tokio_util::task::AbortOnDropHandle;

use super::{RUNTIME, World};

pub struct Tls {
    pub address: String,
    /// Its certificate, in the workspace.
    pub authority: PathBuf,
    _task: AbortOnDropHandle<()>,
}

impl Tls {
    pub fn in_front_of(world: &World, server: &str) -> Self {
        Self::new(world, server, None)
    }

    /// In front of a unix socket. It demands a client's certificate, and writes one to `folder` as Docker wants it.
    pub fn for_known_clients(world: &World, socket: &str, folder: &str) -> Self {
        Self::new(world, socket, Some(folder))
    }

    fn new(world: &World, server: &str, for_clients: Option<&str>) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        #[allow(deprecated, reason = "it is the provider that drover has")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider.clone());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = match for_clients {
            None => config.with_no_client_auth(),
            Some(folder) => {
                for (name, pem) in
                    [("ca", authority.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())]
                {
                    world.write(&format!("{folder}/{name}.pem"), pem);
                }
                let mut roots = RootCertStore::empty();
                roots.add(authority.der().clone()).unwrap();
                config.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap(),
                )
            }
        };
        let config = config
            .with_single_cert(vec![certificate.into()], key.serialize_der().try_into().unwrap())
            .unwrap();

        let (acceptor, server) = (TlsAcceptor::from(Arc::new(config)), server.to_owned());
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let task = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (accepted, server) = (acceptor.accept(client), server.clone());
                tokio::spawn(async move {
                    let mut client = accepted.await?;
                    match server.starts_with('/') {
                        true => {
                            copy_bidirectional(&mut client, &mut UnixStream::connect(server).await?).await
                        }
                        false => {
                            copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
                        }
                    }
                });
            }
        });
        Self {
            address,
            authority: world.write("work/authority.pem", authority.pem()),
            _task: AbortOnDropHandle::new(task),
        }
    }
}
