use std::ops::Range;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::{KeyError, KeyIndex, KeyKind, KeyQuery, MAX_MISSES};
use crate::env::sim::{SimDisk, eventually};
use crate::protocol::message::record::Record;
use crate::state::tests::{commit, put_topic, send, start};
use crate::state::{Machine, Operation, Write, give_up_log_after};
use crate::store::log::Position;

const TABLE_POSTINGS: usize = 8;

struct Node {
    machine: Arc<Machine>,
    keys: Arc<KeyIndex>,
    _task: AbortOnDropHandle<()>,
}

/// A body is its own unique key.
fn keyed(topic: &str, queue_id: u32, body: &str, words: &str) -> Write {
    let write = send(topic, queue_id, &[body]);
    let (record, _) = Record::parse(&write.records).unwrap();
    let properties = &format!("{}KEYS\u{1}{words}\u{2}", record.properties);
    let mut records = Vec::new();
    Record {
        properties,
        ..record
    }
    .encode(&mut records);
    let records = records.into();
    Write { records, ..write }
}

fn word(key: &str) -> KeyQuery<'_> {
    KeyQuery {
        topic: "T",
        kind: KeyKind::Word,
        key,
        millis: 0..=i64::MAX,
        max_count: usize::MAX,
        max_bytes: usize::MAX,
    }
}

fn newest_first(numbers: Range<i64>) -> Vec<String> {
    numbers.rev().map(|number| format!("m{number}")).collect()
}

impl Node {
    async fn start(disk: &SimDisk) -> Self {
        Self::around(start(disk).await.unwrap(), disk)
    }

    fn around(machine: Arc<Machine>, disk: &SimDisk) -> Self {
        let keys = KeyIndex::with_table(machine.clone(), Arc::new(disk.mount()), TABLE_POSTINGS);
        let _task = AbortOnDropHandle::new(tokio::spawn(keys.clone().run()));
        Self {
            machine,
            keys,
            _task,
        }
    }

    async fn restart(self, disk: &SimDisk) -> Self {
        self.machine.log().close().await;
        disk.cut_power(None);
        drop(self);
        Self::start(disk).await
    }

    async fn find(&self, query: KeyQuery<'_>) -> Vec<String> {
        let messages = eventually("the index is current", async || {
            match self.keys.find(&query).await {
                Err(KeyError::CatchingUp { .. }) => None,
                answer => Some(answer.unwrap()),
            }
        });
        let body = |message: &Vec<u8>| Record::parse(message).unwrap().0.body.to_vec();
        let messages = messages.await;
        let bodies = messages.iter().map(body).map(String::from_utf8);
        bodies.map(Result::unwrap).collect()
    }

    /// Of messages that `fill` made.
    async fn holds(&self, numbers: Range<i64>) {
        assert_eq!(self.find(word("all")).await, newest_first(numbers.clone()));
        for key in &newest_first(numbers) {
            let kind = KeyKind::Unique;
            assert_eq!(self.find(KeyQuery { kind, ..word(key) }).await, [&**key]);
        }
    }
}

/// Seven messages to an entry, so that runs end inside entries. The time is the first's number.
async fn fill(machine: &Arc<Machine>, numbers: Range<i64>) {
    commit(machine, 0, &[put_topic("T", 1)]).await;
    for first in numbers.clone().step_by(7) {
        let some = first..numbers.end.min(first + 7);
        let writes: Vec<_> = some
            .map(|n| keyed("T", 0, &format!("m{n}"), "all"))
            .collect();
        commit(machine, first, &writes).await;
    }
}

#[tokio::test]
async fn a_query_gets_the_newest_stored_messages_with_its_key_topic_and_time() {
    let node = Node::start(&SimDisk::default()).await;
    fill(&node.machine, 0..150).await;
    let writes = [
        put_topic("U", 1),
        keyed("U", 0, "elsewhere", "all"),
        keyed("T", 9, "refused", "all"),
        keyed("T", 0, "words", " é  twice twice m3 "),
    ];
    commit(&node.machine, 200, &writes).await;
    node.holds(0..150).await;
    for key in ["é", "twice", "m3"] {
        assert_eq!(node.find(word(key)).await, ["words"]);
    }
    for key in ["", "al", "twice twice"] {
        assert!(node.find(word(key)).await.is_empty());
    }
    let all = || word("all");
    let (millis, max_count, max_bytes) = (14..=21, 3, 0);
    for (query, expected) in [
        (KeyQuery { millis, ..all() }, 14..28),
        (KeyQuery { max_count, ..all() }, 147..150),
        (KeyQuery { max_bytes, ..all() }, 149..150),
    ] {
        assert_eq!(node.find(query).await, newest_first(expected));
    }
}

#[tokio::test]
async fn many_misses_are_an_error_unless_their_topic_was_deleted() {
    let disk = SimDisk::default();
    let machine = start(&disk).await.unwrap();
    let many = |queue_id, key| vec![keyed("T", queue_id, "old", key); MAX_MISSES + 1];
    let delete = Operation::DeleteTopic { name: "T".into() }.into();
    commit(&machine, 0, &[put_topic("T", 1)]).await;
    commit(&machine, 0, &many(0, "both gone")).await;
    let writes = [delete, put_topic("T", 1), keyed("T", 0, "new", "both")];
    commit(&machine, 0, &writes).await;
    for writes in many(9, "refused").chunks(8) {
        commit(&machine, 0, writes).await;
    }
    let node = Node::around(machine, &disk);
    assert_eq!(node.find(word("both")).await, ["new"]);
    assert!(node.find(word("gone")).await.is_empty());
    let refused = node.keys.find(&word("refused")).await;
    assert!(matches!(refused, Err(KeyError::TooManyMisses)));
}

