//! As much of an HTTP client, and of Prometheus, as the tests need.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use serde_json::Value;

use crate::common::daemon::Daemon;
use crate::common::wire::Peer;
use crate::common::{DEADLINE, wait_for};
use crate::support::PATIENT;
use crate::support::group::Group;
use crate::support::requests::put_topic;

pub fn addr(node: &Daemon) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, node.ports.vip() + 1).into()
}

/// From its next start.
pub fn open_port(node: &mut Daemon) -> &mut Daemon {
    node.set(&format!("httpPort={}", addr(node).port()))
}

/// It has the topic `T`, with two queues.
pub fn single(settings: &str) -> (Daemon, Peer) {
    let mut broker = Daemon::broker();
    open_port(&mut broker).set(PATIENT).set(settings).start();
    let mut peer = broker.connect();
    peer.call(&put_topic("T", 2)).ok();
    (broker, peer)
}

/// The same.
pub fn group(settings: &str) -> Group {
    let mut group = Group::configure(settings);
    for node in &mut group.nodes {
        open_port(node).start();
    }
    group[0].connect().insist(&put_topic("T", 2)).ok();
    group.converge();
    group
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 200, "{self:?}");
        self.body
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn refused(self, status: u16, cause: &str) {
        assert!(
            self.status == status && self.body.contains(cause),
            "{self:?}"
        );
    }
}

pub fn connect(addr: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(addr)?;
    stream.set_read_timeout(Some(DEADLINE))?;
    Ok(stream)
}

pub fn exchange(mut stream: impl Read + Write, request: &str) -> io::Result<Answer> {
    stream.write_all(request.as_bytes())?;
    let mut bytes = Vec::new();
    // A server that has not read everything resets the connection after its answer.
    let ended = stream.read_to_end(&mut bytes);
    let text = String::from_utf8(bytes).unwrap();
    let Some((head, body)) = text.split_once("\r\n\r\n") else {
        return Err(ended.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()));
    };
    Ok(Answer {
        status: head[9..12].parse().unwrap(),
        head: head.to_ascii_lowercase(),
        body: body.into(),
    })
}

/// Each of the `headers` ends its own line.
pub fn request(path: &str, headers: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n")
}

#[track_caller]
pub fn ask(node: &Daemon, request: &str) -> Answer {
    exchange(connect(addr(node)).unwrap(), request).unwrap()
}

#[track_caller]
pub fn get(node: &Daemon, path: &str) -> Answer {
    ask(node, &request(path, ""))
}

/// Waits for an answer with this status and text, through the node's start if need be.
#[track_caller]
pub fn wait_for_answer(addr: SocketAddr, path: &str, status: u16, text: &str) {
    wait_for(&format!("{status} {text:?} from {path}"), || {
        let answer = exchange(connect(addr).ok()?, &request(path, "")).ok()?;
        (answer.status == status && answer.body.contains(text)).then_some(())
    });
}

/// Each series, as it is written, with its value.
pub struct Scrape(pub BTreeMap<String, f64>);

impl Scrape {
    #[track_caller]
    pub fn of(node: &Daemon) -> Self {
        Self::parse(&get(node, "/metrics").ok())
    }

    pub fn parse(text: &str) -> Self {
        let mut series = BTreeMap::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            let repeated = series.insert(name.to_owned(), value.parse().unwrap());
            assert_eq!(repeated, None, "{name}");
        }
        Self(series)
    }

    /// The sum of the series that match `name label=value …`, if there are any.
    pub fn sum(&self, selector: &str) -> Option<f64> {
        let mut words = selector.split(' ');
        let name = format!("{}{{", words.next().unwrap());
        let labels: Vec<_> = words.map(|it| it.replacen('=', "=\"", 1) + "\"").collect();
        let matches = |series: &str| {
            let has = |label| {
                ['{', ',']
                    .iter()
                    .any(|it| series.contains(&format!("{it}{label}")))
            };
            series.starts_with(&name) && labels.iter().all(has)
        };
        let matching = self.0.iter().filter(|(series, _)| matches(series));
        matching.map(|(_, &value)| value).reduce(|a, b| a + b)
    }
}

#[track_caller]
pub fn wait_for_metric(node: &Daemon, selector: &str, holds: impl Fn(f64) -> bool) {
    wait_for(selector, || {
        Scrape::of(node).sum(selector).filter(|&it| holds(it))
    });
}
