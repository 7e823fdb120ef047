//! Packets of the Raft and HA protocols.

use std::fmt::Debug;

use bytes::Bytes;
use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Target;
use crate::replication::classic::wire::{Opening, Purpose, Transfer, Verdict};
use crate::replication::packet::{self, MAX_PACKET_BYTES, Packet};
use crate::replication::raft::messages::{Request, Response};
use crate::replication::raft::roster::Hello;
use crate::state::{Done, Operation};
use crate::store::log::{EntryId, Position, Vote};

/// The input is read as each kind of packet, and survives being sent on.
pub const PEERS: Target = Target {
    name: "peers",
    run: |input| {
        let read_as = [
            check::<Hello>,
            check::<Request>,
            check::<Response>,
            check::<Opening>,
            check::<Verdict>,
            check::<Transfer>,
        ];
        read_as.map(|check| check(input)).contains(&true)
    },
    seeds: || {
        let vote = Vote {
            term: 2,
            voted_for: 1,
            committed: true,
        };
        let last = Some(EntryId { term: 1, index: 7 });
        vec![
            seed(&Request::Append {
                vote,
                previous: last,
                committed: last,
            }),
            seed(&Request::Forward(vec![(Operation::Append, 4)])),
            seed(&Response::Applied(vec![Ok(Done::Locked(vec![true]))])),
            seed(&Opening {
                broker_name: "broker-a".into(),
                purpose: Purpose::Note,
            }),
            seed(&Verdict::Refused("why".into())),
            seed(&Transfer::Frames(Position(300))),
        ]
    },
};

fn seed(head: &impl Serialize) -> Vec<u8> {
    packet::encode(1, head, vec![Bytes::from("bulk")]).concat()
}

fn read<T: DeserializeOwned>(mut bytes: &[u8]) -> Option<Packet<T>> {
    let read = packet::read(&mut bytes, MAX_PACKET_BYTES).now_or_never();
    read.expect("a slice is always ready").ok()
}

fn check<T: Debug + Serialize + DeserializeOwned>(input: &[u8]) -> bool {
    let Some(first) = read::<T>(input) else {
        return false;
    };
    let sent = packet::encode(first.id, &first.head, vec![first.attachment.clone()]);
    let again = read::<T>(&sent.concat()).unwrap();
    assert_eq!((again.id, again.attachment), (first.id, first.attachment));
    assert_eq!(format!("{:?}", again.head), format!("{:?}", first.head));
    true
}
