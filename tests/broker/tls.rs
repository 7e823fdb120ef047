//! TLS on the ports that clients use.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;

use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::Request;
use crate::support::certs::{Authority, Leaf, TlsClient};
use crate::support::record::Record;
use crate::support::requests::{pull, put_topic, route, send};
use crate::support::single;

const LOOPBACK: &str = "127.0.0.1";

/// Any response will do, from a broker or a name server.
fn is_served(client: &TlsClient, addr: SocketAddr) -> bool {
    let probe = Request::new(28, json!({}));
    let answered = (client.try_connect(addr)).and_then(|(mut peer, _)| peer.try_call(&probe));
    answered.is_ok()
}

fn both_servers(settings: &str) -> [Daemon; 2] {
    [Daemon::broker(), Daemon::name_server()].map(|mut server| {
        server.set(settings).start();
        server
    })
}

#[test]
fn a_permissive_port_serves_both_kinds_of_client() {
    let authority = Authority::new();
    let (broker, mut plain) = single(&authority.settings("server", &authority.issue(LOOPBACK)));
    let vip = SocketAddr::new(broker.addr().ip(), broker.ports.vip());
    let mut random = fastrand::Rng::with_seed(1);
    for (queue, addr) in [(0, broker.addr()), (1, vip)] {
        let mut encrypted = authority.client(None).connect(addr);
        for (offset, bytes) in [1, 16_384, 40_000, 3 << 20].into_iter().enumerate() {
            let mut body = vec![0; bytes];
            random.fill(&mut body);
            encrypted.call(&send("T", queue, body.clone())).ok();
            let pull = pull("T", queue as u32, offset as i64);
            // Together they are more than the socket takes at once.
            let posted = [(); 4].map(|()| encrypted.post(&pull));
            let pulled = posted.map(|opaque| encrypted.receive(opaque).ok());
            for pulled in pulled.iter().chain([&plain.call(&pull).ok()]) {
                assert!(Record::all_in(pulled)[0].body == body);
            }
        }
    }
}

#[test]
fn the_mode_decides_who_is_served() {
    let authority = Authority::new();
    let files = authority.settings("server", &authority.issue(LOOPBACK));
    let client = authority.client(None);
    for server in both_servers(&format!("{files} tls.server.mode=disabled")) {
        assert!(!is_served(&client, server.addr()));
    }
    let [broker, names] = both_servers(&format!("{files} tls.server.mode=enforcing"));
    for (server, request) in [(&broker, put_topic("T", 1)), (&names, route("T"))] {
        let mut plain = server.connect();
        plain.call(&request).refused(16, "needs TLS");
        plain.wait_for_close();
        assert!(is_served(&client, server.addr()));
    }
    let mut encrypted = client.connect(broker.addr());
    encrypted.insist(&pull("T", 0, 0)).has_code(17);
}

#[test]
fn a_client_certificate_is_checked_whenever_one_is_asked_for() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let files = authority.settings("server", &authority.issue(LOOPBACK));
    let expired =
        authority.issue_edited("app", |it| it.not_after = rcgen::date_time_ymd(2001, 1, 1));
    let (sound, foreign) = (authority.issue("app"), stranger.issue("app"));
    let clients = [None, Some(&sound), Some(&foreign), Some(&expired)];
    let clients = clients.map(|own| authority.client(own));
    for (demand, expected) in [
        ("none", [true, true, true, true]),
        ("optional", [true, true, false, false]),
        ("require", [false, true, false, false]),
    ] {
        let mode = format!("tls.server.mode=enforcing tls.server.need.client.auth={demand}");
        for server in both_servers(&format!("{files} {mode}")) {
            let served = clients.each_ref().map(|it| is_served(it, server.addr()));
            assert_eq!(served, expected, "{demand}");
            if demand != "none" {
                server.wait_for_log("a TLS handshake failed");
            }
        }
    }
}

