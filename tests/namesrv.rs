//! The name server as a process. Frames are built here by hand, apart from the product's codec.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const DEADLINE: Duration = Duration::from_secs(60);

fn keelmq() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelmq"));
    command.env_remove("RUST_LOG");
    command
}

struct NameServer {
    process: Child,
    port: u16,
}

impl NameServer {
    /// The log is read up to the first line and then closed, which the server must survive.
    fn start(dir: &Path) -> Self {
        loop {
            let port = TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap()
                .port();
            let settings = format!(
                "listenPort={port}\nbindAddress=127.0.0.1\nkvConfigPath={}/kv/config.json\n\
                 orderMessageEnable=true\nscanNotActiveBrokerInterval=20\n",
                dir.display()
            );
            let file = dir.join("namesrv.conf");
            fs::write(&file, settings).unwrap();
            let mut command = keelmq();
            command
                .args(["namesrv", "-c"])
                .arg(file)
                .stderr(Stdio::piped());
            let mut server = Self {
                process: command.spawn().unwrap(),
                port,
            };
            let mut line = String::new();
            BufReader::new(server.process.stderr.take().unwrap())
                .read_line(&mut line)
                .unwrap();
            // Another test may have taken the port in between.
            if !line.contains("cannot listen") {
                assert!(line.contains("listening"), "{line}");
                return server;
            }
        }
    }

    fn connect(&self) -> Peer {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        Peer(socket)
    }
}

impl Drop for NameServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

struct Peer(TcpStream);

#[derive(Debug)]
struct Response {
    header: Value,
    body: Value,
}

impl Response {
    #[track_caller]
    fn ok(self) -> Self {
        assert_eq!(self.header["code"], 0, "{self:?}");
        self
    }

    #[track_caller]
    fn refused(self, code: i32, cause: &str) {
        assert_eq!(self.header["code"], code, "{self:?}");
        assert!(
            self.header["remark"].as_str().unwrap().contains(cause),
            "{self:?}"
        );
    }
}

impl Peer {
    fn call_with_body(&mut self, code: i32, fields: Value, body: &str) -> Response {
        let header = json!({"code": code, "opaque": 7, "extFields": fields}).to_string();
        let lengths = [4 + header.len() + body.len(), header.len()]
            .map(|length| (length as u32).to_be_bytes());
        let frame = [lengths.as_flattened(), header.as_bytes(), body.as_bytes()].concat();
        self.0.write_all(&frame).unwrap();

        let mut words = [[0; 4]; 2];
        self.0.read_exact(words.as_flattened_mut()).unwrap();
        let [length, header_length] = words.map(|word| u32::from_be_bytes(word) as usize);
        let mut rest = vec![0; length - 4];
        self.0.read_exact(&mut rest).unwrap();
        let (header, body) = rest.split_at(header_length);
        Response {
            header: serde_json::from_slice(header).unwrap(),
            body: if body.is_empty() {
                Value::Null
            } else {
                serde_json::from_slice(body).unwrap()
            },
        }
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
        let start = Instant::now();
        loop {
            let route = self.route();
            if route.body["brokerDatas"][0]["brokerAddrs"] == expected {
                return;
            }
            assert!(start.elapsed() < DEADLINE, "{route:?}");
            std::thread::sleep(Duration::from_millis(5));
        }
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
    assert_eq!(client.route().ok().body, expected);

    drop(old);
    client.wait_for_addrs(json!({"0": "b:1"}));
    let info = client.call(106, json!({})).ok().body;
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
    let members = client.call(901, identity("")).ok().body;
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
        peer.call(206, json!({})).body,
        json!({"topicList": ["T", "U"]})
    );
    assert_eq!(
        peer.call(304, json!({})).body,
        json!({"topicList": ["broker-a", "east"], "brokerAddr": "a:1"})
    );

    for (code, count, perm) in [(205, "wipeTopicCount", 4), (327, "addTopicCount", 6)] {
        assert_eq!(
            peer.call(code, identity("")).ok().header["extFields"][count],
            "2"
        );
        assert_eq!(peer.route().body["queueDatas"][0]["perm"], perm);
    }
    peer.call(216, json!({"topic": "T"})).ok();
    assert_eq!(
        peer.call(224, json!({"cluster": "east"})).body,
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
    assert_eq!(peer.call(219, entry("")).ok().body, table);
    assert_eq!(peer.register("a:1", 0, 0, json!({})).ok().body, table);
    assert_eq!(peer.route().body["orderTopicConf"], "broker-a:2");
}

#[test]
fn bad_requests_are_refused_by_cause_and_register_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let server = NameServer::start(dir.path());
    let mut peer = server.connect();
    peer.call(318, json!({})).refused(3, "318");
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
        peer.call(106, json!({})).ok().body["brokerAddrTable"],
        json!({})
    );
}

#[test]
fn a_signal_stops_the_server_cleanly() {
    let dir = tempfile::tempdir().unwrap();
    for signal in [Signal::INT, Signal::TERM] {
        let mut server = NameServer::start(dir.path());
        kill_process(Pid::from_child(&server.process), signal).unwrap();
        assert!(server.process.wait().unwrap().success());
    }
}

#[test]
fn commands_name_a_busy_port_and_an_empty_name_server() {
    let dir = tempfile::tempdir().unwrap();
    let server = NameServer::start(dir.path());
    let (port, addr) = (
        server.port.to_string(),
        format!("127.0.0.1:{}", server.port),
    );
    let cases: [(&[&str], &str); 5] = [
        (&["namesrv", "-c", "namesrv.conf"], "cannot listen on"),
        (
            &["cluster", "--namesrv-port", &port],
            "choose another --namesrv-port",
        ),
        (&["status", "--timeout", "0"], "no broker is registered"),
        (
            &["produce", "-t", "T", "hi", "--timeout", "0"],
            "autoCreateTopicEnable",
        ),
        (
            &["consume", "-t", "T"],
            "no live broker has a readable topic",
        ),
    ];
    for (args, cause) in cases {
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
            (Some(1), 0),
            "{args:?}: {stderr}"
        );
        assert!(stderr.contains(cause), "{args:?}: {stderr}");
    }
}
