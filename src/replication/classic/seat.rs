//! The `role` file: whether this store is the master, which may differ from its settings.
//!
//! Each master writes under an epoch of its own: a count of promotions in the upper half, and a
//! random number in the lower. So an entry's id tells which master made it.

use std::io;

use serde::{Deserialize, Serialize};

use crate::config::{ClassicConfig, ClassicRole};
use crate::store::Directory;
use crate::store::small_file::SmallFile;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Post {
    Master { epoch: u64 },
    Slave { broker_id: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub post: Post,
    /// What `brokerRole` said at the last start. A promotion stands until that is changed.
    configured_as_slave: bool,
    /// Whether this slave's master waits for slaves, as it will itself if promoted.
    pub master_waits: bool,
    /// The entries from this index on are not the master's.
    pub fork: Option<u64>,
}

impl SmallFile for Seat {
    const MAGIC: [u8; 4] = *b"KROL";
}

pub fn next_epoch(last_term: u64) -> u64 {
    ((last_term >> 32) + 1) << 32 | u64::from(fastrand::u32(..))
}

pub fn follows_a_promotion(epoch: u64) -> bool {
    epoch >> 32 > 1
}

impl Seat {
    pub const FILE: &str = "role";

    /// Blocks, like the methods below.
    pub fn load(dir: &Directory) -> io::Result<Option<Self>> {
        match Self::read(&*dir.disk, &dir.path(Self::FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn save(&self, dir: &Directory) -> io::Result<()> {
        self.replace(&*dir.disk, &dir.path(Self::FILE))
    }

    /// Changing `brokerRole` to a master's, as one does with RocketMQ, is a promotion too.
    pub fn for_start(saved: Option<Self>, config: &ClassicConfig, last_term: u64) -> Self {
        let configured_as_slave = config.role == ClassicRole::Slave;
        let kept = saved.filter(|seat| seat.configured_as_slave == configured_as_slave);
        let post = match (kept.map(|seat| seat.post), saved.map(|seat| seat.post)) {
            (Some(Post::Slave { .. }) | None, _) if configured_as_slave => Post::Slave {
                broker_id: config.broker_id,
            },
            (Some(post), _) | (None, Some(post @ Post::Master { .. })) => post,
            (None, _) => Post::Master {
                epoch: next_epoch(last_term),
            },
        };
        Self {
            post,
            configured_as_slave,
            master_waits: saved.is_some_and(|seat| seat.master_waits),
            fork: saved.and_then(|seat| seat.fork),
        }
    }
}
