//! The name server as a process.

pub mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Output, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::ports::Ports;
use crate::common::process::{Process, keelmq};
use crate::common::wait_until;
use crate::common::wire::{self, Request, Response};

struct NameServer {
    process: Process,
    ports: Ports,
}

impl NameServer {
    /// The log is read up to the first line and then closed, which the server must survive.
    fn start(dir: &Path) -> Self {
        let ports = Ports::claim();
        let settings = format!(
            "listenPort={}\nbindAddress=127.0.0.1\nkvConfigPath={}/kv/config.json\n\
             orderMessageEnable=true\nscanNotActiveBrokerInterval=20\n",
            ports.main(),
            dir.display()
        );
        let file = dir.join("namesrv.conf");
        fs::write(&file, settings).unwrap();
        let mut process = Process::spawn(
            keelmq()
                .args(["namesrv", "-c"])
                .arg(file)
                .stderr(Stdio::piped()),
        );
        let mut line = String::new();
        BufReader::new(process.child.stderr.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert!(line.contains("listening"), "{line}");
        Self { process, ports }
    }

    fn connect(&self) -> Peer {
        Peer(wire::Peer::connect((Ipv4Addr::LOCALHOST, self.ports.main()).into()).unwrap())
    }
}

struct Peer(wire::Peer);

impl Peer {
    fn call_with_body(&mut self, code: i32, fields: Value, body: &str) -> Response {
        self.0.call(&Request::new(code, fields).body(body))
    }

    fn call(&mut self, code: i32, fields: Value) -> Response {
        self.call_with_body(code, fields, "")
    }

    /// Registers with the topic `T`, as a member of `broker-a` unless `fields` says otherwise.
    fn register(&mut self, addr: &str, id: u64, term: u64, fields: Value) -> Response {
        let mut all = identity(addr);
        all["brokerId"] = json!(id.to_string());
        all.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        let body = json!({"topicConfigSerializeWrapper": {
            "dataVersion": {"stateVersion": term, "counter": 1, "timestamp": 5},
            "topicConfigTable": {"T": {"topicName": "T", "readQueueNums": 4, "writeQueueNums": 2, "perm": 6}},
        }});
        self.call_with_body(103, all, &body.to_string())
    }

    fn route(&mut self) -> Response {
        self.call(105, json!({"topic": "T"}))
    }

