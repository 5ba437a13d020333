//! Locks the sandbox's network with routing rules, where the engine cannot. Once the worker has given up NET_ADMIN,
//! nothing in the sandbox can change them. The loopback has a rule of the kernel's, which comes first.

use std::net::{Ipv4Addr, UdpSocket};
use std::{fs, io};

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, recv, send, socket};

use crate::protocol::{NetworkLock, WORKER_UID};

// From linux/rtnetlink.h, linux/netlink.h and linux/fib_rules.h.
const RTM_NEWRULE: u16 = 32;
const REQUEST_ACK_CREATE: u16 = 0x1 | 0x4 | 0x400;
const FRA_DST: u16 = 1;
const FRA_PRIORITY: u16 = 6;
const FRA_UID_RANGE: u16 = 20;
const RT_TABLE_MAIN: u8 = 254;
const FR_ACT_TO_TBL: u8 = 1;
const FR_ACT_PROHIBIT: u8 = 8;

/// An address that is reserved for documentation.
const NOWHERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

#[derive(Debug, PartialEq)]
enum Rule {
    AllowWorker,
    Allow(Ipv4Addr),
    /// A network, with the length of its prefix.
    Prohibit(Ipv4Addr, u8),
    ProhibitAll,
}

pub(super) fn lock(lock: NetworkLock) -> io::Result<()> {
    let for_ipv4 = match lock {
        NetworkLock::Everything => vec![Rule::ProhibitAll],
        NetworkLock::Neighbours => against_neighbours(&fs::read_to_string("/proc/net/route")?),
    };
    add(AddressFamily::INET, for_ipv4)?;
    if fs::exists("/proc/net/if_inet6")? {
        add(AddressFamily::INET6, vec![Rule::ProhibitAll])?;
    }
    // A kernel before 4.10 passes over the user in a rule, and so lets everyone out. This sends no packet.
    if lock == NetworkLock::Everything {
        let refusal = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?.connect((NOWHERE, 9)).err();
        if refusal.is_none_or(|error| error.kind() != io::ErrorKind::PermissionDenied) {
            return Err(io::Error::other("the kernel does not keep to the rules"));
        }
    }
    Ok(())
}

/// Rules against the networks that the sandbox is attached to, but for their routers.
fn against_neighbours(routes: &str) -> Vec<Rule> {
    let route = |line: &str| {
        let address = |column| u32::from_str_radix(line.split_whitespace().nth(column)?, 16).ok();
        let [network, router, mask] = [address(1)?, address(2)?, address(7)?];
        Some(match router {
            0 => Rule::Prohibit(network.to_ne_bytes().into(), mask.count_ones() as u8),
            _ => Rule::Allow(router.to_ne_bytes().into()),
        })
    };
    let mut rules: Vec<_> = routes.lines().filter_map(route).collect();
    rules.sort_by_key(|rule| matches!(rule, Rule::Prohibit(..)));
    rules
}

fn add(family: AddressFamily, rules: Vec<Rule>) -> io::Result<()> {
    let kernel = socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    for (priority, rule) in (100..).zip([Rule::AllowWorker].into_iter().chain(rules)) {
        send(&kernel, &message(family, priority, &rule), SendFlags::empty())?;
        // A header of 16 bytes, and then an error number that is negated.
        let mut answer = [0; 20];
        recv(&kernel, &mut answer, RecvFlags::empty())?;
        let [.., a, b, c, d] = answer;
        if let error @ ..0 = i32::from_ne_bytes([a, b, c, d]) {
            return Err(Errno::from_raw_os_error(-error).into());
        }
    }
    Ok(())
}

fn message(family: AddressFamily, priority: u32, rule: &Rule) -> Vec<u8> {
    let attribute = |kind: u16, value: &[u8]| {
        [&(value.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), value].concat()
    };
    let (is_allowed, prefix, selector) = match rule {
        Rule::AllowWorker => (true, 0, attribute(FRA_UID_RANGE, &WORKER_UID.to_ne_bytes().repeat(2))),
        Rule::Allow(address) => (true, 32, attribute(FRA_DST, &address.octets())),
        Rule::Prohibit(network, prefix) => (false, *prefix, attribute(FRA_DST, &network.octets())),
        Rule::ProhibitAll => (false, 0, Vec::new()),
    };
    let (table, action) = if is_allowed { (RT_TABLE_MAIN, FR_ACT_TO_TBL) } else { (0, FR_ACT_PROHIBIT) };
    let header = [family.as_raw() as u8, prefix, 0, 0, table, 0, 0, action, 0, 0, 0, 0];
    let body = [&header[..], &attribute(FRA_PRIORITY, &priority.to_ne_bytes()), &selector].concat();
    let length = (body.len() as u32 + 16).to_ne_bytes();
    [&length[..], &RTM_NEWRULE.to_ne_bytes(), &REQUEST_ACK_CREATE.to_ne_bytes(), &[0; 8], &body].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_its_own_network_a_job_reaches_only_the_router() {
        let routes = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n\
                      eth0\t000011AC\t00000000\t0001\t0\t0\t0\t0000FFFF\t0\t0\t0\n\
                      eth0\t00000000\t010011AC\t0003\t0\t0\t0\t00000000\t0\t0\t0\n";
        let expected = [Rule::Allow([172, 17, 0, 1].into()), Rule::Prohibit([172, 17, 0, 0].into(), 16)];
        assert_eq!(against_neighbours(routes), expected);
    }
}
