//! Making a Raft group of a store that has run in another mode.

use std::io;

use super::roster::Seat;
use crate::codec;
use crate::env::blocking;
use crate::state::{Machine, Members};
use crate::store::log::{EntryId, Kind, NewEntry, Payload};
use crate::store::small_file::SmallFile;

/// The node becomes the only founder, so the others can only join, and get the log from it.
pub async fn found_group_on(machine: &Machine, number: u32) -> io::Result<()> {
    let (log, node) = (machine.log(), u64::from(number));
    let members = Members {
        voters: vec![[node].into()],
        addresses: [(node, String::new())].into(),
    };
    let last_term = log.end().after.map_or(0, |last| last.term);
    let entry = NewEntry {
        id: EntryId {
            term: last_term.max(log.vote().map_or(0, |vote| vote.term)) + 1,
            index: log.end().next_index(),
        },
        position: None,
        payload: Payload::new(Kind::Membership, codec::encode(&members).into()),
    };
    log.append([entry], None).await?;
    log.sync_to(log.end().position).await?;
    let dir = machine.dir().clone();
    blocking(move || {
        Seat::of_sole_founder(number, dir.store_id).replace(&*dir.disk, &dir.path("peers"))
    })
    .await
}
