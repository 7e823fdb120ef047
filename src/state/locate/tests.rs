use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::env::sim::SimDisk;
use crate::protocol::message::record::Record;
use crate::state::tests::{commit, put_topic, send, start, stop};
use crate::state::{
    DEDUPLICATE_ATTRIBUTE, Done, Machine, Operation, Outcome, TopicSettings, Write,
};
use crate::store::log::{Frame, Position, Replicas};

fn position(outcome: &Outcome) -> Position {
    match outcome {
        Ok(Done::Stored(place)) => place.position,
        other => panic!("{other:?}"),
    }
}

/// The queue offset and the body.
async fn found(machine: &Arc<Machine>, position: Position) -> Option<(u64, Vec<u8>)> {
    let message = machine.message_at(position).await.unwrap()?;
    let (record, rest) = Record::parse(&message).unwrap();
    assert_eq!((record.physical_offset, rest.len()), (position.0, 0));
    Some((record.queue_offset, record.body.to_vec()))
}

fn altered(write: Write, alter: impl FnOnce(Record) -> Vec<u8>) -> Write {
    let records = alter(Record::parse(&write.records).unwrap().0).into();
    Write { records, ..write }
}

fn encoded(record: Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    bytes
}

#[tokio::test]
async fn of_all_positions_only_those_of_stored_messages_find_one() {
    let disk = SimDisk::default();
    let machine = start(&disk).await.unwrap();
    let mut settings = TopicSettings::plain(1, 6);
    (settings.attributes).insert(DEDUPLICATE_ATTRIBUTE.into(), "true".into());
    let name = "T".into();
    let long_name = format!("%RETRY%{}", "g".repeat(255));
    let delete = |name: &str| Write::from(Operation::DeleteTopic { name: name.into() });

    let mut forged = send("T", 0, &["forged"]).records.to_vec();
    forged.extend_from_within(..);
    forged[..4].fill(0xFF);
    let forging = altered(send("T", 0, &["x"]), |record| {
        let body = &forged;
        encoded(Record { body, ..record })
    });
    let over_ipv6 = altered(send(&long_name, 0, &["wide"]), |record| {
        let host = "[::1]:1".parse().unwrap();
        encoded(Record {
            born_host: host,
            store_host: host,
            ..record
        })
    });
    let writes = [
        Operation::PutTopic { name, settings }.into(),
        put_topic(&long_name, 1),
        send("T", 0, &["once"]),
        send("T", 0, &["once"]),
        send("T", 9, &["refused"]),
        forging,
        over_ipv6,
        put_topic("Gone", 1),
        send("Gone", 0, &["deleted"]),
        delete("Gone"),
        put_topic("Again", 1),
        send("Again", 0, &["deleted"]),
        delete("Again"),
        put_topic("Again", 1),
        send("Again", 0, &[""]),
    ];
    let outcomes = commit(&machine, 0, &writes).await;
    assert!(matches!(outcomes[3], Ok(Done::Duplicate(_))));
    let expected = [
        (2, 0, &b"once"[..]),
        (5, 1, &forged),
        (6, 0, b"wide"),
        (14, 0, b""),
    ]
    .map(|(write, offset, body)| (position(&outcomes[write]).0, (offset, body.to_vec())));

    let sweep = async |machine: &Arc<Machine>| {
        let mut all = Vec::new();
        for at in (0..machine.log().end().position.0 + 9).chain([u64::MAX]) {
            all.extend(found(machine, Position(at)).await.map(|it| (at, it)));
        }
        all
    };
    assert_eq!(sweep(&machine).await, expected);
    machine.checkpoint().await.unwrap();
    stop(machine, &disk).await;
    assert_eq!(sweep(&start(&disk).await.unwrap()).await, expected);
}

#[tokio::test]
async fn every_retained_message_of_an_uneven_queue_is_found() {
    let machine = start(&SimDisk::default()).await.unwrap();
    let outcomes = commit(&machine, 0, &[put_topic("T", 2), send("T", 0, &["old"])]).await;
    machine.anchor_here().await.unwrap();
    assert_eq!(found(&machine, position(&outcomes[1])).await, None);

    let mut positions = Vec::new();
    for round in 0..9 {
        let mut writes = vec![send("T", 0, &["m"]); 150];
        writes.push(send("T", 1, &[&"x".repeat(1 << (round * 7 % 20))]));
        positions.extend(
            commit(&machine, 0, &writes).await[..150]
                .iter()
                .map(position),
        );
        if round == 6 {
            machine.checkpoint().await.unwrap();
        }
    }
    for (offset, at) in (1..).zip(positions) {
        assert_eq!(found(&machine, at).await, Some((offset, b"m".into())));
    }
}

struct Peer(Vec<Frame>);

impl Replicas for Peer {
    fn frames_from(&self, position: Position) -> BoxFuture<'_, Vec<Vec<Frame>>> {
        let held = self.0.iter().filter(move |it| it.position >= position);
        Box::pin(async move { vec![held.cloned().collect()] })
    }
}

#[tokio::test]
async fn a_damaged_message_is_repaired_or_an_error_but_never_missing() {
    let disk = SimDisk::default();
    let machine = start(&disk).await.unwrap();
    let write = send("T", 0, &["body"]);
    let at = position(&commit(&machine, 0, &[put_topic("T", 2), write.clone()]).await[1]);
    let peer = Peer(machine.log().read(0..1, 0).await.unwrap());
    machine.checkpoint().await.unwrap();
    stop(machine, &disk).await;

    let machine = start(&disk).await.unwrap();
    let segment = &disk.find(".log")[0];
    let flip = |from_end| {
        disk.edit(segment, |bytes| {
            let at = bytes.len() - from_end;
            bytes[at] ^= 1;
        });
    };
    for byte in 1..=write.records.len() {
        flip(byte);
        assert!(machine.message_at(at).await.is_err(), "byte {byte}");
        flip(byte);
    }
    machine.log().repair_from(Arc::new(peer));
    for byte in 1..=write.records.len() {
        flip(byte);
        assert_eq!(found(&machine, at).await, Some((0, b"body".into())));
    }
}
