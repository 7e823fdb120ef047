//! The address patterns of `plain_acl.yml`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;

pub const FORMS: &str =
    "an address such as 10.0.0.1, 10.0.*.*, 10.0.0.1-20, 10.0.0.{1,2} or fd00::/64";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Addresses(Vec<RangeInclusive<IpAddr>>);

impl Addresses {
    pub fn contain(&self, ip: IpAddr) -> bool {
        self.0.iter().any(|range| range.contains(&ip))
    }

    /// `None` if the pattern is in none of the forms. A blank one adds nothing.
    pub fn add(&mut self, pattern: &str) -> Option<()> {
        let (head, list) = match pattern.trim().strip_suffix('}') {
            Some(rest) => rest.split_once('{')?,
            None => ("", pattern),
        };
        // Longer than any address.
        if head.len() > 64 {
            return None;
        }
        for item in list.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            self.0.push(range(&format!("{head}{item}"))?);
        }
        Some(())
    }
}

fn range(pattern: &str) -> Option<RangeInclusive<IpAddr>> {
    if ["*", "*.*.*.*", "*:*:*:*:*:*:*:*"].contains(&pattern) {
        // Every IPv4 address sorts before every IPv6 one.
        return Some(Ipv4Addr::UNSPECIFIED.into()..=Ipv6Addr::from(u128::MAX).into());
    }
    if let Ok(ip) = pattern.parse::<IpAddr>() {
        return Some(ip.to_canonical()..=ip.to_canonical());
    }
    if let Ok(net) = pattern.parse::<IpNet>() {
        return Some(net.network()..=net.broadcast());
    }
    // Fixed numbers, then one span or star, and only stars after that.
    let parts: Vec<_> = pattern.split('.').map(str::trim).collect();
    let fixed = parts.iter().position(|part| part.parse::<u8>().is_err())?;
    let is_whole = parts.len() == 4 || (parts.len() < 4 && pattern.ends_with('*'));
    if !is_whole || parts[fixed + 1..].iter().any(|&part| part != "*") {
        return None;
    }
    let (mut first, mut last) = ([0; 4], [u8::MAX; 4]);
    for (at, part) in parts.iter().enumerate().filter(|&(_, &part)| part != "*") {
        let (from, to) = part.split_once('-').unwrap_or((part, part));
        (first[at], last[at]) = (from.parse().ok()?, to.parse().ok()?);
    }
    (first <= last).then(|| first.into()..=last.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_has_its_bounds() {
        for (pattern, inside, outside) in [
            ("10.0.0.1", "10.0.0.1", "10.0.0.10"),
            ("10.0.0.1, 10.0.0.3", "10.0.0.3", "10.0.0.2"),
            ("10.0.0.{1,3}", "10.0.0.3", "10.0.0.2"),
            ("10.0.1.*", "10.0.1.255", "10.0.10.0"),
            ("10.1.*", "10.1.9.9", "10.2.0.0"),
            ("10.0.0.5-20", "10.0.0.20", "10.0.0.4"),
            ("10.0.1-2.*", "10.0.2.255", "10.0.3.0"),
            ("10.8.0.0/15", "10.9.255.255", "10.10.0.0"),
            ("FD00::/64", "fd00::1", "fd00:0:0:1::"),
            ("fd00::{1,a}", "fd00::a", "fd00::2"),
            ("0.0.0.0/0", "1.2.3.4", "::1"),
        ] {
            let mut addresses = Addresses::default();
            assert_eq!(addresses.add(pattern), Some(()), "{pattern}");
            assert!(addresses.contain(inside.parse().unwrap()), "{pattern}");
            assert!(!addresses.contain(outside.parse().unwrap()), "{pattern}");
        }
    }

    #[test]
    fn a_doubtful_pattern_is_refused() {
        for pattern in [
            "10.*.0.1",
            "10.0.0",
            "10.0.0.256",
            "10.0.0.9-1",
            "10.0.0.1.*",
            "10.0.1-2",
            "fd00::*",
            "localhost",
            "10.0.0.1}",
        ] {
            assert_eq!(Addresses::default().add(pattern), None, "{pattern}");
        }
    }
}
