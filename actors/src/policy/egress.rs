//! Which addresses a listed name may lead to.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use drover_config::EgressRule;

/// Whether `to` is public, or listed itself. Whoever controls a listed name could otherwise point it at the host,
/// its network or a metadata service.
pub(crate) fn may_connect(rules: &[EgressRule], to: SocketAddr) -> bool {
    let address = to.ip().to_canonical();
    is_public(address) || rules.iter().any(|rule| rule.address_for(to.port()) == Some(address))
}

fn is_public(address: IpAddr) -> bool {
    let embedded =
        |high: u16, low: u16| is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 0, 0, _]
                | [192, 168, ..]
                | [198, 18 | 19, ..]
                // Azure's hosts serve their guests here.
                | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead on to the IPv4 address in them, and Teredo to one that is disguised.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            [0x2001, 0, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(rules: &[&str], address: &str) -> bool {
        let rules: Vec<_> = rules.iter().map(|rule| EgressRule::new(rule).unwrap()).collect();
        may_connect(&rules, SocketAddr::new(address.parse().unwrap(), 443))
    }

    #[test]
    fn inner_addresses_are_refused_in_every_spelling() {
        let inner = "0.0.0.0 127.9.9.9 10.0.0.1 172.31.0.1 192.168.1.1 169.254.169.254 100.100.100.200 224.0.0.1 \
                     255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 \
                     64:ff9b::a9fe:a9fe 2002:7f00:1::";
        for address in inner.split_whitespace() {
            assert!(!allowed(&["example.com"], address), "{address}");
        }
        for address in ["192.0.2.1", "172.32.0.1", "2001:db8::1", "::ffff:192.0.2.1", "64:ff9b::c000:201"] {
            assert!(allowed(&["example.com"], address), "{address}");
        }
    }

    #[test]
    fn a_listed_address_is_let_through() {
        assert!(allowed(&["10.0.0.1"], "::ffff:10.0.0.1") && allowed(&["10.0.0.1:443"], "10.0.0.1"));
        assert!(!allowed(&["10.0.0.1:5432"], "10.0.0.1") && !allowed(&["10.0.0.2"], "10.0.0.1"));
    }
}
