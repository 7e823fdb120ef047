use super::group::MAX_MEMBERS;
use super::*;
use crate::protocol::body::TopicConfig;

/// A Raft member of `broker-a`, on a new connection.
fn node<'a>(addr: &'a str, id: u64, term: u64, topics: &[&str]) -> Registration<'a> {
    let topics = topics
        .iter()
        .map(|topic| (topic.to_string(), TopicConfig::default()));
    Registration {
        cluster: "east",
        broker_name: "broker-a",
        addr,
        id,
        ha_addr: "",
        connection: ConnectionId::next(),
        lease: Duration::from_secs(120),
        topics: TopicConfigTable {
            topic_config_table: topics.collect(),
            data_version: DataVersion {
                state_version: term,
                ..DataVersion::default()
            },
        },
        all_topics: true,
        forwards_writes: true,
        standby_routes: 0,
        group_address: None,
        grpc_url: None,
    }
}

fn join(table: &mut RouteTable, broker: Registration<'_>) -> ConnectionId {
    table.register(&broker, Instant::now()).unwrap();
    broker.connection
}

fn refusal(table: &mut RouteTable, broker: Registration<'_>) -> String {
    let before = format!("{table:?}");
    let refusal = table.register(&broker, Instant::now()).unwrap_err();
    assert_eq!(format!("{table:?}"), before);
    refusal.remark
}

fn describe(data: &BrokerData) -> String {
    let addrs = data
        .broker_addrs
        .iter()
        .map(|(id, addr)| format!("{id}={addr}"));
    addrs.collect::<Vec<_>>().join(" ")
}

fn routed(table: &RouteTable) -> String {
    describe(&table.route("T", false).unwrap().broker_datas[0])
}

fn listed(table: &RouteTable) -> String {
    describe(&table.cluster_info().broker_addr_table["broker-a"])
}

fn topics(table: &RouteTable, cluster: Option<&str>) -> Vec<String> {
    table.topics(cluster).into_iter().collect()
}

#[test]
fn a_new_leader_displaces_the_old_one_and_gives_up_its_own_id() {
    let mut table = RouteTable::default();
    let old = join(&mut table, node("a", 0, 1, &["T"]));
    let leader = table.register(&node("b", 2, 1, &["T"]), Instant::now());
    assert_eq!(leader.unwrap().unwrap().addr, "a");
    join(&mut table, node("b", 0, 2, &["T"]));
    table.disconnected(old);
    assert_eq!(routed(&table), "0=b");
}

#[test]
fn an_old_term_stays_fenced_while_any_member_lives() {
    let mut table = RouteTable::default();
    let leader = join(&mut table, node("b", 0, 5, &["T"]));
    let follower = join(&mut table, node("c", 3, 5, &["T"]));
    assert!(refusal(&mut table, node("a", 0, 4, &["old"])).contains("term 5"));
    table.disconnected(leader);
    assert!(refusal(&mut table, node("a", 0, 4, &["old"])).contains("term 5"));

    table.disconnected(follower);
    assert_eq!(table.cluster_info(), ClusterInfo::default());
    join(&mut table, node("a", 0, 1, &["T"]));
    assert_eq!(routed(&table), "0=a");
}

#[test]
fn a_followers_topics_count_only_where_there_are_none() {
    let mut table = RouteTable::default();
    join(&mut table, node("b", 2, 3, &["seed"]));
    assert_eq!(topics(&table, None), ["seed"]);
    let leader = join(&mut table, node("a", 0, 3, &["T"]));
    table.disconnected(leader);
    join(&mut table, node("b", 2, 3, &["seed"]));
    assert_eq!(topics(&table, None), ["T"]);

    table.delete_topic("T", None);
    join(&mut table, node("c", 3, 2, &["stale"]));
    assert!(topics(&table, None).is_empty());
}

#[test]
fn only_a_complete_table_removes_topics() {
    let mut table = RouteTable::default();
    join(&mut table, node("a", 0, 1, &["T", "U"]));
    join(
        &mut table,
        Registration {
            all_topics: false,
            ..node("a", 0, 1, &["V"])
        },
    );
    assert_eq!(topics(&table, None), ["T", "U", "V"]);
    join(&mut table, node("a", 0, 1, &["U"]));
    assert_eq!(topics(&table, None), ["U"]);
    assert_eq!(table.route("T", false), None);
}

#[test]
fn a_forwarding_member_stands_in_for_the_leader_in_routes_only() {
    let mut table = RouteTable::default();
    join(
        &mut table,
        Registration {
            forwards_writes: false,
            standby_routes: 0,
            group_address: None,
            ..node("slave", 1, 1, &["T"])
        },
    );
    assert_eq!(routed(&table), "1=slave");
    join(&mut table, node("c", 3, 1, &["T"]));
    join(&mut table, node("b", 2, 1, &["T"]));
    assert_eq!(routed(&table), "0=b 1=slave 3=c");
    assert_eq!(listed(&table), "1=slave 2=b 3=c");
}

#[test]
fn a_stale_connection_cannot_undo_a_newer_registration() {
    let mut table = RouteTable::default();
    let early = node("a", 1, 1, &["T"]);
    let stale = join(&mut table, early.clone());
    join(&mut table, node("a", 0, 2, &["T"]));
    assert!(refusal(&mut table, early).contains("newer connection"));
    table.disconnected(stale);
    assert_eq!(listed(&table), "0=a");
}

