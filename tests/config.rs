//! Settings files as users save them, read by the real binary with `--check`.

use std::fs;
use std::path::Path;
use std::process::Command;

const RAFT: &str = "brokerName=bill-a
namesrvAddr=127.0.0.1:9876
listenPort=10951
enableDLegerCommitLog=true
dLegerPeers=n0-127.0.0.1:40951;n1-127.0.0.1:40952;n2-127.0.0.1:40953
dLegerSelfId=n0
";

/// What `--check` made of a file. The home and working directory is shown as `/HOME`.
#[derive(Debug)]
struct Checked {
    accepted: bool,
    settings: String,
    findings: String,
}

fn check(role: &str, file: impl AsRef<[u8]>, namesrv_addr: &str) -> Checked {
    let scratch = tempfile::tempdir().unwrap();
    let home = scratch.path().canonicalize().unwrap();
    fs::write(home.join("test.conf"), file).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_keelmq"))
        .args([role, "-c", "test.conf", "--check"])
        .current_dir(&home)
        .env("HOME", &home)
        .env("NAMESRV_ADDR", namesrv_addr)
        .output()
        .unwrap();
    assert_eq!(
        fs::read_dir(&home).unwrap().count(),
        1,
        "--check wrote to the disk"
    );
    let text = |bytes| {
        String::from_utf8(bytes)
            .unwrap()
            .replace(home.to_str().unwrap(), "/HOME")
    };
    let checked = Checked {
        accepted: output.status.success(),
        settings: text(output.stdout),
        findings: text(output.stderr),
    };
    assert!(!checked.findings.contains("panicked"), "{checked:#?}");
    assert_eq!(
        checked.settings.is_empty(),
        !checked.accepted,
        "{checked:#?}"
    );
    checked
}

fn broker(file: impl AsRef<[u8]>) -> Checked {
    check("broker", file, "127.0.0.1:9876")
}

fn raft_broker(extra_lines: &str) -> Checked {
    broker(format!("{RAFT}{extra_lines}"))
}

