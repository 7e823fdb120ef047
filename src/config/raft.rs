//! The settings of a Raft group, under the names of RocketMQ's DLedger mode.

use std::collections::HashSet;
use std::time::Duration;

use super::address::parse_address;
use super::broker::Mode;
use super::classic::{self, ClassicConfig};
use super::kinds::OrEmpty;
use super::kinds::{FLAG, Kind, MILLIS, Name, Number, expected, items};
use super::reader::Reader;
use super::table::settings;

/// The key that turns Raft on. The spelling is RocketMQ's.
pub const SWITCH: &str = "enableDLegerCommitLog";
const MEMBERSHIP_KEYS: [&str; 3] = ["dLegerGroup", "dLegerPeers", "dLegerSelfId"];
const PORT_KEY: &str = "raftListenPort";
const MAX_NAME_BYTES: usize = 63;
const TIMING_KEYS: [&str; 3] = [
    "raftHeartbeatMillis",
    "raftElectionMinMillis",
    "raftElectionMaxMillis",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// In lower case. It ends in `number`.
    pub name: String,
    pub number: u32,
    /// The `host:port` at which the other peers reach this one.
    pub addr: String,
}

impl Peer {
    /// Reads an item of `dLegerPeers`.
    pub fn parse(text: &str) -> Result<Self, String> {
        parse_peer(text)
    }

    /// The number in a name such as `n2` or `mq-2`.
    pub fn parse_number(name: &str) -> Result<u32, String> {
        parse_peer_name(name).map(|(_, number)| number)
    }

    pub fn port(&self) -> u16 {
        let port = self
            .addr
            .rsplit_once(':')
            .and_then(|(_, port)| port.parse().ok());
        port.expect("loading checks that an address ends in a port")
    }
}

settings! {
    pub struct RaftConfig {
        group: String = "dLegerGroup", Name, String::new();
        /// The name of one of `peers`.
        self_name: String = "dLegerSelfId", PeerName, String::new();
        /// Sorted by number. Numbers and addresses are unique.
        peers: Vec<Peer> = "dLegerPeers", Peers, Vec::new();
        /// The port that this node binds. Its address in `peers` may be mapped to it.
        listen_port: u16 = "raftListenPort", Number(1, u16::MAX),
            peers.iter().find(|peer| peer.name == self_name).map_or(0, Peer::port);
        /// The name of the node that should lead whenever it can, or empty.
        preferred_leader_name: String = "preferredLeaderId", OrEmpty(PeerName), String::new();
        heartbeat: Duration = "raftHeartbeatMillis", MILLIS, Duration::from_millis(50);
        election_min: Duration = "raftElectionMinMillis", MILLIS, Duration::from_millis(150);
        election_max: Duration = "raftElectionMaxMillis", MILLIS, Duration::from_millis(300);
    }
}

pub fn read_mode(file: &mut Reader) -> Mode {
    let describes_group = |key: &&str| file.entry(key).is_some_and(|it| !it.value.is_empty());
    let group_key = MEMBERSHIP_KEYS.into_iter().find(describes_group);
    let enabled = match (file.get(SWITCH, &FLAG), group_key) {
        (Some(enabled), _) => enabled,
        (None, None) => false,
        // The file is refused either way; its other faults are those of a Raft node.
        (None, Some(key)) => {
            if !file.has(SWITCH) {
                file.fault(key, format!("has no effect without {SWITCH}; set that to true to replicate, or to false to run alone"));
            }
            true
        }
    };
    if !enabled {
        for key in MEMBERSHIP_KEYS
            .into_iter()
            .chain(TIMING_KEYS)
            .chain([PORT_KEY])
        {
            file.claimed.push(key);
            if file.has(key) {
                file.warn(key, format!("inert unless {SWITCH}=true"));
            }
        }
        return match file.has(classic::SWITCH) {
            true => Mode::Classic(ClassicConfig::read_checked(file)),
            false => Mode::Single,
        };
    }
    let mut raft = RaftConfig::read(file);
    if !file.has("dLegerGroup") {
        // RocketMQ's default for brokerName, the host name, would differ from node to node.
        raft.group = file.get("brokerName", &Name).unwrap_or_default();
        if !file.has("brokerName") {
            file.fault(
                "dLegerGroup",
                "Raft needs this or brokerName, the same on every node",
            );
        }
    }
    raft.check_membership(file);
    raft.check_timing(file);
    Mode::Raft(raft)
}

impl RaftConfig {
    pub(super) fn check_own_port(&self, file: &mut Reader, client_ports: [u16; 2]) {
        let Some(own) = self.own_peer() else { return };
        let [main, vip] = client_ports;
        if client_ports.contains(&self.listen_port) && file.are_sound(&["listenPort"]) {
            let message = format!(
                "{} needs a port of its own: clients use {main} (listenPort) and {vip} (the VIP port)",
                own.name
            );
            let key = if file.has(PORT_KEY) {
                PORT_KEY
            } else {
                "dLegerPeers"
            };
            file.fault(key, message);
        }
    }

