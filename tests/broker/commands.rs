//! What a newcomer does first: `keelmq cluster`, `produce`, `consume` and `status`.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};

use flate2::write::ZlibEncoder;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;
use tempfile::TempDir;

use crate::common::daemon::{ANY_DISK, Daemon};
use crate::common::ports::Ports;
use crate::common::wire::{Peer, Request};
use crate::common::{scratch_dir, wait_for, wait_until};
use crate::support::command::{Running, column, run};
use crate::support::requests::*;
use crate::support::{name_server, single};

const NODES: [&str; 3] = ["n0", "n1", "n2"];

/// The place of a `keelmq cluster`.
struct Site {
    dir: TempDir,
    ports: Ports,
}

impl Site {
    /// Runs the cluster once, and then edits the settings that it wrote.
    fn prepare() -> Self {
        let site = Self {
            dir: scratch_dir(),
            ports: Ports::claim_run(25),
        };
        stop(site.start());
        for node in NODES {
            let path = site.dir.path().join(format!("broker-{node}.conf"));
            let mut file = File::options().append(true).open(path).unwrap();
            writeln!(file, "{}", ANY_DISK.replace(' ', "\n")).unwrap();
        }
        site
    }

    fn launch(&self) -> Running {
        Running::start([
            "cluster",
            &format!("--dir={}", self.dir.path().display()),
            &format!("--namesrv-port={}", self.ports.peer()),
            &format!("--base-port={}", self.ports.main()),
        ])
    }

    fn start(&self) -> Running {
        let cluster = self.launch();
        wait_until("a leader to be named", || {
            cluster.output().contains("leader is n")
        });
        self.leader_of(&NODES);
        cluster
    }

    fn run(&self, words: &str) -> String {
        run(&format!("{words} -n 127.0.0.1:{}", self.ports.peer()))
    }

    /// Waits for `status` to show just these nodes, and one leader.
    fn leader_of(&self, nodes: &[&'static str]) -> &'static str {
        wait_for("the status to show the group", || {
            let table = self.run("status");
            let leader = column(&table, "ROLE")
                .iter()
                .position(|&it| it == "leader")?;
            (column(&table, "NODE") == nodes).then(|| nodes[leader])
        })
    }

    /// Without the repeats that an election makes.
    fn consume(&self) -> Vec<String> {
        let mut lines: Vec<_> = self
            .run("consume -t demo")
            .lines()
            .map(String::from)
            .collect();
        lines.dedup();
        lines
    }

    fn connect_to_each_broker(&self) -> [Peer; 3] {
        [0, 10, 20].map(|step| {
            let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, self.ports.main() + step));
            let mut peer = Peer::connect(addr).unwrap();
            peer.call(&Request::new(28, json!({}))).ok();
            peer
        })
    }
}

fn pid_of(cluster: &Running, node: &str) -> Pid {
    let output = cluster.output();
    let (_, rest) = output.split_once(&format!("broker {node} ")).unwrap();
    let pid = rest.split_whitespace().skip_while(|&it| it != "pid").nth(1);
    Pid::from_raw(pid.unwrap().parse().unwrap()).unwrap()
}

/// A broker that waited out its grace would be killed, and reported.
fn stop(cluster: Running) {
    let pids = NODES.map(|node| pid_of(&cluster, node));
    cluster.process.press_ctrl_c();
    let output = cluster.succeeds();
    assert!(
        output.ends_with("stopped\n") && !output.contains("did not stop"),
        "{output}"
    );
    assert!(pids.into_iter().all(|pid| test_kill_process(pid).is_err()));
}

#[test]
fn a_local_cluster_survives_its_leader_and_keeps_its_data() {
    let site = Site::prepare();
    let cluster = site.start();
    site.launch().fails("another cluster is running");
    let receipts = site.run("produce -t demo hello world");
    assert_eq!(receipts.matches("SEND_OK broker=broker-a ").count(), 2);
    assert_eq!(site.consume(), ["hello", "world"]);

    let old = site.leader_of(&NODES);
    kill_process(pid_of(&cluster, old), Signal::KILL).unwrap();
    site.run("produce -t demo again");
    assert_eq!(site.consume(), ["hello", "world", "again"]);
    let survivors: Vec<_> = NODES.into_iter().filter(|&node| node != old).collect();
    site.leader_of(&survivors);
    wait_until("the death and the new leader to be reported", || {
        let output = cluster.output();
        let last = output.rsplit("leader is ").next().unwrap();
        output.contains(&format!("broker {old} exited")) && !last.starts_with(old)
    });
    stop(cluster);

    let cluster = site.start();
    assert_eq!(site.consume(), ["hello", "world", "again"]);
    let _clients = site.connect_to_each_broker();
    stop(cluster);
    for node in NODES {
        let log = fs::read_to_string(site.dir.path().join(format!("broker-{node}.log"))).unwrap();
        assert!(
            log.ends_with("stopped\n") && !log.contains("panicked"),
            "{log}"
        );
    }
}

/// A single node, where no election can repeat a send, and the option that leads to it.
fn registered_single() -> ([Daemon; 2], Peer, String) {
    let server = name_server();
    let (broker, peer) = single(&format!("namesrvAddr={}", server.addr()));
    wait_until("the route of T", || {
        server.connect().call(&route("T")).code() == 0
    });
    let option = format!("-n {}", server.addr());
    ([broker, server], peer, option)
}

#[test]
fn consume_resumes_where_its_group_left_off() {
    let (_servers, _, at) = registered_single();
    run(&format!("produce {at} -t T one two three"));
    let consume = |options| run(&format!("consume {at} -t T {options}"));
    assert_eq!(consume("--group G --count 1"), "one\n");
    assert_eq!(consume("--group G"), "two\nthree\n");
    assert_eq!(consume("--group G"), "");
    run(&format!("produce {at} -t T --tag late --key k four"));
    assert_eq!(consume("--group G"), "four\n");
    assert_eq!(consume("--group H"), "one\ntwo\nthree\nfour\n");
    assert_eq!(
        consume("--tag late --verbose"),
        "broker=broker-a queue=0 offset=2 tag=\"late\" keys=\"k\" four\n"
    );
}

#[test]
fn consume_follows_a_topic_from_before_it_exists() {
    let (_servers, _, at) = registered_single();
    Running::client(&format!("consume {at} -t new")).exits(3, "no live broker has");
    let follower = Running::client(&format!("consume {at} -t new --follow --count 2"));
    wait_until("it to wait", || follower.errors().contains("waiting"));
    run(&format!("produce {at} -t new first"));
    wait_until("the first message", || follower.output() == "first\n");
    run(&format!("produce {at} -t new second"));
    assert_eq!(follower.succeeds(), "first\nsecond\n");
}

#[test]
fn consume_inflates_zlib_and_names_what_it_cannot() {
    let (_servers, mut peer, at) = registered_single();
    let text = "keel ".repeat(2000);
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    let compressed = send("T", 0, encoder.finish().unwrap());
    // Older clients do not name the algorithm.
    for sys_flag in [0x1, 0x301] {
        peer.call(&compressed.clone().with("f", sys_flag)).ok();
    }
    let consume = format!("consume {at} -t T");
    assert_eq!(run(&consume), format!("{text}\n{text}\n"));
    peer.call(&compressed.with("f", 0x201)).ok();
    Running::client(&consume).fails("offset=2: the body does not inflate as zstd");
}
