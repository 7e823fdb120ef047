//! `keelmq backup create` and `verify`.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use serde_json::json;

use super::restore::restored;
use super::{Site, beside, each};
use crate::common::daemon::Daemon;
use crate::common::{DEADLINE, wait_until};
use crate::support::command::Running;
use crate::support::files::{edit, places_of};
use crate::support::requests::*;
use crate::support::{
    BRIEF_RETENTION, bodies, outlast_retention, read_queue, read_queue_from, single, status,
};

pub const FILE: &str = "out/broker-a.backup";

pub fn create(node: &Daemon, from: SocketAddr) -> Running {
    Running::client(&format!(
        "backup create {} --broker {from}",
        node.path("out").display()
    ))
}

/// Passes requests on, but holds back the first for the log, by when a backup is under way.
struct Gate {
    addr: SocketAddr,
    reached: Receiver<()>,
    /// Dropping it opens the gate.
    shut: Sender<()>,
}

impl Gate {
    fn before(node: &Daemon) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (addr, target) = (listener.local_addr().unwrap(), node.addr());
        let ((reach, reached), (shut, opened)) = (mpsc::channel(), mpsc::channel::<()>());
        thread::spawn(move || -> io::Result<()> {
            let (mut client, mut server) = (listener.accept()?.0, TcpStream::connect(target)?);
            let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
            client.set_nodelay(true)?;
            thread::spawn(move || io::copy(&mut answers, &mut back));
            loop {
                let mut length = [0; 4];
                client.read_exact(&mut length)?;
                let mut request = vec![0; u32::from_be_bytes(length) as usize];
                client.read_exact(&mut request)?;
                if String::from_utf8_lossy(&request).contains("startIndex") {
                    let _ = (reach.send(()), opened.recv());
                }
                server.write_all(&[&length[..], &request].concat())?;
            }
        });
        Self {
            addr,
            reached,
            shut,
        }
    }

    fn wait(&self) {
        self.reached.recv_timeout(DEADLINE).unwrap();
    }
}

#[test]
fn every_broker_group_gets_a_private_file_that_is_never_replaced() {
    let mut site = Site::start("");
    site.b.call(&send("T", 0, "m")).ok();
    let create = format!("backup create {}", site.names.path("out").display());
    let made = site.json(&create);
    let digests = site.brokers.each_ref().map(|broker| status(broker).digest);
    assert_eq!(each(&made, "digest"), json!(digests));
    let file = site.names.path(FILE);
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );

    let whole = fs::read(&file).unwrap();
    site.a.call(&send("T", 0, "later")).ok();
    fs::remove_file(site.names.path("out/broker-b.backup")).unwrap();
    site.launch(&create).fails("broker-a.backup exists");
    assert_eq!(fs::read(&file).unwrap(), whole);
    assert_eq!(fs::read_dir(site.names.path("out")).unwrap().count(), 2);

    let verify = || beside(&site.names, &format!("backup verify {FILE}"));
    assert!(verify().succeeds().contains(&digests[0]));
    edit(&file, |bytes| *bytes.last_mut().unwrap() ^= 1);
    verify().exits(6, "fails its checksum");
    edit(&file, |bytes| bytes.truncate(whole.len() - 1));
    verify().exits(6, "the whole backup had");
    beside(&site.names, "backup verify settings").exits(6, "not a keelmq backup");
    beside(&site.names, "backup verify none").exits(3, "none");
}

#[test]
fn an_interrupted_backup_never_looks_whole() {
    let (broker, _) = single("");
    let gate = Gate::before(&broker);
    let first = create(&broker, gate.addr);
    gate.wait();
    create(&broker, broker.addr()).fails("another backup is writing");
    drop(first);
    assert!(!broker.path(FILE).exists());
    beside(&broker, &format!("backup verify {FILE}.partial")).exits(6, "the whole backup had");
    create(&broker, broker.addr()).succeeds();
    assert!(!broker.path(&format!("{FILE}.partial")).exists());
}

#[test]
fn a_backup_that_retention_overtakes_begins_again() {
    let (broker, mut peer) = single(BRIEF_RETENTION);
    let gate = Gate::before(&broker);
    let backup = create(&broker, gate.addr);
    gate.wait();
    outlast_retention(&broker);
    let end: u64 = peer.call(&max_offset("T", 1)).ok().number("offset");
    drop(gate.shut);
    wait_until("the notice", || backup.errors().contains("beginning again"));
    backup.succeeds();

    let copy = restored(&broker.path(FILE), "");
    let start: u64 = copy
        .connect()
        .call(&min_offset("T", 1))
        .ok()
        .number("offset");
    assert!(start > 0);
    assert_eq!(
        start + read_queue_from(&copy, "T", 1, start).len() as u64,
        end
    );
}

#[test]
fn an_entry_larger_than_one_answer_is_copied_whole() {
    let (broker, mut peer) = single("maxMessageSize=10000000");
    let mut body = vec![0; 9 << 20];
    fastrand::Rng::with_seed(1).fill(&mut body);
    peer.call(&send("T", 1, body.clone())).ok();
    peer.call(&send("T", 0, "after")).ok();
    create(&broker, broker.addr()).succeeds();
    let copy = restored(&broker.path(FILE), "");
    assert!(read_queue(&copy, "T", 1)[0].body == body);
    assert_eq!(bodies(&copy), ["after"]);
}

#[test]
fn damage_at_the_source_is_named_and_leaves_no_backup() {
    let (mut broker, mut peer) = single("");
    peer.call(&send("T", 0, "precious")).ok();
    broker.stop();
    let (segment, at) = places_of(&broker.path("store/commitlog"), "precious").remove(0);
    edit(&segment, |bytes| bytes[at] ^= 1);
    broker.start();
    create(&broker, broker.addr()).exits(6, ".log, offset ");
    assert_eq!(fs::read_dir(broker.path("out")).unwrap().count(), 0);
}
