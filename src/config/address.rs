//! Hosts and addresses in settings. Only their form is checked: a name may not resolve yet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::broker::Mode;
use super::kinds::{Kind, Number, expected, items};
use super::reader::Reader;
use super::report::quote;

pub const ALL_INTERFACES: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// An IP address to listen on.
pub struct Ip;

impl Kind<IpAddr> for Ip {
    fn parse(&self, text: &str) -> Result<IpAddr, String> {
        let bare = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .unwrap_or(text);
        bare.parse()
            .map_err(|_| expected("an IP address such as 0.0.0.0 or 127.0.0.1", text))
    }

    fn show(&self, value: &IpAddr) -> String {
        value.to_string()
    }
}

/// An IP address or a host name that others connect to, in lower case and without brackets.
pub struct Host;

impl Kind<String> for Host {
    fn parse(&self, text: &str) -> Result<String, String> {
        match Ip.parse(text) {
            Ok(ip) if ip.is_unspecified() => Err(format!(
                "nobody can connect to {ip}; give the host's own address"
            )),
            Ok(ip) => Ok(ip.to_string()),
            Err(_) if is_host_name(text) => Ok(text.to_ascii_lowercase()),
            Err(_) => Err(expected("an IP address or a host name", text)),
        }
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// Underscores pass, since container names have them. A numeric last label is a mistyped IP.
fn is_host_name(text: &str) -> bool {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    };
    let ends_in_number = name
        .rsplit('.')
        .take(1)
        .all(|label| label.chars().all(|c| c.is_ascii_digit()));
    name.len() <= 253 && name.split('.').all(is_label) && !ends_in_number
}

/// A list of `host:port` addresses, without repeats.
pub struct Addresses;

impl Kind<Vec<String>> for Addresses {
    fn parse(&self, text: &str) -> Result<Vec<String>, String> {
        let mut addresses = items(text)
            .map(parse_address)
            .collect::<Result<Vec<_>, _>>()?;
        let mut seen = std::collections::HashSet::new();
        addresses.retain(|address| seen.insert(address.clone()));
        Ok(addresses)
    }

    fn show(&self, value: &Vec<String>) -> String {
        value.join(";")
    }
}

/// Reads `host:port` into the one spelling that all nodes will agree on.
pub fn parse_address(text: &str) -> Result<String, String> {
    let (host, port) = text
        .rsplit_once(':')
        .filter(|(host, _)| !host.contains(':') || host.starts_with('['))
        .ok_or_else(|| expected("host:port or [IPv6]:port", text))?;
    let in_context = |message| format!("in {}: {message}", quote(text));
    let host = Host.parse(host).map_err(in_context)?;
    let port = Number(1, u16::MAX).parse(port).map_err(in_context)?;
    Ok(join(&host, port))
}

pub fn join(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// The address at which other hosts most likely reach a listener bound to `bind_address`.
pub fn reachable_ip(bind_address: IpAddr) -> IpAddr {
    if !bind_address.is_unspecified() {
        return bind_address;
    }
    // Bridges for containers and virtual machines lead nowhere from outside.
    let is_bridge = |name: &str| {
        ["docker", "br-", "virbr", "cni"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    if_addrs::get_if_addrs()
        .unwrap_or_default()
        .into_iter()
        .filter(|interface| !interface.is_loopback() && !interface.is_link_local())
        .filter(|interface| interface.ip().is_ipv4() || bind_address.is_ipv6())
        .min_by_key(|interface| {
            (
                !interface.is_oper_up(),
                is_bridge(&interface.name),
                interface.ip().is_ipv6(),
            )
        })
        .map_or(Ipv4Addr::LOCALHOST.into(), |interface| interface.ip())
}

/// A node that gives out an IPv6 address must listen for IPv6, as RocketMQ's `0.0.0.0` does.
pub fn listen_as_advertised(file: &mut Reader, mode: &Mode) {
    let host = file.get("brokerIP1", &Host);
    let own_peer = match mode {
        Mode::Raft(raft) => raft.own_peer(),
        Mode::Single | Mode::Classic(_) => None,
    };
    if host.is_some_and(|host| host.contains(':'))
        || own_peer.is_some_and(|peer| peer.addr.starts_with('['))
    {
        file.assume("bindAddress", &Ipv6Addr::UNSPECIFIED.to_string());
    }
}

/// One `host:port`.
pub struct Address;

impl Kind<String> for Address {
    fn parse(&self, text: &str) -> Result<String, String> {
        parse_address(text)
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}
