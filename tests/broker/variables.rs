//! Settings from the environment, and the settings that deployments need, as `--check` sees them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Output};

use crate::common::ports::Ports;
use crate::common::process::keelmq;
use crate::common::scratch_dir;

const RAFT: &str = "brokerName=b\nenableDLegerCommitLog=true\ndLegerSelfId=mq-0\n\
    dLegerPeers=mq-0-mq-0.a-b:1;mq-1-10.0.0.1:1;k8s-mq-2-[fd00::2]:1\n";

fn command(role: &str, variables: &[(&str, &str)]) -> Command {
    let mut command = keelmq();
    command.args([role, "--check"]).env("HOME", "/home/mq");
    command.envs(variables.iter().copied());
    command
}

fn check(file: &str, variables: &[(&str, &str)]) -> Output {
    let dir = scratch_dir();
    fs::write(dir.path().join("file"), file).unwrap();
    let mut command = command("broker", variables);
    command.args(["-c", "file"]).current_dir(&dir);
    command.output().unwrap()
}

/// Returns the settings, of which `wanted` must be some. There may be no warning.
#[track_caller]
fn sets(checked: Output, wanted: &[&str]) -> String {
    assert!(checked.status.success(), "{checked:?}");
    assert!(checked.stderr.is_empty(), "{checked:?}");
    let settings = String::from_utf8(checked.stdout).unwrap();
    for wanted in wanted {
        assert!(
            settings.lines().any(|it| it == *wanted),
            "{wanted}: {settings}"
        );
    }
    settings
}

#[track_caller]
fn says(checked: Output, accepted: bool, finding: &str) {
    assert_eq!(checked.status.success(), accepted, "{checked:?}");
    let findings = String::from_utf8(checked.stderr).unwrap();
    assert!(findings.contains(finding), "{findings}");
    assert_eq!(findings.lines().count(), 1, "{findings}");
}

#[test]
fn every_key_can_be_a_variable() {
    let classic = "brokerName=b\nbrokerRole=SYNC_MASTER\nnamesrvAddr=a:1";
    let embedding = format!("{RAFT}embeddedNamesrvPort=9876\nmaxMessageSize=77");
    for file in [classic, &embedding] {
        let settings = sets(check(file, &[]), &[]);
        let mut command = command("broker", &[]);
        for (key, value) in settings.lines().filter_map(|line| line.split_once('=')) {
            let name = key.to_uppercase().replace('.', "_");
            command.env(format!("KEELMQ_{name}"), value);
        }
        assert_eq!(sets(command.output().unwrap(), &[]), settings);
    }
    let mut namesrv = command("namesrv", &[("KEELMQ_LISTEN_PORT", "1")]);
    sets(namesrv.output().unwrap(), &["listenPort=1"]);
}

#[test]
fn a_variable_takes_the_place_of_a_line_unless_it_switches_a_protection_off() {
    let variables = [
        ("KEELMQ_NAMESRV_ADDR", "a:1"),
        ("NAMESRV_ADDR", "b:1"),
        ("KEELMQ_DLEGER_SELF_ID", " MQ-1\r\n"),
        ("KEELMQ_storePathRootDir", "/mq#1"),
    ];
    let wanted = [
        "namesrvAddr=a:1",
        "dLegerSelfId=mq-1",
        r"storePathRootDir=/mq\#1",
    ];
    sets(check(RAFT, &variables), &wanted);
    says(
        check(
            "flushDiskType=SYNC_FLUSH",
            &[("KEELMQ_FLUSH_DISK_TYPE", "ASYNC_FLUSH")],
        ),
        false,
        "KEELMQ_FLUSH_DISK_TYPE switches off what line 1 switches on",
    );
}

#[test]
fn variables_are_judged_as_lines_are() {
    let file = "namesrvAddr=a:1";
    for (name, value, accepted, finding) in [
        ("LISTEN_PORT", "x", false, "expected a whole number"),
        ("LISTEN_PORT", "", false, "expected a whole number"),
        (
            "LISTEN_PROT",
            "1",
            true,
            "unknown key; the nearest real one is listenPort",
        ),
        (
            "ENABLE_DLEDGER_COMMIT_LOG",
            "true",
            false,
            "unknown key; the nearest real one is enableDLeger",
        ),
        ("MAX_HASH_SLOT_NUM", "1", true, "inert"),
        (
            "ENABLE_CONTROLLER_MODE",
            "true",
            false,
            "controller mode is unsupported",
        ),
        ("BROKER_NAME", "$(POD)", false, "variables are not expanded"),
        ("BROKER_NAME", "\"b\"", false, "quotes would become part"),
        (
            "STORE_PATH_ROOT_DIR",
            "/mq # data",
            false,
            "a comment cannot follow",
        ),
        ("STORE_PATH_ROOT_DIR", r"\users", false, "a backslash"),
    ] {
        let name = format!("KEELMQ_{name}");
        let finding = format!("environment: {name}: {finding}");
        says(check(file, &[(&name, value)]), accepted, &finding);
    }
    let twins = [("KEELMQ_LISTEN_PORT", "5"), ("KEELMQ_listenPort", "6")];
    says(check(file, &twins), false, "unset one of them");
    let mut garbled = command("broker", &[]);
    garbled.env("KEELMQ_REGION_ID", OsStr::from_bytes(b"\xbb\xaa"));
    says(garbled.output().unwrap(), false, "not UTF-8");
}

