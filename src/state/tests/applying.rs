//! What operations do.

use super::*;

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
