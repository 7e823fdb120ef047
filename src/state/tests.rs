use std::io;
use std::sync::Arc;

use super::*;
use crate::codec;
use crate::env::Env;
use crate::env::sim::{self, SimDisk, SimNet, eventually};
use crate::protocol::message::record::Record;
use crate::store::log::{EntryId, Flush, LogOptions, NewEntry, Position};
use crate::store::queue::QueueKey;
use crate::store::small_file::SmallFile;
use crate::store::{Directory, Identity, Layout};

pub const LOG_OPTIONS: LogOptions = LogOptions {
    segment_bytes: 4096,
    flush: Flush::EveryGroup,
};

pub fn directory(env: &Env, identity: Identity) -> io::Result<Arc<Directory>> {
    let layout = Layout {
        root: "/s".into(),
        log_dir: "/s/commitlog".into(),
    };
    Directory::open(env.disk.clone(), layout, identity).map(Arc::new)
}

pub fn put_topic(name: &str, queues: u32) -> Write {
    let (name, settings) = (name.into(), TopicSettings::plain(queues, 6));
    Operation::PutTopic { name, settings }.into()
}

/// A body is its own tag and unique key.
pub fn send(topic: &str, queue_id: u32, bodies: &[&str]) -> Write {
    let mut records = Vec::new();
    let host = "127.0.0.1:1".parse().unwrap();
    for body in bodies {
        let record = Record {
            queue_id,
            flag: 0,
            queue_offset: 0,
            physical_offset: 0,
            sys_flag: 0,
            born_timestamp: 0,
            born_host: host,
            store_timestamp: 0,
            store_host: host,
            reconsume_times: 0,
            prepared_offset: 0,
            body: body.as_bytes(),
            topic,
            properties: &format!("TAGS\u{1}{body:.32}\u{2}UNIQ_KEY\u{1}{body:.32}\u{2}"),
        };
        record.encode(&mut records);
    }
    Write {
        operation: Operation::Append,
        records: records.into(),
    }
}

pub fn with_properties(send: &Write, properties: &str) -> bytes::Bytes {
    let (record, _) = Record::parse(&send.records).unwrap();
    let mut bytes = Vec::new();
    Record {
        properties,
        ..record
    }
    .encode(&mut bytes);
    bytes.into()
}

/// The offsets and bodies that a node serves from a queue.
pub async fn read(
    machine: &Machine,
    topic: &str,
    queue_id: u32,
    tags: &str,
) -> io::Result<Vec<(u64, String)>> {
    let found = {
        let image = machine.view();
        image
            .state
            .topics
            .get(topic)
            .map(|topic| (topic.key(queue_id), image.bounds(topic, queue_id)))
    };
    let (queue, mut offsets) = found.unwrap_or_default();
    let (filter, mut messages) = (&Filter::tags(tags), Vec::new());
    while !offsets.is_empty() {
        let (max_count, max_bytes) = (7, 500);
        let fetched = machine
            .fetch(Fetch {
                queue,
                offsets: offsets.clone(),
                filter,
                max_count,
                max_bytes,
            })
            .await?;
        offsets.start = fetched.next_offset;
        let mut rest = &fetched.records[..];
        while !rest.is_empty() {
            let record;
            (record, rest) = Record::parse(rest).unwrap();
            messages.push((
                record.queue_offset,
                String::from_utf8(record.body.into()).unwrap(),
            ));
        }
    }
    Ok(messages)
}

pub async fn bodies(machine: &Machine, topic: &str) -> Vec<String> {
    let messages = read(machine, topic, 0, "*").await.unwrap();
    messages.into_iter().map(|(_, body)| body).collect()
}

pub async fn start(disk: &SimDisk) -> io::Result<Arc<Machine>> {
    let env = sim::env(disk, &SimNet::default(), "");
    let machine = Machine::open(directory(&env, Identity::Single)?, LOG_OPTIONS, env.fatal).await?;
    machine.replay_to(machine.log().end().position).await?;
    Ok(machine)
}

pub async fn commit(machine: &Arc<Machine>, millis: i64, writes: &[Write]) -> Vec<Outcome> {
    let entry = NewEntry {
        id: EntryId {
            term: 1,
            index: machine.log().end().next_index(),
        },
        position: None,
        payload: seal(writes, millis).unwrap(),
    };
    let frame = machine.log().append([entry], None).await.unwrap().unwrap();
    machine.apply(&frame).await.unwrap()
}