    pub fn own(&self) -> &Peer {
        self.own_peer()
            .expect("loading checks that dLegerSelfId is in dLegerPeers")
    }

    pub fn others(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(|peer| peer.name != self.self_name)
    }

    pub fn preferred_leader(&self) -> Option<u32> {
        Peer::parse_number(&self.preferred_leader_name).ok()
    }

    /// Refuses another name with a listed node's number, which may be that of another group's node.
    pub fn number_of(&self, name: &str) -> Result<u32, String> {
        let (name, number) = parse_peer_name(name)?;
        match self.peers.iter().find(|peer| peer.number == number) {
            Some(peer) if peer.name != name => Err(format!(
                "this group has no node {name}; its node {number} is {}",
                peer.name
            )),
            _ => Ok(number),
        }
    }

    /// A node that `dLegerPeers` does not list goes by the usual letter.
    pub fn name_of(&self, number: u32) -> String {
        let listed = self.peers.iter().find(|peer| peer.number == number);
        listed.map_or_else(|| format!("n{number}"), |peer| peer.name.clone())
    }

    pub(super) fn own_peer(&self) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.name == self.self_name)
    }

    fn check_membership(&self, file: &mut Reader) {
        let preferred = &self.preferred_leader_name;
        if !preferred.is_empty()
            && !self.peers.is_empty()
            && self.peers.iter().all(|peer| peer.name != *preferred)
        {
            file.fault(
                "preferredLeaderId",
                format!("{preferred} is not in dLegerPeers"),
            );
        }
        if self.peers.is_empty() {
            file.fault(
                "dLegerPeers",
                "Raft needs the list of nodes, as n0-host:port;n1-host:port;...",
            );
        }
        if self.self_name.is_empty() {
            file.fault(
                "dLegerSelfId",
                "Raft needs this node's name in dLegerPeers, such as n0",
            );
        } else if self.own_peer().is_none() && !self.peers.is_empty() {
            file.fault(
                "dLegerSelfId",
                format!("{} is not in dLegerPeers", self.self_name),
            );
        }
    }

    fn check_timing(&self, file: &mut Reader) {
        let times = [self.heartbeat, self.election_min, self.election_max];
        for (keys, times) in TIMING_KEYS.windows(2).zip(times.windows(2)) {
            if times[0] >= times[1] && file.are_sound(keys) {
                let message = format!(
                    "{} ({:?}) must be below {} ({:?})",
                    keys[0], times[0], keys[1], times[1]
                );
                file.fault(if file.has(keys[0]) { keys[0] } else { keys[1] }, message);
            }
        }
    }
}

struct PeerName;

impl Kind<String> for PeerName {
    fn parse(&self, text: &str) -> Result<String, String> {
        parse_peer_name(text).map(|(name, _)| name)
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// A hyphen after a digit, which in `mq-0-mq-0.example:40911` parts the name from the address.
fn name_end(text: &str) -> Option<usize> {
    let mut pairs = text.as_bytes().windows(2);
    let digit = pairs.position(|pair| pair[0].is_ascii_digit() && pair[1] == b'-')?;
    Some(digit + 1)
}

fn parse_peer_name(text: &str) -> Result<(String, u32), String> {
    let stem = text.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_word = text.len() <= MAX_NAME_BYTES
        && stem.starts_with(|c: char| c.is_ascii_alphabetic())
        && stem
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    let number = text[stem.len()..].parse().ok().filter(|_| is_word);
    let what = "a name that starts with a letter and ends in a number, such as n0 or mq-0";
    let number = number.ok_or_else(|| expected(what, text))?;
    match name_end(text) {
        Some(_) => Err(expected("a name with no hyphen after a digit", text)),
        None => Ok((text.to_ascii_lowercase(), number)),
    }
}

struct Peers;

impl Kind<Vec<Peer>> for Peers {
    fn parse(&self, text: &str) -> Result<Vec<Peer>, String> {
        let mut peers = items(text).map(parse_peer).collect::<Result<Vec<_>, _>>()?;
        peers.sort_by_key(|peer| peer.number);
        if let Some(pair) = peers
            .windows(2)
            .find(|pair| pair[0].number == pair[1].number)
        {
            return Err(format!(
                "{} and {} have the same number",
                pair[0].name, pair[1].name
            ));
        }
        let mut addrs = HashSet::new();
        if let Some(peer) = peers.iter().find(|peer| !addrs.insert(&peer.addr)) {
            return Err(format!("two nodes have the address {}", peer.addr));
        }
        Ok(peers)
    }

    fn show(&self, value: &Vec<Peer>) -> String {
        let peers: Vec<String> = value
            .iter()
            .map(|peer| format!("{}-{}", peer.name, peer.addr))
            .collect();
        peers.join(";")
    }
}

fn parse_peer(text: &str) -> Result<Peer, String> {
    let end = name_end(text).ok_or_else(|| expected("a node such as n0-host:port", text))?;
    let (name, number) = parse_peer_name(&text[..end])?;
    Ok(Peer {
        name,
        number,
        addr: parse_address(&text[end + 1..])?,
    })
}