    fn wait_for_addrs(&mut self, expected: Value) {
        wait_until(&format!("a route to {expected}"), || {
            self.route().json()["brokerDatas"][0]["brokerAddrs"] == expected
        });
    }
}

fn identity(addr: &str) -> Value {
    json!({"clusterName": "east", "brokerName": "broker-a", "brokerAddr": addr})
}

#[test]
fn routes_follow_a_failover_and_fence_the_old_leader() {
    let dir = tempfile::tempdir().unwrap();
    let server = NameServer::start(dir.path());
    let [mut client, mut old, mut new] = [(); 3].map(|()| server.connect());
    let raft = || json!({"allTopics": "true", "forwardsWrites": "true"});
    client.route().refused(17, "\"T\"");

    old.register("a:1", 0, 1, raft()).ok();
    assert_eq!(
        new.register("b:1", 2, 1, raft()).ok().header["extFields"]["masterAddr"],
        "a:1"
    );
    let expected = json!({
        "queueDatas": [{"brokerName": "broker-a", "readQueueNums": 4, "writeQueueNums": 2, "perm": 6, "topicSysFlag": 0}],
        "brokerDatas": [{"cluster": "east", "brokerName": "broker-a", "brokerAddrs": {"0": "a:1", "2": "b:1"}}],
        "filterServerTable": {},
    });
    assert_eq!(client.route().ok().json(), expected);

    drop(old);
    client.wait_for_addrs(json!({"0": "b:1"}));
    let info = client.call(106, json!({})).ok().json();
    assert_eq!(
        info["brokerAddrTable"]["broker-a"]["brokerAddrs"],
        json!({"2": "b:1"})
    );
    assert_eq!(info["clusterAddrTable"], json!({"east": ["broker-a"]}));

    new.register("b:1", 0, 2, raft()).ok();
    server
        .connect()
        .register("a:1", 0, 1, raft())
        .refused(16, "term 2");
    let members = client.call(901, identity("")).ok().json();
    assert_eq!(
        members["brokerMemberGroup"]["brokerAddrs"],
        json!({"0": "b:1"})
    );

    new.call(104, identity("b:1")).ok();
    client.route().refused(17, "\"T\"");
}

#[test]
fn a_silent_broker_expires_though_its_connection_stays_open() {
    let dir = tempfile::tempdir().unwrap();
    let server = NameServer::start(dir.path());
    let mut peer = server.connect();
    peer.register("a:1", 0, 0, json!({})).ok();
    peer.register("b:1", 1, 0, json!({"heartbeatTimeoutMillis": "50"}))
        .ok();
    peer.wait_for_addrs(json!({"0": "a:1"}));

    peer.call(904, identity("a:1")).ok();
    peer.call(904, identity("b:1")).refused(22, "b:1");
    let version = r#"{"counter":1,"timestamp":5}"#;
    for (addr, changed) in [("a:1", "false"), ("b:1", "true")] {
        let response = peer.call_with_body(322, identity(addr), version).ok();
        assert_eq!(response.header["extFields"]["changed"], changed);
    }
}

#[test]
fn operators_list_add_protect_and_delete_topics() {
    let dir = tempfile::tempdir().unwrap();
    let server = NameServer::start(dir.path());
    let mut peer = server.connect();
    peer.register("a:1", 0, 0, json!({})).ok();
    let route = r#"{"brokerDatas":[{"brokerAddrs":{0:"a:1"}}],"queueDatas":[{"brokerName":"broker-a","perm":6}]}"#;
    peer.call_with_body(217, json!({"topic": "U"}), route).ok();
    peer.call_with_body(217, json!({"topic": "V"}), &route.replace("-a", "-z"))
        .refused(29, "broker-z");
    assert_eq!(
        peer.call(206, json!({})).json(),
        json!({"topicList": ["T", "U"]})
    );
    assert_eq!(
        peer.call(304, json!({})).json(),
        json!({"topicList": ["broker-a", "east"], "brokerAddr": "a:1"})
    );

    for (code, count, perm) in [(205, "wipeTopicCount", 4), (327, "addTopicCount", 6)] {
        assert_eq!(
            peer.call(code, identity("")).ok().header["extFields"][count],
            "2"
        );
        assert_eq!(peer.route().json()["queueDatas"][0]["perm"], perm);
    }
    peer.call(216, json!({"topic": "T"})).ok();
    assert_eq!(
        peer.call(224, json!({"cluster": "east"})).json(),
        json!({"topicList": ["U"]})
    );
}

#[test]
fn confirmed_settings_survive_a_kill_and_reach_routes() {
    let dir = tempfile::tempdir().unwrap();
    let entry = |key| json!({"namespace": "ORDER_TOPIC_CONFIG", "key": key, "value": "broker-a:2"});
    let server = NameServer::start(dir.path());
    let mut peer = server.connect();
    peer.call(100, entry("T")).ok();
    peer.call(100, entry("U")).ok();
    peer.call(102, entry("U")).ok();
    drop(server);

    let server = NameServer::start(dir.path());
    let mut peer = server.connect();
    let table = json!({"table": {"T": "broker-a:2"}});
    assert_eq!(
        peer.call(101, entry("T")).ok().header["extFields"]["value"],
        "broker-a:2"
    );
    peer.call(101, entry("U")).refused(22, "\"U\"");
    assert_eq!(peer.call(219, entry("")).ok().json(), table);
    assert_eq!(peer.register("a:1", 0, 0, json!({})).ok().json(), table);
    assert_eq!(peer.route().json()["orderTopicConf"], "broker-a:2");
}

#[test]
fn bad_requests_are_refused_by_cause_and_register_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let server = NameServer::start(dir.path());
    let mut peer = server.connect();
    peer.call(9999, json!({})).refused(3, "9999");
    peer.call(318, json!({})).refused(16, "signed by an admin");
    peer.call(105, json!({})).refused(29, "topic is missing");
    for (fields, cause) in [
        (json!({"brokerId": "-1"}), "brokerId"),
        (json!({"brokerName": ""}), "brokerName"),
        (json!({"bodyCrc32": "1"}), "checksum"),
        (json!({"compressed": "true"}), "compressed"),
    ] {
        peer.register("a:1", 0, 0, fields).refused(29, cause);
    }
    assert_eq!(
        peer.call(106, json!({})).ok().json()["brokerAddrTable"],
        json!({})
    );
}

#[test]
fn a_signal_stops_the_server_cleanly() {
    let dir = tempfile::tempdir().unwrap();
    for signal in [Signal::INT, Signal::TERM] {
        let server = NameServer::start(dir.path());
        server.process.signal(signal);
        assert!(server.process.wait().success());
    }
}

#[test]
fn commands_name_a_busy_port_and_an_empty_name_server() {
    let dir = tempfile::tempdir().unwrap();
    let server = NameServer::start(dir.path());
    let (port, addr) = (
        server.ports.main().to_string(),
        format!("127.0.0.1:{}", server.ports.main()),
    );
    let cases: [(&[&str], i32, &str); 5] = [
        (&["namesrv", "-c", "namesrv.conf"], 1, "cannot listen on"),
        (
            &["cluster", "--namesrv-port", &port],
            1,
            "choose another --namesrv-port",
        ),
        (&["status", "--timeout", "0"], 4, "no broker is registered"),
        (
            &["produce", "-t", "T", "hi", "--timeout", "0"],
            4,
            "autoCreateTopicEnable",
        ),
        (
            &["consume", "-t", "T"],
            3,
            "no live broker has a readable topic",
        ),
    ];
    for (args, code, cause) in cases {
        let mut command = keelmq();
        command
            .args(args)
            .current_dir(&dir)
            .env("NAMESRV_ADDR", &addr);
        let Output {
            status,
            stdout,
            stderr,
        } = command.output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!(
            (status.code(), stdout.len()),
            (Some(code), 0),
            "{args:?}: {stderr}"
        );
        assert!(stderr.contains(cause), "{args:?}: {stderr}");
    }
}