pub async fn stop(machine: Arc<Machine>, disk: &SimDisk) -> Image {
    machine.log().close().await;
    disk.cut_power(None);
    machine.view().clone()
}

fn offset(outcome: &Outcome) -> Result<u64, Refused> {
    match outcome.clone()? {
        Done::Stored(place) => Ok(place.queue_offset),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn refused_writes_leave_no_gap() {
    let machine = start(&SimDisk::default()).await.unwrap();
    let mixed = Write {
        records: [send("T", 0, &["x"]).records, send("T", 1, &["y"]).records]
            .concat()
            .into(),
        ..send("T", 0, &[])
    };
    let writes = [
        put_topic("T", 2),
        send("T", 0, &["a", "b"]),
        send("U", 0, &["x"]),
        send("T", 2, &["x"]),
        mixed,
        send("T", 0, &["c"]),
    ];
    let outcomes = commit(&machine, 0, &writes).await;
    let expected = [
        Ok(0),
        Err(Refused::NoSuchTopic),
        Err(Refused::NoSuchQueue {
            queue_id: 2,
            queues: 2,
        }),
        Err(Refused::Malformed("they name more than one queue".into())),
        Ok(2),
    ];
    assert_eq!(
        outcomes[1..].iter().map(offset).collect::<Vec<_>>(),
        expected
    );
    assert_eq!(bodies(&machine, "T").await, ["a", "b", "c"]);
    assert_eq!(
        read(&machine, "T", 0, " c || a ").await.unwrap(),
        [(0, "a".into()), (2, "c".into())]
    );
}

#[tokio::test]
async fn a_topic_made_again_has_none_of_its_old_messages_or_offsets() {
    let disk = SimDisk::default();
    let machine = start(&disk).await.unwrap();
    let settings = crate::protocol::body::SubscriptionGroupConfig::default().into();
    let commit_offset = |offset| {
        let (group, topic, queue) = ("G".into(), "T".into(), QueueKey::default());
        Write::from(Operation::CommitOffsets(vec![OffsetCommit {
            group,
            topic,
            queue,
            offset,
            reset_serial: 0,
        }]))
    };
    let group = Operation::PutGroup {
        name: "G".into(),
        settings,
    }
    .into();
    commit(
        &machine,
        0,
        &[
            group,
            put_topic("T", 1),
            send("T", 0, &["old"]),
            commit_offset(9),
            commit_offset(1),
        ],
    )
    .await;
    assert_eq!(
        machine.view().state.offset("G", QueueKey::default()),
        Some(1)
    );
    machine.checkpoint().await.unwrap();

    let delete = Operation::DeleteTopic { name: "T".into() }.into();
    commit(
        &machine,
        0,
        &[
            delete,
            put_topic("T", 1),
            send("T", 0, &["new"]),
            commit_offset(5),
        ],
    )
    .await;
    machine.checkpoint().await.unwrap();
    assert_eq!(
        read(&machine, "T", 0, "").await.unwrap(),
        [(0, "new".into())]
    );
    assert!(machine.view().state.offsets.is_empty());
    assert_eq!(disk.find(".slots").len(), 1);
}

#[tokio::test]
async fn offsets_are_found_by_time() {
    let machine = start(&SimDisk::default()).await.unwrap();
    commit(&machine, 10, &[put_topic("T", 1), send("T", 0, &["a"])]).await;
    commit(&machine, 20, &[send("T", 0, &["b", "c"])]).await;
    commit(&machine, 30, &[send("T", 0, &["d"])]).await;
    for (millis, lower, upper) in [(5, 0, 0), (20, 1, 2), (25, 3, 2), (31, 4, 3)] {
        let find = |boundary| machine.offset_at_time(QueueKey::default(), 0..4, millis, boundary);
        assert_eq!(find(TimeBoundary::Lower).await.unwrap(), lower, "{millis}");
        assert_eq!(find(TimeBoundary::Upper).await.unwrap(), upper, "{millis}");
    }
}

#[tokio::test]
async fn any_derived_file_may_be_lost() {
    let damages: [fn(&SimDisk, &std::path::Path); 3] = [
        SimDisk::delete,
        |disk, path| disk.edit(path, |bytes| bytes.fill(0)),
        |disk, path| disk.edit(path, |bytes| bytes.truncate(bytes.len() / 2)),
    ];
    for suffix in [".slots", ".ckpt", ".idx", "marks"] {
        for damage in damages {
            let disk = SimDisk::default();
            let machine = start(&disk).await.unwrap();
            commit(&machine, 0, &[put_topic("T", 1)]).await;
            let sent: Vec<_> = (0..90).map(|n| format!("m{n}")).collect();
            for (n, body) in sent.iter().enumerate() {
                commit(&machine, 0, &[send("T", 0, &[body])]).await;
                if n % 25 == 0 {
                    machine.checkpoint().await.unwrap();
                }
            }
            machine.log().close().await;
            let before = machine.view().clone();
            assert!(!disk.find(suffix).is_empty(), "{suffix}");
            disk.find(suffix)
                .iter()
                .for_each(|path| damage(&disk, path));

            let machine = start(&disk).await.unwrap();
            assert_eq!(*machine.view(), before, "{suffix}");
            assert_eq!(bodies(&machine, "T").await, sent, "{suffix}");
        }
    }
}

/// openraft erases a log that is behind the state, so neither may ever be handed to it.
#[tokio::test]
async fn a_checkpoint_is_never_ahead_of_the_log() {
    let disk = SimDisk::default();
    let env = sim::env(&disk, &SimNet::default(), "");
    let options = LogOptions {
        flush: Flush::Every(std::time::Duration::MAX),
        ..LOG_OPTIONS
    };
    let dir = directory(&env, Identity::Single).unwrap();
    let machine = Machine::open(dir, options, env.fatal).await.unwrap();
    commit(
        &machine,
        0,
        &[
            put_topic("T", 1),
            send("T", 0, &["applied before it is synced"]),
        ],
    )
    .await;
    machine.checkpoint().await.unwrap();
    disk.cut_power(None);
    let machine = start(&disk).await.unwrap();
    assert_eq!(bodies(&machine, "T").await, ["applied before it is synced"]);

    // An old copy of the log, put back under a newer checkpoint.
    stop(machine, &disk).await;
    let files = [disk.find(".log").remove(0), disk.find("marks").remove(0)];
    let old = files
        .each_ref()
        .map(|path| disk.edit(path, |bytes| bytes.clone()));
    let machine = start(&disk).await.unwrap();
    commit(&machine, 0, &[send("T", 0, &["later"])]).await;
    machine.checkpoint().await.unwrap();
    stop(machine, &disk).await;
    disk.find(".idx").iter().for_each(|path| disk.delete(path));
    for (path, old) in files.iter().zip(&old) {
        disk.edit(path, |bytes| bytes.clone_from(old));
    }
    let error = start(&disk).await.err().unwrap().to_string();
    assert!(error.contains("nothing was cut"), "{error}");
    assert_eq!(disk.edit(&files[0], |bytes| bytes.clone()), old[0]);
}

#[tokio::test]
async fn a_queue_that_is_damaged_in_the_middle_is_rebuilt_while_running() {
    let disk = SimDisk::default();
    let machine = start(&disk).await.unwrap();
    commit(
        &machine,
        0,
        &[put_topic("T", 1), send("T", 0, &["a", "b", "c"])],
    )
    .await;
    machine.checkpoint().await.unwrap();
    disk.edit(&disk.find(".slots")[0], |bytes| bytes[48..72].fill(0));
    let error = read(&machine, "T", 0, "b").await.unwrap_err().to_string();
    assert!(error.contains("offset 1 fails its checksum"), "{error}");
    tokio::spawn(machine.clone().rebuild_damaged_queues());
    let found = eventually("the queue is rebuilt", async || {
        read(&machine, "T", 0, "b").await.ok()
    })
    .await;
    assert_eq!(found, [(1, "b".into())]);

    commit(&machine, 0, &[send("T", 0, &["d"])]).await;
    machine.write_slots().await.unwrap();
    machine
        .dir()
        .disk
        .remove(&machine.dir().path("queue"))
        .unwrap();
    machine.checkpoint().await.unwrap();
    let found = eventually("the queue is rebuilt", async || {
        read(&machine, "T", 0, "d").await.ok()
    })
    .await;
    assert_eq!(found, [(3, "d".into())]);
}

#[tokio::test]
async fn a_trim_keeps_the_offsets_of_what_remains_across_a_restart() {
    let disk = SimDisk::default();
    let machine = start(&disk).await.unwrap();
    let big = "x".repeat(3000);
    commit(&machine, 0, &[put_topic("T", 1), send("T", 0, &[&big])]).await;
    commit(
        &machine,
        9,
        &[
            send("T", 0, &[&big]),
            Operation::Anchor { millis: 0 }.into(),
        ],
    )
    .await;
    assert_eq!(machine.view().state.anchors[0].millis, 9);
    commit(
        &machine,
        0,
        &[send("T", 0, &["kept"]), Operation::Trim { index: 7 }.into()],
    )
    .await;
    machine.follow_trim().await.unwrap();
    assert_eq!(bodies(&machine, "T").await.len(), 3);
    commit(&machine, 0, &[Operation::Trim { index: 1 }.into()]).await;
    machine.follow_trim().await.unwrap();
    let before = stop(machine, &disk).await;

    let machine = start(&disk).await.unwrap();
    assert_eq!(*machine.view(), before);
    assert_eq!(
        read(&machine, "T", 0, "*").await.unwrap(),
        [(2, "kept".into())]
    );
    assert_eq!(machine.log().start().next_index(), 2);
}

#[tokio::test]
async fn a_repeated_send_gets_its_first_place_only_where_the_topic_asks() {
    let disk = SimDisk::default();
    let machine = start(&disk).await.unwrap();
    let settings = TopicSettings {
        attributes: [(DEDUPLICATE_ATTRIBUTE.into(), "true".into())].into(),
        ..TopicSettings::plain(2, 6)
    };
    let topic = Operation::PutTopic {
        name: "D".into(),
        settings,
    }
    .into();
    let first = commit(
        &machine,
        0,
        &[
            send("D", 0, &["a"]),
            topic,
            send("D", 0, &["a", "b"]),
            put_topic("T", 1),
        ],
    )
    .await;
    let Ok(Done::Stored(place)) = first[2] else {
        panic!("{first:?}")
    };
    machine.checkpoint().await.unwrap();
    stop(machine, &disk).await;

    let machine = start(&disk).await.unwrap();
    let again = commit(
        &machine,
        300_000,
        &[
            send("D", 1, &["a", "b"]),
            send("T", 0, &["a"]),
            send("T", 0, &["a"]),
        ],
    )
    .await;
    assert_eq!(again[0], Ok(Done::Duplicate(place)));
    assert_eq!(read(&machine, "D", 1, "*").await.unwrap(), []);
    assert_eq!(bodies(&machine, "T").await, ["a", "a"]);

    // The tests' keys are a body's first 32 bytes: the same key, and another body.
    let (one, other) = ("k".repeat(32) + "1", "k".repeat(32) + "2");
    commit(
        &machine,
        300_001,
        &[
            send("D", 0, &["a", "b"]),
            send("D", 0, &[&one]),
            send("D", 0, &[&other]),
        ],
    )
    .await;
    assert_eq!(
        bodies(&machine, "D").await,
        ["a", "b", "a", "b", &one, &other]
    );
}

#[tokio::test]
async fn a_waiting_message_holds_back_a_trim_until_carried_and_is_released_once() {
    let machine = start(&SimDisk::default()).await.unwrap();
    let write = |operation, records: &bytes::Bytes| Write {
        operation,
        records: records.clone(),
    };
    let parked = with_properties(&send("W", 0, &["m"]), "REAL_TOPIC\u{1}T\u{2}REAL_QID\u{1}0");
    let park = write(Operation::Park(Wait::Time { due_millis: 9 }), &parked);
    commit(
        &machine,
        0,
        &[
            put_topic("T", 1),
            put_topic("W", 1),
            park,
            Operation::Anchor { millis: 0 }.into(),
        ],
    )
    .await;
    let (ticket, _) = machine.view().state.parked.due_by(9).next().unwrap();
    assert_eq!(machine.view().state.parked.due_by(8).count(), 0);

    let trim = Write::from(Operation::Trim { index: 0 });
    commit(&machine, 0, std::slice::from_ref(&trim)).await;
    assert_eq!(machine.view().state.anchors.len(), 1);
    commit(
        &machine,
        0,
        &[write(Operation::Carry(ticket), &parked), trim],
    )
    .await;
    assert_eq!(machine.view().state.anchors, []);

    let release = |queue_id| {
        write(
            Operation::Release {
                ticket,
                dispatch: false,
            },
            &send("T", queue_id, &["m"]).records,
        )
    };
    let outcomes = commit(
        &machine,
        0,
        &[
            release(1),
            release(0),
            release(0),
            write(Operation::Carry(ticket), &parked),
        ],
    )
    .await;
    let no_queue = Refused::NoSuchQueue {
        queue_id: 1,
        queues: 1,
    };
    let expected = [
        Err(no_queue),
        Ok(0),
        Err(Refused::Overtaken),
        Err(Refused::Overtaken),
    ];
    assert_eq!(outcomes.iter().map(offset).collect::<Vec<_>>(), expected);
    assert_eq!(bodies(&machine, "T").await, ["m"]);
}

#[tokio::test]
async fn a_commit_that_was_taken_before_a_reset_ended_never_counts() {
    let machine = start(&SimDisk::default()).await.unwrap();
    let (group, topic, queue) = (|| "G".to_owned(), || "T".to_owned(), QueueKey::default());
    let settings = crate::protocol::body::SubscriptionGroupConfig::default().into();
    let taken_at = |reset_serial| {
        Operation::CommitOffsets(vec![OffsetCommit {
            group: group(),
            topic: topic(),
            queue,
            offset: 9,
            reset_serial,
        }])
    };
    commit(
        &machine,
        0,
        &[
            put_topic("T", 1),
            Operation::PutGroup {
                name: group(),
                settings,
            }
            .into(),
        ],
    )
    .await;
    for (operation, expected) in [
        (
            Operation::ResetOffsets {
                group: group(),
                topic: topic(),
                offsets: vec![(queue, 2)],
            },
            2,
        ),
        (taken_at(1), 2),
        (
            Operation::Resume {
                group: group(),
                queue,
                serial: 1,
            },
            2,
        ),
        (taken_at(0), 2),
        (taken_at(1), 2),
        (taken_at(2), 9),
    ] {
        commit(&machine, 0, &[operation.clone().into()]).await;
        assert_eq!(
            machine.view().state.offset("G", queue),
            Some(expected),
            "{operation:?}"
        );
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Stored logs and state files must read the same in every later release.
#[tokio::test]
async fn stored_encodings_are_fixed() {
    let name = || "N".to_owned();
    let topic = TopicSettings {
        sys_flag: -1,
        ordered: true,
        attributes: [("k".into(), "v".into())].into(),
        ..TopicSettings::plain(2, 6)
    };
    let group = GroupSettings::from(crate::protocol::body::SubscriptionGroupConfig::default());
    let queue = QueueKey {
        topic_id: 0,
        queue_id: 1,
    };
    let operations = [
        Operation::DeleteTopic { name: name() },
        Operation::DeleteGroup {
            name: name(),
            drop_offsets: true,
        },
        Operation::PutTopic {
            name: name(),
            settings: topic.clone(),
        },
        Operation::EnsureTopic {
            name: name(),
            settings: topic,
        },
        Operation::PutGroup {
            name: name(),
            settings: group.clone(),
        },
        Operation::EnsureGroup {
            name: name(),
            settings: group,
        },
        Operation::CommitOffsets(vec![OffsetCommit {
            group: name(),
            topic: name(),
            queue,
            offset: 300,
            reset_serial: 0,
        }]),
    ];
    assert_eq!(codec::encode(&Operation::Append), [0]);
    let mut writes = operations.map(Write::from).to_vec();
    assert_eq!(
        hex(seal(&writes, 7).unwrap().bytes()),
        "0000000000000007000000550703014e0006014e010001014e02020601000101016b01760002014e02020601000101016b01760004014e010101000101200002001e000005014e010101000101200002001e00000701014e014e0001fb2c010000"
    );

    let retention = [
        Operation::Anchor { millis: 1 },
        Operation::Trim { index: 2 },
    ];
    assert_eq!(hex(&codec::encode(&retention)), "08020902");

    let (id, due_millis) = (Position(5), 6);
    let holder = Holder {
        client_id: name(),
        process: 1,
        turn: (2, 3),
    };
    let claim = Claim {
        group: name(),
        holder,
        queues: vec![queue],
    };
    let kinds = [
        Operation::Dispatch,
        Operation::Park(Wait::Time { due_millis }),
        Operation::Park(Wait::Decision {
            group: name(),
            check_millis: 7,
        }),
        Operation::Release {
            ticket: Ticket::Timer { due_millis, id },
            dispatch: true,
        },
        Operation::Carry(Ticket::Half { id }),
        Operation::Check {
            id,
            checks: 1,
            next_millis: 8,
        },
        Operation::Unlock(claim.clone()),
        Operation::Lock(claim),
        Operation::ExpireLocks { serial: 0 },
        Operation::ResetOffsets {
            group: name(),
            topic: name(),
            offsets: vec![(queue, 4)],
        },
        Operation::Resume {
            group: name(),
            queue,
            serial: 9,
        },
        Operation::Forbid {
            group: name(),
            topic: name(),
            forbidden: true,
        },
    ];
    assert_eq!(
        hex(&codec::encode(&kinds)),
        "0a0b000c0b01014e0e0c000c05010d01050e05011010014e014e0102030100010f014e014e010203010001110012014e014e0100010413014e00010914014e014e01"
    );
    let noted = "REAL_TOPIC\u{1}N\u{2}REAL_QID\u{1}0\u{2}INNER_MULTI_DISPATCH\u{1}%LMQ%a";
    let records = with_properties(&send("N", 0, &["m"]), noted);

    let machine = start(&SimDisk::default()).await.unwrap();
    let settings = TopicSettings {
        attributes: [(DEDUPLICATE_ATTRIBUTE.into(), "true".into())].into(),
        ..TopicSettings::plain(2, 6)
    };
    writes.extend([
        Operation::PutTopic {
            name: name(),
            settings,
        }
        .into(),
        send("N", 1, &["m"]),
        Operation::Anchor { millis: 1 }.into(),
    ]);
    writes.extend(kinds.map(|operation| Write {
        operation,
        records: records.clone(),
    }));
    commit(&machine, 7, &writes).await;
    let image = machine.view().clone().into_anchor();
    assert_eq!(
        hex(&image.to_bytes()),
        "4b494d4700000001010100fb2b080001014e00020206000000010b64656475706c6963617465047472756502030101014e010101000101200002001e0001014e00010401010106fd2715328cbc507a1301010100fb2b080e000001fee42f71eb2b3d8e33a61a593cda60f86e0100fbfc00010efbfc00fee42f71eb2b3d8e33a61a593cda60f86e0101014e014e01014e0001014e010102030101010cfbfb01fbfb0190fc05ff568301fb8b02fb8b0290fc05ff568302014e000e01fdc564ba0332c40eaefce8e191220100000204000003000101fdffffffffffffff7f0002fdc564ba0332c40eaefce8e191220105e459e6"
    );
}

#[tokio::test]
async fn what_a_start_finds_after_a_kill_survives_a_power_cut() {
    let disk = SimDisk::default();
    let kill_at = |point: &'static str| disk.set_tripwire(move |reached| reached == point);
    let restart = async || {
        kill_at("");
        start(&disk).await.unwrap()
    };
    let machine = restart().await;
    commit(&machine, 0, &[put_topic("T", 1), send("T", 0, &["a"])]).await;
    machine.checkpoint().await.unwrap();
    commit(&machine, 0, &[send("T", 0, &["b"])]).await;
    kill_at("sync state/");
    machine.anchor_here().await.unwrap_err();
    let found = stop(restart().await, &disk).await;
    let machine = restart().await;
    assert_eq!(*machine.view(), found);

    let vote = crate::store::log::Vote {
        term: 2,
        voted_for: 1,
        committed: false,
    };
    kill_at("sync s/");
    machine.log().save_vote(vote).await.unwrap_err();
    let machine = restart().await;
    assert_eq!(machine.log().vote(), Some(vote));
    stop(machine, &disk).await;
    assert_eq!(restart().await.log().vote(), Some(vote));
}
