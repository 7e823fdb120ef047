//! Who this node is in its group, and which store stands behind each of the others.
//!
//! Invariant: a node id has one history. Raft is unsafe if a node forgets what it stored or
//! how it voted, so nodes remember the first store that they meet behind an id, pass that on,
//! and refuse any other. A wiped node learns this before it starts Raft, and takes a new id.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::config::RaftConfig;
use crate::env::blocking;
use crate::store::Directory;
use crate::store::log::EntryId;
use crate::store::small_file::SmallFile;

const MAX_KNOWN_STORES: usize = 2048;

/// A node id is its number in `dLegerPeers`, below a generation that is 0 for a founder.
pub fn number_of(node: u64) -> u32 {
    node as u32
}

/// The `peers` file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub node: u64,
    /// The numbers of the nodes that formed the group. With its name, they identify it.
    pub founders: Vec<u32>,
    /// The store id behind each node id, this one's included.
    stores: BTreeMap<u64, u64>,
    /// Stands in for entries that this node lost to damage; see `readmission`.
    owed: Option<EntryId>,
}

impl SmallFile for Seat {
    const MAGIC: [u8; 4] = *b"KPRS";
}

impl Seat {
    pub fn of_sole_founder(number: u32, store_id: u64) -> Self {
        let node = number.into();
        Self {
            node,
            founders: vec![number],
            stores: [(node, store_id)].into(),
            owed: None,
        }
    }

    pub fn is_founder(&self) -> bool {
        self.node == u64::from(number_of(self.node))
    }
}

/// How a node introduces itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub group: String,
    pub number: u32,
    /// The numbers in its `dLegerPeers`.
    pub configured: Vec<u32>,
    /// `None` while it has not found its place.
    pub seat: Option<Seat>,
}

pub struct Roster {
    dir: Arc<Directory>,
    hello: parking_lot::Mutex<Hello>,
    /// Held while the file changes, so that handshakes that change nothing need no disk.
    saving: Mutex<()>,
}

impl Roster {
    pub async fn open(
        dir: Arc<Directory>,
        config: &RaftConfig,
        has_history: bool,
    ) -> io::Result<Self> {
        let (disk, path) = (dir.disk.clone(), dir.path("peers"));
        let seat = match blocking(move || Seat::read(&*disk, &path)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !has_history => None,
            other => Some(other?),
        };
        let hello = Hello {
            group: config.group.clone(),
            number: config.own().number,
            configured: config.peers.iter().map(|peer| peer.number).collect(),
            seat,
        };
        Ok(Self {
            dir,
            hello: hello.into(),
            saving: Mutex::new(()),
        })
    }

    pub fn hello(&self) -> Hello {
        self.hello.lock().clone()
    }

    /// Whether this node may help a candidate whose log ends at `last`.
    pub fn may_support(&self, last: Option<EntryId>) -> bool {
        self.hello
            .lock()
            .seat
            .as_ref()
            .is_some_and(|seat| last >= seat.owed)
    }

    pub async fn owe(&self, entry: EntryId) -> io::Result<()> {
        let _saving = self.saving.lock().await;
        let mut seat = self
            .hello()
            .seat
            .ok_or_else(|| io::Error::other("the node has no seat"))?;
        seat.owed = seat.owed.max(Some(entry));
        self.save(seat).await
    }

    /// Gives a new store its seat, if what the reachable peers said is enough to decide on.
    pub async fn find_seat(&self, heard: &[Hello]) -> io::Result<Option<Seat>> {
        let Some((node, founders)) = choose_seat(&self.hello(), heard) else {
            return Ok(None);
        };
        let stores = [(node, self.dir.store_id)].into();
        let seat = Seat {
            node,
            founders,
            stores,
            owed: None,
        };
        self.save(seat.clone()).await?;
        Ok(Some(seat))
    }

    /// Returns the peer's node id, once it is known to be of this group and to be who it was.
    pub async fn admit(&self, theirs: &Hello) -> io::Result<u64> {
        let (peer, learned) = self.check(theirs)?;
        if learned.is_some() {
            let _saving = self.saving.lock().await;
            if let (_, Some(seat)) = self.check(theirs)? {
                self.save(seat).await?;
            }
        }
        Ok(peer)
    }

    /// As `admit`, but learns nothing, and so needs no disk.
    pub fn recognize(&self, theirs: &Hello) -> io::Result<u64> {
        self.check(theirs).map(|(peer, _)| peer)
    }

    /// Also returns our seat as it is with what the peer knows, if that is news.
    fn check(&self, theirs: &Hello) -> io::Result<(u64, Option<Seat>)> {
        let ours = self.hello();
        let refuse = |cause: String| Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        if theirs.group != ours.group {
            return refuse(format!(
                "it is in the group {:?}, not {:?}",
                theirs.group, ours.group
            ));
        }
        let (Some(mut seat), Some(peer)) = (ours.seat, &theirs.seat) else {
            return Err(io::Error::new(
                io::ErrorKind::NotConnected,
                "the group is still forming",
            ));
        };
        if peer.founders != seat.founders {
            let (theirs, ours) = (&peer.founders, &seat.founders);
            return refuse(format!(
                "its group was formed by nodes {theirs:?}, and ours by {ours:?}"
            ));
        }
        // A third node counts too: two that know it by different stores have different histories.
        let disputed = |(node, store): &(&u64, &u64)| {
            peer.stores.get(node).is_some_and(|theirs| theirs != *store)
        };
        if let Some((&node, _)) = seat.stores.iter().find(disputed) {
            return refuse(format!(
                "node {} is not on the store that it was known by",
                number_of(node)
            ));
        }
        let known = seat.stores.len();
        for (&node, &store) in &peer.stores {
            seat.stores.entry(node).or_insert(store);
        }
        if seat.stores.len() > MAX_KNOWN_STORES {
            return refuse(format!("it knows of over {MAX_KNOWN_STORES} stores"));
        }
        Ok((peer.node, (seat.stores.len() > known).then_some(seat)))
    }

    async fn save(&self, seat: Seat) -> io::Result<()> {
        let dir = self.dir.clone();
        let saved = blocking(move || seat.replace(&*dir.disk, &dir.path("peers")).map(|()| seat));
        let seat = saved.await?;
        self.hello.lock().seat = Some(seat);
        Ok(())
    }
}

/// The node id and the founders for a node with an empty store.
fn choose_seat(ours: &Hello, heard: &[Hello]) -> Option<(u64, Vec<u32>)> {
    let founder = u64::from(ours.number);
    let peers = || {
        heard
            .iter()
            .filter(|peer| peer.group == ours.group && peer.number != ours.number)
    };
    let seats = || peers().filter_map(|peer| peer.seat.as_ref());

    let taken =
        |seat: &&Seat| seat.stores.contains_key(&founder) || !seat.founders.contains(&ours.number);
    if let Some(seat) = seats().find(taken) {
        let generation = u64::from(fastrand::u32(1..));
        return Some((generation << 32 | founder, seat.founders.clone()));
    }
    let founders = seats()
        .next()
        .map_or(&ours.configured, |seat| &seat.founders);
    let agrees = |peer: &&Hello| {
        peer.seat
            .as_ref()
            .map_or(&peer.configured, |seat| &seat.founders)
            == founders
    };
    (1 + peers().filter(agrees).count() > founders.len() / 2).then(|| (founder, founders.clone()))
}