#[tokio::test]
async fn a_restart_goes_on_from_the_files() {
    let disk = SimDisk::default();
    let node = Node::start(&disk).await;
    fill(&node.machine, 0..50).await;
    node.holds(0..50).await;
    let node = node.restart(&disk).await;
    // With no room for a new run, only the old ones can answer.
    disk.fill_to(100);
    node.holds(0..50).await;
}

#[tokio::test]
async fn the_power_may_go_at_any_change_to_the_index() {
    for changes in 0.. {
        let disk = SimDisk::default();
        let machine = start(&disk).await.unwrap();
        fill(&machine, 0..22).await;
        machine.log().close().await;
        let (mut left, halted) = (changes, disk.halted());
        disk.set_tripwire(move |_| {
            left -= 1;
            left < 0
        });
        let node = Node::around(machine, &disk);
        let end = node.machine.view().end.position;
        let outlasted = eventually("the index halts or has merged", async || {
            let merged = node.keys.index.mark().position == end && disk.find(".run").len() < 4;
            (merged || halted.is_cancelled()).then_some(!halted.is_cancelled())
        });
        let outlasted = outlasted.await;
        drop(node);
        disk.cut_power(Some(changes as u64));
        disk.set_tripwire(|_| false);
        Node::start(&disk).await.holds(0..22).await;
        if outlasted {
            return assert!(changes > 30, "{changes}");
        }
    }
}

#[tokio::test]
async fn any_damage_to_any_run_is_mended_running_or_stopped() {
    let kinds: [fn(&mut Vec<u8>); 6] = [
        |bytes| bytes.fill(0),
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(5000),
        |bytes| bytes[20] ^= 1,
        |bytes| bytes[4100] ^= 1,
        |bytes| bytes[4096..].fill(0),
    ];
    for (kind, restart) in (0..=kinds.len()).flat_map(|kind| [(kind, false), (kind, true)]) {
        for run in 0..3 {
            let disk = SimDisk::default();
            let mut node = Node::start(&disk).await;
            fill(&node.machine, 0..14).await;
            node.holds(0..14).await;
            let path = &disk.find(".run")[run];
            match kinds.get(kind) {
                Some(damage) => disk.edit(path, damage),
                None => disk.delete(path),
            }
            if restart {
                node = node.restart(&disk).await;
            }
            node.holds(0..14).await;
        }
    }
}

#[tokio::test]
async fn runs_of_a_log_that_was_cut_back_are_not_believed() {
    let disk = SimDisk::default();
    let node = Node::start(&disk).await;
    fill(&node.machine, 10..40).await;
    node.holds(10..40).await;
    let dir = node.machine.dir().clone();
    let kept = node.machine.log().boundary_before(0).await.unwrap();
    assert_eq!(kept.position, Position(0));
    node.machine.log().truncate(0).await.unwrap();
    node.machine.log().close().await;
    give_up_log_after(dir, kept.position).await.unwrap();
    disk.cut_power(None);
    drop(node);

    // Other messages take the very same places before the index looks.
    let machine = start(&disk).await.unwrap();
    fill(&machine, 50..80).await;
    Node::around(machine, &disk).holds(50..80).await;
}

#[tokio::test]
async fn a_full_disk_stalls_the_index_by_name_until_there_is_room() {
    let disk = SimDisk::default();
    let machine = start(&disk).await.unwrap();
    fill(&machine, 0..40).await;
    machine.log().close().await;
    disk.fill_to(100);
    let node = Node::around(machine, &disk);
    eventually("the write fails", async || {
        node.keys.obstacle.lock().clone()
    })
    .await;
    let error = node.keys.find(&word("all")).await.unwrap_err().to_string();
    assert!(
        error.contains("catching up") && error.contains("storage"),
        "{error}"
    );
    let first_entries = node.machine.log().boundary_before(2).await.unwrap();
    assert!(node.keys.index.mark().position < first_entries.position);
    disk.fill_to(0);
    node.holds(0..40).await;
}

#[tokio::test]
async fn a_trim_takes_keys_and_their_files_along() {
    let disk = SimDisk::default();
    let node = Node::start(&disk).await;
    fill(&node.machine, 0..30).await;
    node.holds(0..30).await;
    let anchor = node.machine.anchor_here().await.unwrap();
    node.machine.log().purge(anchor.end).await.unwrap();
    assert!(node.find(word("all")).await.is_empty());
    eventually("the runs are deleted", async || {
        disk.find(".run").is_empty().then_some(())
    })
    .await;
    fill(&node.machine, 30..60).await;
    node.holds(30..60).await;
    node.restart(&disk).await.holds(30..60).await;
}

#[tokio::test]
async fn the_index_goes_on_from_a_peers_anchor() {
    let peer = start(&SimDisk::default()).await.unwrap();
    fill(&peer, 0..60).await;
    let anchor = peer.anchor_here().await.unwrap();

    let disk = SimDisk::default();
    let node = Node::start(&disk).await;
    fill(&node.machine, 0..14).await;
    node.holds(0..14).await;
    node.machine.install(anchor.clone()).await.unwrap();
    node.machine.log().purge(anchor.end).await.unwrap();
    fill(&node.machine, 60..80).await;
    node.holds(60..80).await;
    node.restart(&disk).await.holds(60..80).await;
}

/// With other hashes, the files of an earlier release would pass every check and find nothing.
#[test]
fn stored_hashes_are_fixed() {
    let kinds = [KeyKind::Word, KeyKind::Unique, KeyKind::Deletion];
    let expected = [
        0x520c_de93_3fbc_cb90,
        0x096b_8342_ecef_bb8b,
        0x5093_1614_d74a_4d95,
    ];
    assert_eq!(
        kinds.map(|kind| super::hash(7, 5, kind, "order-1")),
        expected
    );
}
