//! The entries of `docker.egress`.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU16;

use crate::macros::serialize_as_text;
use crate::problem::diagnostic;
use crate::read::{Field, Read};

const DEFAULT_PORTS: [u16; 2] = [80, 443];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EgressRule {
    hosts: Hosts,
    /// The open port, or `None` for the default ports.
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Hosts {
    Name(String),
    /// Every name that ends with this, which begins with a dot.
    Below(String),
    Address(IpAddr),
}

impl EgressRule {
    /// Parses an entry of `docker.egress`, or returns `None` if it is not valid.
    pub fn new(text: &str) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if text.parse::<Ipv6Addr>().is_err() && !port.ends_with(']') => {
                (host, Some(port.parse::<NonZeroU16>().ok()?.get()))
            }
            _ => (text, None),
        };
        Some(Self { hosts: Hosts::parse(host)?, port })
    }

    /// The narrowest usual entry that lets a connection to `host` and `port` through.
    pub fn for_connection(host: &str, port: u16) -> Option<Self> {
        let hosts = Hosts::parse(host).filter(|hosts| !matches!(hosts, Hosts::Below(_)))?;
        Some(Self { hosts, port: Some(port).filter(|port| !DEFAULT_PORTS.contains(port)) })
    }

    pub fn allows(&self, host: &str, port: u16) -> bool {
        let is_open = self.port.map_or(DEFAULT_PORTS.contains(&port), |open| open == port);
        is_open
            && match (&self.hosts, Hosts::parse(host)) {
                (_, None | Some(Hosts::Below(_))) => false,
                (Hosts::Below(suffix), Some(Hosts::Name(name))) => name.ends_with(suffix),
                (listed, Some(host)) => *listed == host,
            }
    }

    /// The address that this entry names outright, if it does so for `port` or for no port in particular.
    pub fn address_for(&self, port: u16) -> Option<IpAddr> {
        if self.port.is_none_or(|open| open == port) { self.address() } else { None }
    }

    pub fn address(&self) -> Option<IpAddr> {
        if let Hosts::Address(address) = self.hosts { Some(address) } else { None }
    }
}

impl Hosts {
    fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let is_name = |name: &str| name.len() <= 253 && name.split('.').all(is_label);
        match name.strip_prefix("*.") {
            Some(domain) => is_name(domain).then(|| Self::Below(format!(".{domain}"))),
            None => is_name(&name).then_some(Self::Name(name)),
        }
    }
}

impl Read for EgressRule {
    fn read(field: Field) -> Option<Self> {
        let help = "write `host`, `host:port` or \"*.domain\", with no scheme and no path";
        field.parse(|text| Self::new(text).ok_or_else(|| diagnostic(format!("`{text}` is not a host"), help)))
    }
}

impl fmt::Display for EgressRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Name(name) => f.write_str(name),
            Hosts::Below(suffix) => write!(f, "*{suffix}"),
            Hosts::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Hosts::Address(address) => write!(f, "{address}"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

serialize_as_text!(EgressRule);

#[cfg(test)]
mod tests {
    use super::EgressRule;

    #[test]
    fn an_entry_allows_what_it_names_and_no_more() {
        for (rule, host, port, allowed) in [
            ("Example.com", "EXAMPLE.com.", 443, true),
            ("example.com", "example.com", 80, true),
            ("example.com", "example.com", 22, false),
            ("example.com", "www.example.com", 443, false),
            ("example.com:22", "example.com", 443, false),
            ("*.example.com", "a.b.example.com", 443, true),
            ("*.example.com", "example.com", 443, false),
            ("*.example.com", "badexample.com", 443, false),
            ("*.example.com", "*.example.com", 443, false),
            ("*.example.com", "a/b.example.com", 443, false),
            ("*.0.1", "127.0.0.1", 443, false),
            ("192.0.2.1:81", "[::ffff:192.0.2.1]", 81, true),
            ("2001:db8::1", "[2001:db8:0::1]", 443, true),
            ("[2001:db8::1]:81", "[2001:db8::1]", 81, true),
        ] {
            assert_eq!(EgressRule::new(rule).unwrap().allows(host, port), allowed, "{rule} {host} {port}");
        }
    }

    #[test]
    fn anything_else_is_no_entry() {
        for text in ["", "*", "a.*.b", "https://a.b", "a.b/c", "10.0.0.0/8", "a.b:0", "a.b:x", "a b", "a..b"]
        {
            assert_eq!(EgressRule::new(text), None, "{text}");
        }
    }
}