#[test]
fn silence_past_the_lease_removes_a_broker() {
    let mut table = RouteTable::default();
    let start = Instant::now();
    table.register(&node("a", 0, 1, &["T"]), start).unwrap();
    table.register(&node("b", 2, 1, &["T"]), start).unwrap();
    table
        .renew("broker-a", "b", start + Duration::from_secs(60))
        .unwrap();
    table.expire(start + Duration::from_secs(120));
    assert_eq!(listed(&table), "0=a 2=b");
    table.expire(start + Duration::from_secs(121));
    assert_eq!(listed(&table), "2=b");
}

#[test]
fn a_wiped_permission_lasts_until_the_topic_changes() {
    let mut table = RouteTable::default();
    let perm = |table: &RouteTable| table.route("T", false).unwrap().queue_datas[0].perm;
    join(&mut table, node("a", 0, 1, &["T"]));
    assert_eq!(table.set_writable("broker-a", false), 1);
    join(&mut table, node("a", 0, 1, &["T"]));
    assert_eq!(perm(&table), 4);

    let mut changed = node("a", 0, 1, &["T"]);
    changed
        .topics
        .topic_config_table
        .get_mut("T")
        .unwrap()
        .read_queue_nums = 2;
    join(&mut table, changed);
    assert_eq!(perm(&table), 6);
}

#[test]
fn groups_and_clusters_are_kept_apart() {
    let mut table = RouteTable::default();
    let west = |addr, broker_name| Registration {
        cluster: "west",
        broker_name,
        ..node(addr, 0, 1, &["T", "W"])
    };
    join(&mut table, node("a", 0, 1, &["T"]));
    join(&mut table, west("b", "broker-b"));
    assert_eq!(table.route("T", false).unwrap().queue_datas.len(), 2);
    assert!(refusal(&mut table, west("c", "broker-a")).contains("in use in the cluster \"east\""));

    table.delete_topic("T", Some("west"));
    assert_eq!(topics(&table, Some("east")), ["T"]);
    assert_eq!(topics(&table, Some("west")), ["W"]);

    join(&mut table, west("a", "renamed"));
    assert!(topics(&table, Some("east")).is_empty());
}

#[test]
fn every_table_has_a_limit() {
    let mut table = RouteTable::default();
    let long = "x".repeat(MAX_NAME_BYTES + 1);
    assert!(refusal(&mut table, node("a", 0, 1, &[&long])).contains("1 to 512 bytes"));

    let names: Vec<String> = (0..=MAX_TOPICS).map(|number| number.to_string()).collect();
    let too_many: Vec<&str> = names.iter().map(String::as_str).collect();
    assert!(refusal(&mut table, node("a", 0, 1, &too_many)).contains("500000 topics"));

    for (id, addr) in (0..).zip(&names[..MAX_MEMBERS]) {
        join(&mut table, node(addr, id, 1, &[]));
    }
    assert!(refusal(&mut table, node("late", 99, 1, &[])).contains("32 brokers"));
    join(&mut table, node("replacement", 0, 2, &[]));

    for name in &names[MAX_MEMBERS..][..MAX_GROUPS - 1] {
        join(
            &mut table,
            Registration {
                broker_name: name,
                ..node(name, 0, 1, &[])
            },
        );
    }
    let late = Registration {
        broker_name: "late",
        ..node("late", 0, 1, &[])
    };
    assert!(refusal(&mut table, late).contains("1024 broker groups"));
}

fn standbys(table: &RouteTable, topic: &str, ordered: bool) -> Vec<String> {
    let route = table.route(topic, ordered).unwrap();
    let names = route.queue_datas.iter().zip(&route.broker_datas).skip(1);
    names
        .map(|(queues, data)| {
            format!(
                "{} r{} w{} p{} {}",
                queues.broker_name,
                queues.read_queue_nums,
                queues.write_queue_nums,
                queues.perm,
                describe(data)
            )
        })
        .collect()
}

#[test]
fn standby_names_lead_to_followers_and_outlast_elections() {
    let mut table = RouteTable::default();
    let mut leader = Registration {
        standby_routes: 2,
        ..node("a:1", 0, 1, &["T", "Ordered"])
    };
    leader
        .topics
        .topic_config_table
        .get_mut("Ordered")
        .unwrap()
        .order = true;
    let leader = join(&mut table, leader);
    join(&mut table, node("b:1", 2, 1, &[]));
    join(&mut table, node("c:1", 3, 1, &[]));
    let expected = [
        "broker-a-standby-1 r0 w16 p2 0=b:1",
        "broker-a-standby-2 r0 w16 p2 0=c:1",
    ];
    assert_eq!(standbys(&table, "T", false), expected);
    assert!(standbys(&table, "T", true).is_empty());
    assert!(standbys(&table, "Ordered", false).is_empty());
    assert_eq!(table.cluster_info().broker_addr_table.len(), 1);

    table.disconnected(leader);
    assert_eq!(standbys(&table, "T", false), expected);
    join(
        &mut table,
        Registration {
            standby_routes: 2,
            ..node("b:1", 0, 2, &["T"])
        },
    );
    assert_eq!(
        standbys(&table, "T", false),
        ["broker-a-standby-1 r0 w16 p2 0=c:1", expected[1]]
    );
    table.set_writable("broker-a", false);
    assert!(standbys(&table, "T", false).is_empty());
}

#[test]
fn a_group_address_is_id_0_and_every_node_stays_listed() {
    let mut table = RouteTable::default();
    let leader = join(
        &mut table,
        Registration {
            group_address: Some("lb:1"),
            ..node("a:1", 0, 1, &["T"])
        },
    );
    join(&mut table, node("b:1", 2, 1, &[]));
    assert_eq!(routed(&table), "0=lb:1 1=a:1 2=b:1");
    assert_eq!(listed(&table), "0=a:1 2=b:1");
    table.disconnected(leader);
    assert_eq!(routed(&table), "0=lb:1 1=b:1");
}
