//! The bytes that are stored.

use super::*;
use crate::state::leases::{Borrow, Fate, Fresh, Order, Receipt, RequestMode, Source, Want};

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

    let rule = Rule {
        fallback: false,
        resource: Resource {
            kind: Some(ResourceKind::Group),
            name: name(),
            is_prefix: true,
        },
        actions: vec![Action::All, Action::Pub, Action::Sub, Action::Get],
        sources: vec![([10, 0, 0, 0].into(), 8)],
        allows: true,
    };
    let user = User {
        password: name().into(),
        admin: false,
        enabled: true,
        rules: vec![rule],
    };
    let put_user = Operation::PutUser {
        name: name(),
        user: Some(user.into()),
        serial: 0,
    };
    assert_eq!(
        hex(&codec::encode(&put_user)),
        "15014e01014e000101000101014e01040001020301000a000000080100"
    );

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
    let source = || Source {
        group: name(),
        topic: name(),
    };
    let want = |fresh| Want {
        queue_id: 1,
        start: 0,
        floor: 0,
        fresh,
    };
    let matching = Fresh::Matching {
        among: 4..6,
        offsets: vec![5],
    };
    let borrow = Borrow {
        source: source(),
        topic_id: 0,
        queues: vec![want(Fresh::None), want(matching), want(Fresh::All)],
        most: 2,
        order: Order::Fifo { attempt: Some(3) },
        now_millis: 4,
        stamp: 5,
        until_millis: 6,
    };
    let settle = |fate| Operation::Settle {
        source: source(),
        receipts: vec![Receipt {
            queue_id: 1,
            offset: 0,
            stamp: 5,
        }],
        fate,
    };
    let leases = [
        settle(Fate::End),
        Operation::Borrow(borrow.into()),
        settle(Fate::Renew { until_millis: 7 }),
        settle(Fate::Hide {
            until_millis: 8,
            counts: true,
        }),
        Operation::SetRequestMode(source(), RequestMode::Pull),
        Operation::SetRequestMode(source(), RequestMode::Pop { shared_with: 2 }),
    ];
    assert_eq!(
        hex(&codec::encode(&leases)),
        "17014e014e0101000a0016014e014e00030100000001000002040601050100000102010103080a0c17014e014e0101000a020e17014e014e0101000a01100118014e014e0018014e014e0102"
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
        put_user.into(),
    ]);
    writes.extend(kinds.map(|operation| Write {
        operation,
        records: records.clone(),
    }));
    let (group, topic, offsets) = (name(), name(), vec![(queue, 0)]);
    writes.push(
        Operation::ResetOffsets {
            group,
            topic,
            offsets,
        }
        .into(),
    );
    writes.extend(leases.map(Write::from));
    commit(&machine, 7, &writes).await;
    let image = machine.view().clone().into_anchor();
    assert_eq!(
        hex(&image.to_bytes()),
        "4b494d4700000001010100fba5080001014e00020206000000010b64656475706c6963617465047472756502030101014e010101000101200002001e0001014e00010002030106fd034a4cb21ebca8c601010100fba5080e000001fee42f71eb2b3d8e33a61a593cda60f86e0100fb7601010efb7601fee42f71eb2b3d8e33a61a593cda60f86e0201014e014e01014e0001014e010102030101010cfb7502fb750290fc05ff568301fb0503fb050390fc05ff568302014e000e01fd157e482b36736b9cfcfefc18fa0100000201014e014e000101000101014e01040001020301000a00000008010101014e00010101000a1001000101030101014e014e010204000003000101fdffffffffffffff7f0002fd157e482b36736b9cfcfefc18fa0130e3f7d3"
    );
}