#[test]
fn a_new_pair_is_taken_up_only_once_it_is_whole() {
    let authority = Authority::new();
    let (old, new) = (authority.issue(LOOPBACK), authority.issue(LOOPBACK));
    let (broker, _) = single(&authority.settings("server", &old));
    let client = authority.client(None);
    let shows = |leaf: &Leaf| client.try_connect(broker.addr()).unwrap().1 == leaf.der;
    let mut earlier = client.connect(broker.addr());

    fs::rename(&new.cert, &old.cert).unwrap();
    broker.wait_for_log("is not the key of");
    fs::remove_file(&old.key).unwrap();
    broker.wait_for_log("No such file");
    assert!(shows(&old));

    // As an editor on Windows would save it.
    let key = fs::read_to_string(&new.key).unwrap();
    fs::write(&old.key, format!("\u{feff}{}", key.replace('\n', "\r\n"))).unwrap();
    wait_until("the new certificate", || shows(&new));
    earlier.call(&send("T", 0, "still served")).ok();
}

#[test]
fn a_new_authority_for_clients_is_taken_up() {
    let (old, new) = (Authority::new(), Authority::new());
    let files = old.settings("server", &old.issue(LOOPBACK));
    let (broker, _) = single(&format!("{files} tls.server.need.client.auth=require"));
    let [of_old, of_new] = [&old, &new].map(|it| old.client(Some(&it.issue("app"))));
    assert!(is_served(&of_old, broker.addr()) && !is_served(&of_new, broker.addr()));
    fs::rename(new.cert(), old.cert()).unwrap();
    wait_until("the new authority", || is_served(&of_new, broker.addr()));
    assert!(!is_served(&of_old, broker.addr()));
}

#[test]
fn unusable_files_stop_start_up_and_are_never_quoted() {
    let authority = Authority::new();
    let (leaf, other) = (authority.issue(LOOPBACK), authority.issue(LOOPBACK));
    let [cert, key, other_key] =
        [&leaf.cert, &leaf.key, &other.key].map(|path| fs::read_to_string(path).unwrap());
    let secret = key.lines().nth(2).unwrap();
    let encrypted = key.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY");
    for (cert, key, cause) in [
        (&cert[..200], &key[..], "is cut short"),
        (&key, &key, "holds no certificate"),
        (&cert.repeat(4000), &key, "is over the limit"),
        (&cert, &other_key, "is not the key of"),
        (&cert, &encrypted, "no unencrypted private key"),
        (
            &cert,
            &key.replace('\n', " x"),
            "no unencrypted private key",
        ),
    ] {
        fs::write(&leaf.cert, cert).unwrap();
        fs::write(&leaf.key, key).unwrap();
        for mut server in [Daemon::broker(), Daemon::name_server()] {
            server.set(&authority.settings("server", &leaf));
            server.refuses_to_start(cause);
            assert!(!server.log().contains(secret));
        }
    }
}

#[test]
fn a_handshake_that_stalls_or_is_garbage_is_dropped() {
    let authority = Authority::new();
    let files = authority.settings("server", &authority.issue(LOOPBACK));
    for server in both_servers(&format!("{files} serverChannelMaxIdleTimeSeconds=1")) {
        let openings: [&[u8]; 4] = [b"", b"\x16", b"\x16\x03\x01\x02\x00\x01", &[0x16; 64]];
        let mut peers = openings.map(|opening| {
            let mut peer = server.connect();
            peer.socket.write_all(opening).unwrap();
            peer
        });
        peers.iter_mut().for_each(|peer| peer.wait_for_close());
        let client = authority.client(None);
        wait_until("a sound handshake", || is_served(&client, server.addr()));
    }
}

#[test]
fn a_broker_registers_as_a_tls_client_if_it_trusts_the_name_server() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let mut names = Daemon::name_server();
    names.set(&authority.settings("server", &authority.issue(LOOPBACK)));
    names.set("tls.server.mode=enforcing tls.server.need.client.auth=require");
    names.start();
    let (own, addr) = (authority.issue("broker"), names.addr());
    let start = |settings: &str| single(&format!("namesrvAddr={addr} {settings}")).0;
    start("").wait_for_log("needs TLS");
    let trusting = |it: &Authority| format!("tls.enable=true {}", it.settings("client", &own));
    start(&trusting(&stranger)).wait_for_log("UnknownIssuer");
    let by_name = format!("namesrvAddr=localhost:{}", addr.port());
    start(&format!("{} {by_name}", trusting(&authority))).wait_for_log("not valid for name");

    let _broker = start(&trusting(&authority));
    let mut asker = authority.client(Some(&own)).connect(addr);
    wait_until("a route", || asker.call(&route("T")).code() == 0);
}
