//! The settings of a master or a slave.

use std::time::Duration;

use super::address::Address;
use super::kinds::{Choice, FLAG, INT_MAX, MILLIS, Number, OrEmpty};
use super::reader::Reader;
use super::table::settings;

/// The key that turns classic HA on.
pub const SWITCH: &str = "brokerRole";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClassicRole {
    AsyncMaster,
    SyncMaster,
    Slave,
}

const ROLE: Choice<ClassicRole> = Choice(&[
    ("ASYNC_MASTER", ClassicRole::AsyncMaster),
    ("SYNC_MASTER", ClassicRole::SyncMaster),
    ("SLAVE", ClassicRole::Slave),
]);

settings! {
    pub struct ClassicConfig {
        role: ClassicRole = "brokerRole", ROLE, ClassicRole::AsyncMaster;
        /// 0 for a master, and only for one.
        broker_id: u64 = "brokerId", Number(0, u64::from(INT_MAX)), 0;
        /// 0 stands for the port after `listenPort`.
        port: u16 = "haListenPort", Number(0, u16::MAX), 0;
        /// The port that slaves are told to connect to. 0 stands for the one that is bound.
        advertised_port: u16 = "advertisedHaPort", Number(0, u16::MAX), 0;
        /// The host at which slaves reach this node, if not `brokerIP1`.
        host: String = "brokerIP2", OrEmpty(super::address::Host), String::new();
        master_addr: String = "haMasterAddress", OrEmpty(Address), String::new();
        heartbeat: Duration = "haSendHeartbeatInterval", MILLIS, Duration::from_secs(5);
        /// A link that is silent for this long is dropped.
        patience: Duration = "haHousekeepingInterval", MILLIS, Duration::from_secs(20);
        batch_bytes: u64 = "haTransferBatchSize", Number(1, 64 << 20), 1 << 20;
        limits_rate: bool = "haFlowControlEnable", FLAG, false;
        max_bytes_per_second: u64 = "maxHaTransferByteInSecond", Number(1024, 1 << 40), 100 << 20;
        slave_timeout: Duration = "slaveTimeout", MILLIS, Duration::from_secs(3);
        old_max_gap_bytes: u64 = "haSlaveFallbehindMax", Number(1, 1 << 40), 256 << 20;
        max_gap_bytes: u64 = "haMaxGapNotInSync", Number(1, 1 << 40), old_max_gap_bytes;
        /// Like the next, counts the master.
        in_sync_replicas: usize = "inSyncReplicas", Number(1, 32), 1;
        min_in_sync_replicas: usize = "minInSyncReplicas", Number(1, 32), 1;
        lowers_replicas: bool = "enableAutoInSyncReplicas", FLAG, false;
    }
}

impl ClassicConfig {
    pub(super) fn read_checked(file: &mut Reader) -> Self {
        let config = Self::read(file);
        let is_slave = config.role == ClassicRole::Slave;
        if file.are_sound(&[SWITCH, "brokerId"]) && is_slave == (config.broker_id == 0) {
            let key = if file.has("brokerId") {
                "brokerId"
            } else {
                SWITCH
            };
            file.fault(key, "a master has brokerId 0, and a SLAVE a higher one");
        }
        if file.are_sound(&[SWITCH])
            && config.role == ClassicRole::AsyncMaster
            && config.in_sync_replicas > 1
        {
            file.fault(
                "inSyncReplicas",
                "an ASYNC_MASTER waits for no slave; set brokerRole=SYNC_MASTER",
            );
        }
        if file.are_sound(&["inSyncReplicas"])
            && config.min_in_sync_replicas > config.in_sync_replicas.max(2)
        {
            file.fault("minInSyncReplicas", "is more than inSyncReplicas");
        }
        if file.are_sound(&["haSendHeartbeatInterval"]) && config.patience <= config.heartbeat {
            let key = if file.has("haHousekeepingInterval") {
                "haHousekeepingInterval"
            } else {
                "haSendHeartbeatInterval"
            };
            file.fault(
                key,
                "haHousekeepingInterval must be longer than haSendHeartbeatInterval",
            );
        }
        config
    }

    /// Smaller under a rate limit, which would otherwise be met only on average.
    pub fn packet_bytes(&self) -> u64 {
        match self.limits_rate {
            true => self.batch_bytes.min(self.max_bytes_per_second / 10),
            false => self.batch_bytes,
        }
    }

    /// How many slaves a SYNC_MASTER waits for while `available` ones are close enough. At least
    /// one, unless it may lower that.
    pub fn slaves_needed(&self, available: usize) -> usize {
        let wanted = self.in_sync_replicas.max(2) - 1;
        match self.lowers_replicas {
            true => available.min(wanted).max(self.min_in_sync_replicas - 1),
            false => wanted,
        }
    }
}
