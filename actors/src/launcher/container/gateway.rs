//! A container's end of the gateway: a loopback port of its worker's.

use std::net::Ipv4Addr;

use drover_config::Docker;

/// An address of its own, so that `NO_PROXY` can name it without naming the rest of the loopback.
pub(in crate::launcher) const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);

#[derive(Clone, Copy)]
pub(crate) struct GatewayPort(pub u16);

impl GatewayPort {
    pub fn url(self) -> String {
        format!("http://{ADDRESS}:{}", self.0)
    }

    /// Shell commands that send programs to the proxy if there is one, and the model's calls past any other.
    pub fn proxy_settings(self, docker: &Docker) -> String {
        let settings = match &docker.egress {
            None => format!("no_proxy=${{no_proxy:-$NO_PROXY}}; no_proxy=${{no_proxy:+$no_proxy,}}{ADDRESS}"),
            Some(rules) => {
                // A listed loopback address is the host's. Otherwise the loopback is the container's own.
                let is_listed = rules.iter().any(|rule| {
                    rule.address().is_some_and(|address| address.is_loopback())
                        || rule.to_string().split(':').next() == Some("localhost")
                });
                let (url, own) = (self.url(), if is_listed { "" } else { ",localhost,127.0.0.1,::1" });
                format!(
                    "export {{http_proxy,https_proxy,HTTP_PROXY,HTTPS_PROXY}}={url} NODE_USE_ENV_PROXY=1; no_proxy={ADDRESS}{own}"
                )
            }
        };
        format!("{settings}; export no_proxy NO_PROXY=$no_proxy")
    }
}