#[test]
fn variables_of_kubernetes_and_of_the_command_line_are_no_settings() {
    let foreign = [
        ("KEELMQ_SERVICE_HOST", "127.0.0.9"),
        ("KEELMQ_RAFT_SERVICE_PORT_TLS", "1"),
        ("KEELMQ_PORT", "tcp://127.0.0.9:9876"),
        ("KEELMQ_HTTP_PORT", "tcp://127.0.0.9:80"),
        ("KEELMQ_RAFT_PORT_40911_TCP_ADDR", "127.0.0.9"),
        ("KEELMQ_TLS_CA", "/ca.pem"),
        ("KEELMQ_SECRET_KEY", "hunter2"),
    ];
    sets(check("namesrvAddr=a:1", &foreign), &["httpPort=0"]);
    // A forgotten -c must not start a lone, open broker.
    says(
        command("broker", &foreign).output().unwrap(),
        false,
        "-c FILE",
    );
}

#[test]
fn a_local_cluster_refuses_a_variable_that_its_nodes_cannot_share() {
    let (dir, ports) = (scratch_dir(), Ports::claim());
    let mut cluster = keelmq();
    cluster.args(["cluster", &format!("--namesrv-port={}", ports.main())]);
    cluster.env("KEELMQ_LISTEN_PORT", ports.main().to_string());
    let ran = cluster.current_dir(&dir).output().unwrap();
    says(ran, false, "unset KEELMQ_LISTEN_PORT");
}

#[test]
fn peer_names_may_have_hyphens() {
    let with = |line: &str| {
        check(
            &format!("{RAFT}namesrvAddr=a:1"),
            &[line.split_once('=').unwrap()],
        )
    };
    sets(
        with("KEELMQ_PREFERRED_LEADER_ID=k8s-mq-2"),
        &["preferredLeaderId=k8s-mq-2", "raftListenPort=1"],
    );
    for (line, finding) in [
        ("KEELMQ_DLEGER_SELF_ID=dc1-mq-0", "no hyphen after a digit"),
        ("KEELMQ_DLEGER_SELF_ID=mq-a", "ends in a number"),
        ("KEELMQ_DLEGER_PEERS=mq-0-a:1;db-0-b:1", "the same number"),
        (
            "KEELMQ_RAFT_LISTEN_PORT=10909",
            "LISTEN_PORT: mq-0 needs a port of its own",
        ),
    ] {
        says(with(line), false, finding);
    }
}

#[test]
fn a_node_with_an_ipv6_address_listens_for_ipv6() {
    let registers = ("NAMESRV_ADDR", "a:1");
    sets(
        check("brokerIP1=fd00::1", &[registers]),
        &["bindAddress=::"],
    );
    sets(check(RAFT, &[registers]), &["bindAddress=0.0.0.0"]);
    let third = [registers, ("KEELMQ_DLEGER_SELF_ID", "k8s-mq-2")];
    sets(
        check(RAFT, &third),
        &["bindAddress=::", "httpBindAddress=::"],
    );
}

#[test]
fn embedded_name_servers_are_found_unless_they_are_listed() {
    let on = [("KEELMQ_EMBEDDED_NAMESRV_PORT", "9")];
    sets(
        check("", &on),
        &[
            "namesrvAddr=127.0.0.1:9",
            "kvConfigPath=/home/mq/store/kvConfig.json",
        ],
    );
    sets(
        check(RAFT, &on),
        &["namesrvAddr=10.0.0.1:9;[fd00::2]:9;mq-0.a-b:9"],
    );
    sets(check("namesrvAddr=a:1", &on), &["namesrvAddr=a:1"]);
    let one_host = RAFT.replace("10.0.0.1:1", "mq-0.a-b:2");
    says(check(&one_host, &on), false, "share a host");
    says(
        check("brokerName=b\nbrokerRole=SYNC_MASTER", &on),
        false,
        "must list",
    );
    says(
        check("listenPort=11", &on),
        false,
        "needs a port of its own",
    );
}
