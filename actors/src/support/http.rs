//! drover's own way out to the network, with the proxy and the certificates that the host is set up for.

use std::error::Error;
use std::fs;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use drover_config::Environment;
use hyper::header::{HeaderMap, RETRY_AFTER};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Certificate, Client, NoProxy, Proxy, redirect};

use super::clock::now;

pub(crate) const CONNECT_DEADLINE: Duration = Duration::from_secs(20);

pub(crate) const PRODUCT: &str = concat!("drover/", env!("CARGO_PKG_VERSION"));

const CERTIFICATE_VARIABLES: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// The latest client. Making one reads every certificate of the system, and it pools its connections.
static LATEST: Mutex<Option<(Settings, Client)>> = Mutex::new(None);

#[derive(PartialEq)]
struct Settings {
    proxies: Proxies,
    certificates: Vec<String>,
}

/// The proxy settings. They come from the fleet's environment, since `.env` never enters the process's own.
#[derive(Clone, PartialEq)]
pub(crate) struct Proxies {
    http: String,
    https: String,
    except: String,
}

impl Proxies {
    pub fn of(environment: &Environment) -> Self {
        let get = |name: &str| environment.get(name).or(environment.get(&name.to_uppercase()));
        let proxy = |name| get(name).or(get("all_proxy")).unwrap_or_default().to_owned();
        Self {
            http: proxy("http_proxy"),
            https: proxy("https_proxy"),
            except: get("no_proxy").unwrap_or_default().to_owned(),
        }
    }

    pub fn matcher(&self) -> Matcher {
        Matcher::builder().http(&self.http).https(&self.https).no(&self.except).build()
    }
}

/// A client that follows no redirect, which could take a secret to another host.
pub(crate) fn client(environment: &Environment) -> Result<Client, String> {
    let certificates =
        CERTIFICATE_VARIABLES.iter().filter_map(|name| environment.get(name)).map(Into::into).collect();
    let settings = Settings { proxies: Proxies::of(environment), certificates };
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, client)) = latest.as_ref().filter(|(known, _)| *known == settings) {
        return Ok(client.clone());
    }
    let client =
        settings.build().map_err(|error| format!("bad proxy or certificate settings: {}", cause(&error)))?;
    Ok(latest.insert((settings, client)).1.clone())
}

/// Chooses the cryptography of every TLS client. It must come before the first.
pub(crate) fn install_cryptography() {
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

impl Settings {
    fn build(&self) -> reqwest::Result<Client> {
        install_cryptography();
        let builder = || {
            let Proxies { http, https, except } = &self.proxies;
            let proxies = [
                (!http.is_empty()).then(|| Proxy::http(http)),
                (!https.is_empty()).then(|| Proxy::https(https)),
            ];
            let plain = Client::builder()
                .no_proxy()
                .redirect(redirect::Policy::none())
                .connect_timeout(CONNECT_DEADLINE);
            proxies.into_iter().flatten().try_fold(plain, |builder, proxy| {
                proxy.map(|proxy| builder.proxy(proxy.no_proxy(NoProxy::from_string(except))))
            })
        };
        let extra: Vec<_> = self.certificates.iter().flat_map(|path| certificates_in(path)).collect();
        // A host may have no certificates of its own, and need none.
        builder()?
            .tls_certs_merge(extra.clone())
            .build()
            .or_else(|_| builder()?.tls_certs_only(extra).build())
    }
}

fn certificates_in(path: &str) -> Vec<Certificate> {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = inside.chain([path.into()]).filter_map(|file| fs::read(file).ok());
    files.filter_map(|pem| Certificate::from_pem_bundle(&pem).ok()).flatten().collect()
}

/// The wait that `Retry-After` asks for, as seconds or as a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(now()).try_into().ok(),
    }
}

/// The innermost error. The outer ones say little, and may quote a URL that holds a secret.
pub(crate) fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