fn project_file(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

impl Checked {
    #[track_caller]
    fn sets(&self, setting: &str) -> &Self {
        assert!(
            self.settings.lines().any(|line| line == setting),
            "no {setting}: {self:#?}"
        );
        self
    }

    /// `place` is `line: key`, or as much of it as applies.
    #[track_caller]
    fn warns(&self, place: &str, text: &str) -> &Self {
        assert!(
            self.accepted && self.says(place, text),
            "no warning {place}: {text}: {self:#?}"
        );
        self
    }

    #[track_caller]
    fn refuses(&self, place: &str, text: &str) -> &Self {
        assert!(
            !self.accepted && self.says(place, text),
            "no fault {place}: {text}: {self:#?}"
        );
        self
    }

    #[track_caller]
    fn has_findings(&self, count: usize) -> &Self {
        assert_eq!(
            self.findings.matches("test.conf:").count(),
            count,
            "{self:#?}"
        );
        self
    }

    fn says(&self, place: &str, text: &str) -> bool {
        let place = format!("test.conf:{place}");
        self.findings
            .lines()
            .any(|line| line.contains(&place) && line.contains(text))
    }
}

/// Checks that each one-line file is refused by line and key, with the given words.
#[track_caller]
fn assert_each_refused(cases: &[(&str, &str)]) {
    for (line, cause) in cases {
        let key = line.split('=').next().unwrap();
        broker(line)
            .refuses(&format!("1: {key}:"), cause)
            .has_findings(1);
    }
}

#[test]
fn samples_load_cleanly_and_their_output_loads_to_the_same_settings() {
    for name in [
        "namesrv",
        "single",
        "master",
        "slave",
        "broker-n0",
        "broker-n1",
        "broker-n2",
    ] {
        let role = if name == "namesrv" { name } else { "broker" };
        let first = check(role, project_file(&format!("config/{name}.conf")), "");
        first.sets("bindAddress=127.0.0.1").has_findings(0);
        let second = check(role, &first.settings, "");
        assert_eq!(second.has_findings(0).settings, first.settings);
    }
}

#[test]
fn unusual_values_survive_being_printed_and_read_again() {
    let first =
        raft_broker("storePathRootDir=/数据/my \\u00e9 \\#1\nbrokerIP1=[::1]\nregionId=华东");
    first
        .sets("storePathRootDir=/数据/my é \\#1")
        .sets("brokerIP1=::1");
    assert_eq!(
        broker(&first.settings).has_findings(0).settings,
        first.settings
    );
}

#[test]
fn the_manual_lists_every_key() {
    let manual = project_file("docs/configuration.md");
    let settings = raft_broker("").sets("listenPort=10951").settings.clone()
        + &broker("brokerRole=SYNC_MASTER").sets("brokerId=0").settings
        + &check("namesrv", "", "").sets("listenPort=9876").settings;
    for (key, _) in settings.lines().filter_map(|line| line.split_once('=')) {
        assert!(
            manual.contains(&format!("| `{key}` |")),
            "{key} is not documented"
        );
    }
}

#[test]
fn defaults_are_rocketmqs() {
    let checked = broker("");
    checked
        .warns("", "sets nothing")
        .sets("brokerClusterName=DefaultCluster")
        .sets("listenPort=10911")
        .sets("bindAddress=0.0.0.0")
        .sets("storePathCommitLog=/HOME/store/commitlog")
        .sets("mappedFileSizeCommitLog=1073741824")
        .sets("flushDiskType=ASYNC_FLUSH")
        .sets("maxMessageSize=4194304")
        .sets("enableDLegerCommitLog=false");
    assert!(!checked.settings.contains("brokerIP1=0.0.0.0"));
    broker("bindAddress=127.0.0.7").sets("brokerIP1=127.0.0.7");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{RAFT}")
            .encode_utf16()
            .flat_map(to_bytes)
            .collect()
    };
    // The last character of this GBK comment ends in the byte of a backslash.
    let gbk_comment = b"# \xc5\xe4\xd6\xc3\xd5\x5c\n";
    let variants = [
        RAFT.replace('\n', "\r\n").into_bytes(),
        RAFT.replace('\n', "\r").into_bytes(),
        RAFT.trim_end().into(),
        format!("\u{feff}{RAFT}").into(),
        RAFT.replace('\n', "\n\u{feff}").into(),
        RAFT.replace('\n', " \t\n  ").into(),
        RAFT.replace('\n', "\u{a0}\n\u{3000}# 注释 C:\\users\\\n! note\n\u{3000}")
            .into(),
        RAFT.replace('=', " \u{a0}=\u{3000} ").into(),
        RAFT.replace('=', ": ").into(),
        RAFT.replace('=', "\t").into(),
        RAFT.replace('=', "\u{3000}").into(),
        RAFT.replace(':', "\\:").into(),
        RAFT.replace(';', " , ").into(),
        RAFT.replace(';', "；").into(),
        RAFT.replace(';', ";\\ \r\n    ").into(),
        RAFT.replace("true", "TRUE")
            .replace("=n0\n", "=N0\\")
            .into(),
        [gbk_comment, RAFT.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    let clean = broker(RAFT);
    clean
        .sets("brokerName=bill-a")
        .sets("listenPort=10951")
        .sets("dLegerSelfId=n0");
    for variant in variants {
        let shown = String::from_utf8_lossy(&variant);
        assert_eq!(
            broker(&variant).has_findings(0).settings,
            clean.settings,
            "{shown:?}"
        );
    }
}

#[test]
fn a_file_that_is_not_settings_is_refused_by_name() {
    let unmarked_utf16: Vec<u8> = RAFT.encode_utf16().flat_map(u16::to_le_bytes).collect();
    broker(unmarked_utf16).refuses("", "UTF-16");
    broker("#".repeat(256 * 1024 + 1)).refuses("", "256 KiB");
    broker("#".repeat(256 * 1024)).sets("listenPort=10911");
    let other_keys: String = (0..500).map(|n| format!("k{n}=1\n")).collect();
    broker(other_keys).refuses("", "over 100 unknown keys");
    broker(b"regionId=\xbb\xaa\xb6\xab").refuses("1: regionId", "not UTF-8");
}

#[test]
fn every_fault_is_reported_once_by_line_and_key() {
    broker("listenPort=x\r\n\r\n# note\r\nenableControllerMode=true \r\nregionId=\\u12\r\nflushDiskType=SYNC")
        .refuses("1: listenPort", "\"x\"")
        .refuses("4: enableControllerMode", "unsupported")
        .refuses("5: regionId", "backslash")
        .refuses("6: flushDiskType", "SYNC_FLUSH or ASYNC_FLUSH")
        .has_findings(4);
}

#[test]
fn unreadable_and_ambiguous_values_are_refused() {
    assert_each_refused(&[
        ("listenPort=2", "3 to 65535"),
        ("listenPort=65536", "3 to 65535"),
        ("listenPort=", "whole number"),
        ("listenPort=10911 # main", "comment"),
        ("listenPort==10911", "separator"),
        ("mappedFileSizeCommitLog=1G", "whole number"),
        ("mappedFileSizeCommitLog=4095", "4096"),
        ("maxMessageSize=15728641", "15728640"),
        ("maxPendingWriteBytes=1048575", "1048576"),
        ("defaultTopicQueueNums=0", "1 to 1024"),
        ("registerNameServerPeriod=-1", "whole number"),
        ("autoCreateTopicEnable=yes", "true or false"),
        ("brokerName=a#first", "comment"),
        ("brokerName=a // first", "comment"),
        ("brokerName=\"a\"", "quotes"),
        ("brokerName=a listenPort=1", "cannot contain ' '"),
        ("brokerName=${POD}", "not expanded"),
        ("brokerIP1=0.0.0.0", "own address"),
        ("brokerIP1=10.0.0.256", "IP address"),
        ("brokerIP1=host:10911", "host name"),
        ("bindAddress=host", "IP address"),
        ("namesrvAddr=host", "host:port"),
        ("namesrvAddr=::1:9876", "[IPv6]:port"),
        ("namesrvAddr=a:9876;b:0", "b:0"),
    ]);
    broker("listenPort＝10951").refuses("1:", "key=value");
    broker("export listenPort=10951").refuses("1:", "key=value");
    broker("deleteWhen=04\\\naclEnable=true").refuses("1: deleteWhen", "final backslash");
    broker("namesrvAddr=a:1;\\\n#b:1;\\\nc:1").refuses("1: namesrvAddr", "comment");
}

#[test]
fn a_path_is_resolved_as_meant_or_refused() {
    broker("storePathRootDir=~/mq/").sets("storePathCommitLog=/HOME/mq/commitlog");
    broker("storePathRootDir=./my data").sets("storePathRootDir=/HOME/my data");
    broker("storePathCommitLog=/a/ , ~/b;/a").sets("storePathCommitLog=/a,/HOME/b");
    broker("storePathCommitLog=/a\nreadOnlyCommitLogStorePaths=/a/")
        .refuses("2: readOnlyCommitLogStorePaths", "not read-only");
    assert_each_refused(&[
        (r"storePathRootDir=D:\mq\store", "forward slashes"),
        (r"storePathRootDir=D:\\mq\\store", "forward slashes"),
        (r"storePathRootDir=C:\users\mq", "forward slashes"),
        (r"storePathRootDir=.\temp\new", "forward slashes"),
        ("storePathRootDir=D:/mq", "drive letter"),
        ("storePathRootDir=/mq\u{1b}[A", "control character"),
        ("storePathRootDir=/mq\t/b", "control character"),
        ("storePathRootDir=${user.home}/store", "not expanded"),
        ("storePathRootDir=$HOME/store", "not expanded"),
        ("storePathRootDir=%APPDATA%/store", "not expanded"),
        ("storePathRootDir=~mq/store", "full path"),
        ("storePathRootDir=", "expected a path"),
        ("storePathRootDir=/a,/b", "unsupported"),
        ("storePathCommitLog=/a,D:/mq", "drive letter"),
        ("storePathCommitLog=,", "needs a path"),
    ]);
}

#[test]
fn name_servers_come_from_the_file_or_else_the_environment() {
    check("broker", "namesrvAddr=NS-1:1; [::1]:2;ns-1:1;", "other:1")
        .sets("namesrvAddr=ns-1:1;[::1]:2");
    check("broker", "namesrvAddr=", "other:1").sets("namesrvAddr=other:1");
    check("broker", "brokerName=a", "").warns(" namesrvAddr", "not set");
    check("broker", "brokerName=a", "other").refuses(" namesrvAddr", "NAMESRV_ADDR");
}

#[test]
fn the_last_duplicate_wins_unless_it_switches_a_protection_off() {
    raft_broker("dLegerSelfId=n1")
        .sets("dLegerSelfId=n1")
        .warns("7: dLegerSelfId", "line 7 replaces line 6");
    broker("longPollingEnable=true\nlongPollingEnable=false").sets("longPollingEnable=false");
    raft_broker("enableDLegerCommitLog=false").refuses("7: enableDLegerCommitLog", "line 4");
    broker("aclEnable=true\naclEnable=false").refuses("2: aclEnable", "line 1");
    broker("flushDiskType=SYNC_FLUSH\nflushDiskType=ASYNC_FLUSH")
        .refuses("2: flushDiskType", "line 1");
}

#[test]
fn inert_and_unknown_keys_give_warnings() {
    broker("maxHashSlotNum=48\nstorePathIndex=/i\nlistenport=1\nbrokerIP=a\noracleHome=/o\n; note")
        .sets("listenPort=10911")
        .warns("1: maxHashSlotNum", "inert")
        .warns("2: storePathIndex", "inert")
        .warns("3: listenport", "listenPort")
        .warns("4: brokerIP", "brokerIP1")
        .warns("5: oracleHome", "unknown key")
        .warns("6:", "a comment starts with #");
}

#[test]
fn a_misspelt_key_that_bears_on_safety_is_refused() {
    assert_each_refused(&[
        ("enableDLedgerCommitLog=true", "is enableDLegerCommitLog"),
        ("dlegerpeers=n0-a:1", "is dLegerPeers"),
        ("raftHeartbeatMs=1", "is raftHeartbeatMillis"),
        ("alcEnable=true", "is aclEnable"),
        ("ACL_ENABLE=true", "is aclEnable"),
        ("enableACL=true", "is aclEnable"),
        ("rocketmq.aclEnable=true", "is aclEnable"),
        ("TLSEnable=true", "is tls.enable"),
        ("flushDiscType=SYNC_FLUSH", "is flushDiskType"),
        ("storePathRoot=/mq", "is storePathRootDir"),
        ("bindAdress=127.0.0.1", "is bindAddress"),
    ]);
}

#[test]
fn an_unsupported_protection_is_refused_unless_it_is_off() {
    assert_each_refused(&[
        (
            "enableTopicList=False",
            "topics from everyone is unsupported",
        ),
        ("tls.config.file=/tls.properties", "unsupported"),
        (
            "enableControllerMode=true",
            "enableDLegerCommitLog=true, dLegerGroup, dLegerPeers",
        ),
        ("allAckInSyncStateSet=true", "unsupported"),
        ("brokerId=1", "enableDLegerCommitLog"),
        ("inSyncReplicas=2", "enableDLegerCommitLog"),
    ]);
    broker("aclEnable=FALSE\nenableControllerMode=false\nbrokerId=0\nbrokerRole=ASYNC_MASTER\ninSyncReplicas=1")
        .sets("enableDLegerCommitLog=false");
    let secret = broker("tls.server.keyPassword=hunter2");
    assert!(!secret.refuses("1:", "TLS").findings.contains("hunter2"));
}

#[test]
fn tls_that_is_asked_for_needs_its_files() {
    assert_each_refused(&[
        ("tls.server.mode=enforcing", "needs tls.server.certPath and"),
        (
            "tls.server.need.client.auth=require",
            "tls.server.trustCertPath",
        ),
        ("useTLS=true", "needs tls.client.trustCertPath"),
        ("peerTlsMode=permissive", "needs peerTlsCertPath and"),
        (
            "peerTlsKeyPath=-----BEGIN PRIVATE KEY-----",
            "not its contents",
        ),
    ]);
    broker("tls.server.certPath=/c").refuses(" tls.server.mode", "needs tls.server.keyPath");
    broker("peerTlsCertPath=/c").refuses(" peerTlsMode", "needs peerTlsKeyPath and");
    broker("tls.server.mode=permissive")
        .warns("1: tls.server.mode", "inert")
        .sets("tls.server.mode=disabled");
    let files = "tls.server.certPath=/c\ntls.server.keyPath=/k\ntls.server.trustCertPath=/t";
    broker(format!("{files}\ntls.server.need.client.auth=REQUIRE"))
        .warns("4: tls.server.need.client.auth", "need no certificate")
        .sets("tls.server.mode=permissive");
    broker(format!(
        "{files}\ntls.server.mode=enforcing\ntls.server.mode=permissive"
    ))
    .refuses("5: tls.server.mode", "switches off");
}

#[test]
fn a_role_must_fit_the_other_settings_of_a_master_or_slave() {
    let classic = |lines: &str| broker(format!("{lines}\nbrokerName=b"));
    classic("brokerRole=slave\nbrokerId=2\nhaSlaveFallbehindMax=5")
        .sets("brokerRole=SLAVE")
        .sets("haMaxGapNotInSync=5");
    classic("brokerRole=SLAVE").refuses("1: brokerRole", "a SLAVE a higher one");
    for (line, key, cause) in [
        ("brokerId=1", "brokerId", "a master has brokerId 0"),
        ("inSyncReplicas=2", "inSyncReplicas", "SYNC_MASTER"),
        (
            "minInSyncReplicas=3",
            "minInSyncReplicas",
            "more than inSyncReplicas",
        ),
        ("haListenPort=10911", "haListenPort", "a port of its own"),
        (
            "haHousekeepingInterval=5000",
            "haHousekeepingInterval",
            "longer than",
        ),
    ] {
        classic(&format!("brokerRole=ASYNC_MASTER\n{line}")).refuses(&format!("2: {key}"), cause);
    }
}

#[test]
fn raft_overrides_roles_and_flushing() {
    raft_broker("brokerRole=SYNC_MASTER\nbrokerId=2\nflushDiskType=async_flush\nstorePathDLedgerCommitLog=/log")
        .warns("7: brokerRole", "inert")
        .warns("8: brokerId", "inert")
        .warns("9: flushDiskType", "SYNC_FLUSH is used")
        .sets("flushDiskType=SYNC_FLUSH")
        .sets("storePathCommitLog=/log");
    raft_broker("brokerRole=SYNC_MASTER \nenableControllerMode=true ")
        .refuses("8: enableControllerMode", "unsupported")
        .has_findings(1);
}

#[test]
fn a_group_needs_the_switch_a_name_and_its_members() {
    let edited = |from, to| broker(RAFT.replace(from, to));
    broker(RAFT).sets("dLegerGroup=bill-a");
    edited("brokerName=bill-a", "dLegerGroup=g").sets("brokerName=g");
    edited("brokerName=bill-a", "").refuses(" dLegerGroup", "brokerName");
    edited("enableDLegerCommitLog=true", "").refuses("5: dLegerPeers", "enableDLegerCommitLog");
    edited("=true", "=false").warns("5: dLegerPeers", "inert");
    edited("=true", "=ture")
        .refuses("4: enableDLegerCommitLog", "true or false")
        .has_findings(1);
    edited("dLegerSelfId=n0", "dLegerSelfId=n3").refuses("6: dLegerSelfId", "not in dLegerPeers");
    broker("enableDLegerCommitLog=true\nbrokerName=a")
        .refuses(" dLegerPeers", "needs")
        .refuses(" dLegerSelfId", "needs");
}

#[test]
fn peers_are_checked_and_sorted() {
    raft_broker("dLegerPeers=n10-[0::1]:3;n2-mq-2.MQ-net:2;n0-mq_0:1;")
        .sets("dLegerPeers=n0-mq_0:1;n2-mq-2.mq-net:2;n10-[::1]:3");
    for (peers, cause) in [
        ("n0-a:1;m0-b:1", "same number"),
        ("n0-a:1;n1-A:1", "two nodes have the address a:1"),
        ("n0-a:1;1-b:1", "starts with a letter"),
        ("n0-a:1;b:1", "n0-host:port"),
        ("n0-a:1 n1-b:1", "host:port"),
        ("n0-a", "host:port"),
        ("n0-0.0.0.0:1", "own address"),
        ("n0-a:10951", "port of its own"),
        ("n0-a:10949", "port of its own"),
    ] {
        raft_broker(&format!("dLegerPeers={peers}"))
            .refuses("7: dLegerPeers", cause)
            .has_findings(1);
    }
}

#[test]
fn raft_timings_must_ascend() {
    raft_broker("raftHeartbeatMillis=150")
        .refuses("7: raftHeartbeatMillis", "below raftElectionMinMillis");
    raft_broker("raftElectionMaxMillis=150").refuses("7: raftElectionMaxMillis", "must be below");
    raft_broker("raftElectionMinMillis=900\nraftElectionMaxMillis=901")
        .sets("raftElectionMinMillis=900");
}

#[test]
fn the_name_server_follows_the_same_rules() {
    let namesrv = |file| check("namesrv", file, "");
    namesrv("listenPort = 9877 \r\norderMessageEnable=TRUE\r\nclusterTest=false")
        .sets("listenPort=9877")
        .sets("orderMessageEnable=true")
        .sets("kvConfigPath=/HOME/namesrv/kvConfig.json")
        .warns("3: clusterTest", "inert");
    namesrv("listenPort=x\nenableControllerInNamesrv=true\ntls.enable=true")
        .refuses("1: listenPort", "whole number")
        .refuses("2: enableControllerInNamesrv", "dLegerPeers")
        .refuses("3: tls.enable", "TLS");
}
