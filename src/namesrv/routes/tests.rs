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
    describe(&table.route("T").unwrap().broker_datas[0])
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
    assert_eq!(table.route("T"), None);
}

#[test]
fn a_forwarding_member_stands_in_for_the_leader_in_routes_only() {
    let mut table = RouteTable::default();
    join(
        &mut table,
        Registration {
            forwards_writes: false,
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
    let perm = |table: &RouteTable| table.route("T").unwrap().queue_datas[0].perm;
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
    assert_eq!(table.route("T").unwrap().queue_datas.len(), 2);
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
