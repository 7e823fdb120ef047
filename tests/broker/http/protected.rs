//! The port under access control and TLS.

use std::fs;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::client::*;
use crate::common::daemon::Daemon;
use crate::support::certs::Authority;
use crate::support::requests::*;

const ACCOUNTS: &str = "\
accounts:
  - {accessKey: operator, secretKey: 'the:operators-secret', admin: true}
  - accessKey: reader
    secretKey: the-readers-secret
    topicPerms: [T=SUB, sink=PUB]
    groupPerms: [G=SUB]
";
const OPERATOR: &str = "operator:the:operators-secret";
const READER: &str = "reader:the-readers-secret";
const GUARDED: [&str; 7] = [
    "/",
    "/main.js",
    "/metrics",
    "/api/node",
    "/api/topics",
    "/api/groups",
    "/api/messages?topic=T",
];

fn signed_in(login: &str, path: &str) -> String {
    let header = format!("Authorization: Basic {}\r\n", STANDARD.encode(login));
    request(path, &header)
}

#[test]
fn everything_but_the_probes_takes_credentials_and_follows_their_permissions() {
    let (mut broker, mut peer) = single("httpMessageLookup=true");
    let mut ids = Vec::new();
    for topic in ["T", "sink", "hiddenTopic"] {
        peer.call(&put_topic(topic, 1)).ok();
        let sent = peer.call(&send(topic, 0, format!("{topic} body"))).ok();
        ids.push(sent.text("msgId").to_owned());
        for group in ["G", "hiddenGroup"] {
            peer.call(&commit_offset(topic, 0).with("consumerGroup", group))
                .ok();
        }
    }
    broker.stop();
    // The test's own address is trusted until the counters have something to hide.
    let accounts = broker.path("accounts.yml");
    let trusting = format!("globalWhiteRemoteAddresses: [127.0.0.1]\n{ACCOUNTS}");
    fs::write(&accounts, trusting).unwrap();
    broker.set("aclEnable=true aclFile=accounts.yml").start();
    let mut peer = broker.connect();
    peer.call(&send("hiddenTopic", 0, "more")).ok();
    peer.call(&pull("hiddenTopic", 0, 0)).ok();
    peer.call(&pull("T", 0, 0).with("consumerGroup", "hiddenGroup"))
        .ok();
    peer.call(&heartbeat("c", "hiddenGroup", "CLUSTERING", "*"))
        .ok();
    get(&broker, "/metrics").ok();
    fs::write(&accounts, ACCOUNTS).unwrap();
    wait_for_answer(addr(&broker), "/metrics", 401, "");

    for path in ["/livez", "/readyz", "/leaderz"] {
        get(&broker, path).ok();
    }
    for path in GUARDED {
        for request in [
            request(path, ""),
            request(path, "Authorization: Basic !\r\n"),
            signed_in("reader:a-wrong-secret", path),
            signed_in(READER, path).replace("Basic", "Bearer"),
        ] {
            let answer = ask(&broker, &request);
            assert_eq!(answer.status, 401, "{request}");
            assert!(answer.head.contains("www-authenticate: basic"));
        }
    }
    let read = |login, path: &str| ask(&broker, &signed_in(login, path));
    for path in ["/metrics", "/api/topics", "/api/groups"] {
        assert!(read(OPERATOR, path).ok().contains("hidden"), "{path}");
        let shown = read(READER, path).ok();
        assert!(
            shown.contains("\"T\"") && !shown.contains("hidden"),
            "{shown}"
        );
    }
    let by_id = |login, id| read(login, &format!("/api/messages?find={id}")).ok();
    assert!(by_id(READER, &ids[0]).contains("T body"));
    assert!(by_id(OPERATOR, &ids[2]).contains("hiddenTopic body"));
    assert_eq!([by_id(READER, &ids[1]), by_id(READER, &ids[2])], ["[]"; 2]);
    for query in ["topic=sink", "topic=hiddenTopic&find=k", "topic=absent"] {
        assert_eq!(read(READER, &format!("/api/messages?{query}")).status, 403);
    }
    assert!(!broker.log().contains("-secret"));
}

#[test]
fn with_a_certificate_the_port_speaks_https_and_enforcing_leaves_only_the_probes_plain() {
    let authority = Authority::new();
    let certificate = authority.settings("server", &authority.issue("127.0.0.1"));
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(authority.cert()).unwrap())
        .unwrap();
    #[allow(deprecated, reason = "the product uses ring too")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let config = Arc::new(config.with_no_client_auth());

    for (mode, plain_status) in [("permissive", 200), ("enforcing", 403)] {
        let mut broker = Daemon::broker();
        let settings = format!("{certificate} tls.server.mode={mode}");
        open_port(&mut broker).set(&settings).start();
        wait_for_answer(addr(&broker), "/readyz", 200, "ok");
        for path in &GUARDED[..6] {
            let tls = ClientConnection::new(config.clone(), "127.0.0.1".try_into().unwrap());
            let stream = StreamOwned::new(tls.unwrap(), connect(addr(&broker)).unwrap());
            exchange(stream, &request(path, "")).unwrap().ok();
            assert_eq!(get(&broker, path).status, plain_status, "{mode} {path}");
        }
    }
}
