//! Bytes that are no request, on a client port and on the peer port.

use std::io::Write;
use std::net::Shutdown;

use crate::common::wire::{Peer, frame};
use crate::support::group::Group;
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::{bodies, single, status};

/// The opaque of a response to a frame whose own could not be read.
const NO_OPAQUE: i32 = -1;
const TLS_HELLO: &[u8] = b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03";

fn claiming(length: u32, mut frame: Vec<u8>) -> Vec<u8> {
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}

#[test]
fn a_frame_that_loses_the_stream_ends_only_its_own_connection() {
    let (broker, mut bystander) = single("");
    bystander.call(&pull("T", 0, 0)).has_code(19);
    let waiting = bystander.post(&held_pull(0));
    let before = status(&broker).log_end;
    let sound = || send("T", 0, "m").to_frame(5);
    for (bytes, opaque, code, cause) in [
        (claiming(0, sound()), NO_OPAQUE, 1, "frame length 0"),
        (claiming(u32::MAX, sound()), NO_OPAQUE, 1, "frame length -1"),
        (claiming(10, sound()), NO_OPAQUE, 1, "header length"),
        (claiming(16 << 20, sound()), 5, 13, "limit is 16777216"),
        (claiming(i32::MAX as u32, sound()), 5, 13, "limit"),
        (frame(7, b"{}", b""), NO_OPAQUE, 1, "encoding is 7"),
        (frame(0, b"not JSON", b""), NO_OPAQUE, 1, "malformed"),
        (frame(0, &[b'['; 100_000], b""), NO_OPAQUE, 1, "malformed"),
        (frame(1, b"\x01", b""), NO_OPAQUE, 1, "malformed"),
        (TLS_HELLO.into(), NO_OPAQUE, 1, "TLS"),
        (b"GET / HTTP/1.1\r\n\r\n".into(), NO_OPAQUE, 1, "encoding"),
    ] {
        let mut peer = broker.connect();
        peer.socket.write_all(&[bytes, sound()].concat()).unwrap();
        peer.receive(opaque).refused(code, cause);
        peer.wait_for_close();
    }

    let mut peer = broker.connect();
    peer.socket.write_all(&claiming(1000, sound())).unwrap();
    peer.socket.shutdown(Shutdown::Write).unwrap();
    peer.receive(NO_OPAQUE).refused(1, "middle of a frame");

    assert_eq!(status(&broker).log_end, before);
    bystander.call(&send("T", 0, "sound")).ok();
    assert_eq!(bodies_in(&bystander.receive(waiting).ok()), ["sound"]);
}

#[test]
fn a_bad_header_that_names_its_request_fails_only_that_request() {
    let (broker, mut peer) = single("");
    let opaque = 1000;
    let wrong_type = br#"{"code":310,"opaque":1000,"extFields":[]}"#;
    let oversized = send("T", 0, "m").with("i", "v".repeat(300_000));
    let binary = |at: usize| {
        let mut frame = send("T", 0, "m").binary().to_frame(opaque);
        frame[at] = 0xFF;
        frame
    };
    // The fields' length is 25 bytes into the frame, and their first key 31.
    for (bytes, code, cause) in [
        (frame(0, wrong_type, b"m"), 1, "malformed"),
        (oversized.to_frame(opaque), 13, "limit is 262144"),
        (binary(25), 1, "middle of a field"),
        (binary(31), 1, "UTF-8"),
    ] {
        peer.socket.write_all(&bytes).unwrap();
        peer.receive(opaque).refused(code, cause);
    }
    peer.call(&send("T", 0, "sound")).ok();
    assert_eq!(bodies(&broker), ["sound"]);
}

#[test]
fn clients_that_stall_or_never_read_hold_up_nobody() {
    let (broker, mut peer) = single("");
    peer.call(&send("T", 1, vec![0; 1 << 20])).ok();
    let mut deaf = broker.connect();
    for _ in 0..64 {
        deaf.post(&pull("T", 1, 0));
    }
    let promise = claiming(15 << 20, send("T", 0, "m").to_frame(1));
    let _stalled = [(); 64].map(|()| {
        let mut stalled = broker.connect();
        stalled.socket.write_all(&promise).unwrap();
        stalled
    });
    peer.call(&send("T", 0, "sound")).ok();
    assert_eq!(bodies(&broker), ["sound"]);
}

#[test]
fn garbage_on_the_peer_port_harms_nothing() {
    let group = Group::start("");
    group[0].connect().insist(&send("T", 0, "before")).ok();
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..4096).map(|_| random.u8(..)).collect();
    let greeting = |rest: &[&[u8]]| [b"KPER\0\0\0\x01", &rest.concat()[..]].concat();
    let garbage = [
        Vec::new(),
        noise.clone(),
        TLS_HELLO.into(),
        send("T", 0, "wrong port").to_frame(1),
        b"KPER\0\0\0\x63".into(),
        greeting(&[&[0xFF; 4]]),
        greeting(&[&[0; 4]]),
        greeting(&[&100_u32.to_be_bytes(), &noise]),
        greeting(&[&112_u32.to_be_bytes(), &[0; 11], &[100], &noise]),
        greeting(&[&112_u32.to_be_bytes(), &[0; 11], &[100], &[0xFD; 100]]),
    ];
    let mut peers = Vec::new();
    for node in &group.nodes {
        for bytes in &garbage {
            let mut peer = Peer::connect(node.peer_addr()).unwrap();
            // On a slow machine the node may have hung up already.
            let _ = peer.socket.write_all(bytes);
            peers.push(peer);
        }
    }
    peers.iter_mut().for_each(Peer::wait_for_close);
    group[1].connect().insist(&send("T", 0, "after")).ok();
    assert_eq!(group.agreed_bodies(), ["before", "after"]);
}
