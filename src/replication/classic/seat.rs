//! The `role` file: whether this store is the master, which may differ from its settings.
//!
//! Each master writes under an epoch of its own: a count of promotions in the upper half, and a
//! random number in the lower. So an entry's id tells which master made it.

use std::io;

use serde::{Deserialize, Serialize};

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
    /// The `brokerId` of the last start. A promotion stands until that is changed, or the store is
    /// copied to another node.
    configured_id: u64,
    /// The highest that this node has led or followed, which its log may have no entry of.
    pub known_epoch: u64,
    /// Whether this slave's master waits for slaves, as it will itself if promoted.
    pub master_waits: bool,
    /// The entries from this index on are not the master's.
    pub fork: Option<u64>,
}

impl SmallFile for Seat {
    const MAGIC: [u8; 4] = *b"KROL";
}

/// 1 for a group's first master.
pub fn promotions(epoch: u64) -> u64 {
    epoch >> 32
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

    pub fn promote(&mut self, last_term: u64) {
        let count = promotions(self.known_epoch.max(last_term)) + 1;
        let epoch = count << 32 | u64::from(fastrand::u32(..));
        (self.post, self.known_epoch) = (Post::Master { epoch }, epoch);
    }

    /// Changing the settings to a master's, as one does with RocketMQ, is a promotion too.
    pub fn for_start(saved: Option<Self>, broker_id: u64, last_term: u64) -> Self {
        let as_configured = Post::Slave { broker_id };
        let mut seat = saved.unwrap_or(Self {
            post: as_configured,
            configured_id: broker_id,
            known_epoch: 0,
            master_waits: false,
            fork: None,
        });
        let is_new = saved.is_none() || seat.configured_id != broker_id;
        seat.configured_id = broker_id;
        match seat.post {
            _ if is_new && broker_id != 0 => seat.post = as_configured,
            Post::Slave { .. } if is_new => seat.promote(last_term),
            // A conversion that was cut short has written an entry of a later term.
            Post::Master { epoch } if epoch < last_term => seat.promote(last_term),
            _ => {}
        }
        seat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_encoding_is_fixed() {
        let seat = |post| Seat {
            post,
            configured_id: 1,
            known_epoch: 5,
            master_waits: true,
            fork: Some(7),
        };
        let seats = [
            seat(Post::Master { epoch: 4 }),
            seat(Post::Slave { broker_id: 2 }),
        ];
        assert_eq!(
            crate::codec::encode(&seats),
            [0, 4, 1, 5, 1, 1, 7, 1, 2, 1, 5, 1, 1, 7]
        );
    }

    #[test]
    fn a_role_changes_only_with_the_settings_and_each_promotion_counts_higher() {
        let count = |seat: Seat| match seat.post {
            Post::Master { epoch } => Some(promotions(epoch)),
            Post::Slave { .. } => None,
        };
        let master = Seat::for_start(None, 0, 0);
        assert_eq!(
            (count(master), Seat::for_start(Some(master), 0, 0)),
            (Some(1), master)
        );
        assert_eq!(
            count(Seat::for_start(Some(master), 0, master.known_epoch + 1)),
            Some(2)
        );

        let mut slave = Seat::for_start(None, 1, 0);
        slave.known_epoch = 5 << 32;
        assert_eq!(count(Seat::for_start(Some(slave), 1, 0)), None);
        assert_eq!(count(Seat::for_start(Some(slave), 0, 0)), Some(6));
        slave.promote(0);
        assert_eq!(Seat::for_start(Some(slave), 1, 0), slave);
        assert_eq!(Seat::for_start(Some(slave), 0, 0).post, slave.post);
        assert_eq!(count(Seat::for_start(Some(slave), 2, 0)), None);
    }
}
