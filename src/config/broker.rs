//! The broker's settings.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::access::AccessConfig;
use super::address::Address;
use super::address::{self, ALL_INTERFACES, Addresses, Host, Ip};
use super::classic::ClassicConfig;
use super::embedded::{self, EmbeddedConfig};
use super::grpc::{self, GrpcConfig};
use super::http::HttpConfig;
use super::kinds::{Choice, FLAG, INT_MAX, Kind, MILLIS, MILLIS_OR_ZERO, Name, Number, SECONDS};
use super::kinds::{DelayLevels, Hours, HoursOfDay, OrEmpty};
use super::leftovers::{self, Role};
use super::limits::LimitsConfig;
use super::path::{LocalPath, LocalPaths, under_home};
use super::raft::{self, RaftConfig};
use super::reader::Reader;
use super::report::{Faults, Loaded};
use super::table::settings;
use super::tls::TlsConfig;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Mode {
    Single,
    Raft(RaftConfig),
    Classic(ClassicConfig),
}

/// Whether a send is acknowledged after its write is synced, or before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushMode {
    Sync,
    Async,
}

const FLUSH_MODE: Choice<FlushMode> = Choice(&[
    ("SYNC_FLUSH", FlushMode::Sync),
    ("ASYNC_FLUSH", FlushMode::Async),
]);

const POPS: Choice<bool> = Choice(&[("PULL", false), ("POP", true)]);

settings! {
    pub struct BrokerConfig {
        cluster_name: String = "brokerClusterName", Name, "DefaultCluster".to_owned();
        broker_name: String = "brokerName", Name, default_broker_name(&mode);
        region_id: String = "regionId", Name, "DefaultRegion".to_owned();
        namesrv_addrs: Vec<String> = "namesrvAddr", Addresses, Vec::new();
        /// At least 3, which leaves room for the VIP port.
        listen_port: u16 = "listenPort", Number(3, u16::MAX), 10911;
        /// The port that clients are told to connect to, which may be mapped to `listen_port`.
        advertised_port: u16 = "advertisedListenPort", Number(3, u16::MAX), listen_port;
        bind_address: IpAddr = "bindAddress", Ip, ALL_INTERFACES;
        /// The host that clients are told to connect to: a name, or an IP without brackets.
        broker_host: String = "brokerIP1", Host, address::reachable_ip(bind_address).to_string();
        /// An address that leads to any live node, or empty.
        group_address: String = "groupAddress", OrEmpty(Address), String::new();
        standby_routes: bool = "standbyRoutes", FLAG, false;
        shutdown_grace: Duration = "shutdownGraceMillis", MILLIS_OR_ZERO, Duration::from_secs(35);
        register_period: Duration = "registerNameServerPeriod", MILLIS, Duration::from_secs(30);
        register_timeout: Duration = "registerBrokerTimeoutMills", MILLIS, Duration::from_secs(24);

        store_root: PathBuf = "storePathRootDir", LocalPath, under_home("store");
        /// At least one is not read-only.
        log_dirs: Vec<PathBuf> = "storePathCommitLog", LocalPaths, vec![store_root.join("commitlog")];
        read_only_log_dirs: Vec<PathBuf> = "readOnlyCommitLogStorePaths", LocalPaths, Vec::new();
        segment_bytes: u64 = "mappedFileSizeCommitLog", Number(4096, u64::from(INT_MAX)), 1 << 30;
        /// Always `Sync` under Raft.
        flush: FlushMode = "flushDiskType", FLUSH_MODE, FlushMode::Async;
        flush_interval: Duration = "flushIntervalCommitLog", MILLIS, Duration::from_millis(500);
        flush_timed: bool = "flushCommitLogTimed", FLAG, true;
        flush_least_pages: u32 = "flushCommitLogLeastPages", Number(0, INT_MAX), 4;
        flush_thorough_interval: Duration =
            "flushCommitLogThoroughInterval", MILLIS_OR_ZERO, Duration::from_secs(10);
        sync_timeout: Duration = "syncFlushTimeout", MILLIS, Duration::from_secs(5);
        /// Only under `Async`.
        pooled: bool = "transientStorePoolEnable", FLAG, false;
        pool_buffers: u64 = "transientStorePoolSize", Number(1, 1024), 5;
        fail_without_buffer: bool = "fastFailIfNoBufferInStorePool", FLAG, false;
        commit_interval: Duration = "commitIntervalCommitLog", MILLIS, Duration::from_millis(200);
        commit_least_pages: u32 = "commitCommitLogLeastPages", Number(0, INT_MAX), 4;
        commit_thorough_interval: Duration =
            "commitCommitLogThoroughInterval", MILLIS_OR_ZERO, Duration::from_millis(200);
        warm_segments: bool = "warmMapedFileEnable", FLAG, false;
        warm_step_pages: u32 = "flushLeastPagesWhenWarmMapedFile", Number(1, INT_MAX), 4096;
        checkpoint_interval: Duration = "checkpointIntervalMillis", MILLIS, Duration::from_secs(30);
        checkpoint_bytes: u64 = "checkpointIntervalBytes", Number(1, 1 << 40), 256 << 20;

        retention: Duration = "fileReservedTime", Hours, Duration::from_secs(72 * 3600);
        /// In local time.
        delete_hours: Vec<u32> = "deleteWhen", HoursOfDay, vec![4];
        clean_interval: Duration = "cleanResourceInterval", MILLIS, Duration::from_secs(10);
        /// Above this, expired messages go at any hour.
        disk_clean_percent: u8 = "diskMaxUsedSpaceRatio", Number(0, 100), 75;
        /// Above this, unexpired messages go too, if `clean_forcibly`.
        disk_force_percent: u8 = "diskSpaceCleanForciblyRatio", Number(1, 100), 85;
        clean_forcibly: bool = "cleanFileForciblyEnable", FLAG, true;
        /// From this on, sends are refused.
        disk_full_percent: u8 = "diskSpaceWarningLevelRatio", Number(1, 100), 90;
        /// 0 switches the scrubber off.
        scrub_bytes_per_second: u64 = "scrubBytesPerSecond", Number(0, 1 << 40), 4 << 20;
        index_keys: bool = "messageIndexEnable", FLAG, true;

        auto_create_topics: bool = "autoCreateTopicEnable", FLAG, true;
        auto_create_groups: bool = "autoCreateSubscriptionGroup", FLAG, true;
        /// Whether a topic named after the cluster exists.
        cluster_topic: bool = "clusterTopicEnable", FLAG, true;
        /// Whether a topic named after the broker exists.
        broker_topic: bool = "brokerTopicEnable", FLAG, true;
        default_queue_count: u32 = "defaultTopicQueueNums", Number(1, 1024), 8;
        /// RocketMQ's permission bits: 4 to read, 2 to write.
        permission: u32 = "brokerPermission", Number(0, 7), 6;

        /// A frame ends at 16 MiB, and must hold the message's header too.
        max_message_bytes: usize = "maxMessageSize", Number(1, 15 * MIB), 4 * MIB;
        max_pending_write_bytes: usize =
            "maxPendingWriteBytes", Number(MIB, INT_MAX as usize), 32 * MIB;
        /// How long a request is held while there is no leader.
        leader_wait: Duration = "leaderWaitMillis", MILLIS_OR_ZERO, Duration::from_millis(2500);

        fast_failure: bool = "brokerFastFailureEnable", FLAG, true;
        /// Longer than RocketMQ's 200 ms, which an ordinary slow sync exceeds.
        send_queue_time: Duration = "waitTimeMillsInSendQueue", MILLIS, Duration::from_secs(2);
        pull_queue_time: Duration = "waitTimeMillsInPullQueue", MILLIS, Duration::from_secs(5);
        heartbeat_queue_time: Duration =
            "waitTimeMillsInHeartbeatQueue", MILLIS, Duration::from_secs(31);
        admin_queue_time: Duration =
            "waitTimeMillsInAdminBrokerQueue", MILLIS, Duration::from_secs(5);
        max_write_time: Duration = "osPageCacheBusyTimeOutMills", MILLIS, Duration::from_secs(1);
        max_queued_sends: usize = "sendThreadPoolQueueCapacity", Number(1, 10_000_000), 100_000;
        max_open_pulls: usize = "pullThreadPoolQueueCapacity", Number(1, 10_000_000), 100_000;

        /// How long a client stays in its groups without a heartbeat.
        client_expiry: Duration = "channelExpiredTimeout", MILLIS, Duration::from_secs(120);
        notify_consumer_changes: bool = "notifyConsumerIdsChangedEnable", FLAG, true;
        /// Whether consumers that are far behind are sent to another replica.
        slave_reads: bool = "slaveReadEnable", FLAG, false;
        /// How far that is, in percent of the machine's memory.
        memory_percent: u64 = "accessMessageInMemoryMaxRatio", Number(0, 100), 40;
        property_crc: bool = "enabledAppendPropCRC", FLAG, false;
        long_polling: bool = "longPollingEnable", FLAG, true;
        short_polling_time: Duration =
            "shortPollingTimeMills", MILLIS_OR_ZERO, Duration::from_secs(1);
        max_pull_count: u32 = "maxTransferCountOnMessageInMemory", Number(1, INT_MAX), 32;
        /// The reply is one frame, like a send.
        max_pull_bytes: usize = "maxTransferBytesOnMessageInMemory", Number(1, 15 * MIB), 256 * KIB;
        max_cold_pull_count: u32 = "maxTransferCountOnMessageInDisk", Number(1, INT_MAX), 8;
        max_cold_pull_bytes: usize = "maxTransferBytesOnMessageInDisk", Number(1, 15 * MIB), 64 * KIB;
        read_ahead: bool = "dataReadAheadEnable", FLAG, true;
        /// 0 leaves it to the kernel.
        follower_cache_bytes: u64 = "followerCacheBytes", Number(0, 1 << 50), 64 << 20;
        cold_flow_control: bool = "coldDataFlowControlEnable", FLAG, false;
        cold_group_bytes: u64 = "cgColdReadThreshold", Number(1, 1 << 50), 3 << 20;
        cold_global_bytes: u64 = "globalColdReadThreshold", Number(1, 1 << 50), 100 << 20;
        cold_adaptive: bool = "coldCtrStrategyEnable", FLAG, false;

        lock_lifetime: Duration = "rebalanceLockMaxLiveTime", MILLIS, Duration::from_secs(60);
        /// Never empty.
        delay_levels: Vec<Duration> = "messageDelayLevel", DelayLevels, DelayLevels::usual();
        timers: bool = "timerWheelEnable", FLAG, true;
        max_timer_delay: Duration = "timerMaxDelaySec", SECONDS, Duration::from_secs(3 * 86_400);
        max_leases: usize = "maxPopLeases", Number(1, 10_000_000), 1_000_000;
        pops_by_default: bool = "defaultMessageRequestMode", POPS, false;
        default_pop_share: i32 = "defaultPopShareQueueNum", Number(-1, i32::MAX), -1;
        max_pending_timers: usize = "maxPendingTimers", Number(1, 10_000_000), 1_000_000;
        recall: bool = "recallMessageEnable", FLAG, false;
        reject_transactions: bool = "rejectTransactionMessage", FLAG, false;
        first_check_after: Duration = "transactionTimeOut", MILLIS_OR_ZERO, Duration::from_secs(6);
        check_interval: Duration = "transactionCheckInterval", MILLIS, Duration::from_secs(30);
        max_checks: u32 = "transactionCheckMax", Number(0, INT_MAX), 15;
        max_open_transactions: usize = "maxOpenTransactions", Number(1, 1_000_000), 100_000;
        store_replies: bool = "storeReplyMessageEnable", FLAG, true;
        sql_filters: bool = "enablePropertyFilter", FLAG, false;
        light_queues: bool = "enableLmq", FLAG, false;
        multi_dispatch: bool = "enableMultiDispatch", FLAG, false;
        max_light_queues: usize = "maxLmqConsumeQueueNum", Number(1, 1_000_000), 20_000;
        /// Whether clients that have tracing on should trace this broker's messages.
        trace_on: bool = "traceOn", FLAG, true;
        trace_topic: bool = "traceTopicEnable", FLAG, false;
        trace_topic_name: String = "msgTraceTopicName", Name, "RMQ_SYS_TRACE_TOPIC".to_owned();
        http_message_lookup: bool = "httpMessageLookup", FLAG, false;
    }
    given mode: Mode;
    nested access: AccessConfig;
    nested grpc: GrpcConfig;
    nested http: HttpConfig;
    nested tls: TlsConfig;
    nested limits: LimitsConfig;
    nested embedded: EmbeddedConfig;
}

impl BrokerConfig {
    pub fn load(path: &Path) -> Result<Loaded<Self>, Faults> {
        Self::load_from(Some(path))
    }

    /// With no file, the environment must set something: a forgotten `-c` starts no broker.
    pub fn load_from(path: Option<&Path>) -> Result<Loaded<Self>, Faults> {
        let mut file = Reader::open(path)?;
        let mode = raft::read_mode(&mut file);
        address::listen_as_advertised(&mut file, &mode);
        let mut config = Self::read(&mut file, mode);
        if path.is_none() && !file.sets_anything() {
            let advice = "sets no key; give -c FILE, or variables such as KEELMQ_BROKER_NAME";
            return Err(file.report.refuse_file(advice.to_owned()));
        }
        if config.namesrv_addrs.is_empty() && file.are_sound(&["namesrvAddr"]) {
            config.namesrv_addrs = default_namesrv_addrs(&mut file, &config);
        }
        let role = match &config.mode {
            Mode::Single => Role::SingleBroker,
            Mode::Classic(_) => {
                let port = config.ha_port();
                if file.are_sound(&["listenPort"])
                    && [0, config.listen_port, config.vip_port()].contains(&port)
                {
                    file.fault("haListenPort", "needs a port of its own: clients use listenPort, and the one that is 2 lower");
                }
                if !file.has("brokerName") {
                    file.warn(
                        "brokerRole",
                        "a master and its slaves need the same brokerName, which is not set",
                    );
                }
                Role::ClassicBroker
            }
            Mode::Raft(raft) => {
                raft.check_own_port(&mut file, [config.listen_port, config.vip_port()]);
                config.apply_raft_storage_rules(&mut file);
                Role::RaftBroker
            }
        };
        config.check_storage(&mut file);
        if config.access.is_on() && role != Role::SingleBroker {
            (config.tls).require_closed(&mut file, "the port for other nodes");
        }
        grpc::check_port(&mut file, &config);
        embedded::check_port(&mut file, &config);
        leftovers::judge(&mut file, role);
        file.report.finish(config)
    }

    /// Every setting in force. Written as `key=value` lines, they load to the same settings.
    pub fn effective(&self) -> Vec<(&'static str, String)> {
        let mut rows = self.rows();
        rows.push((raft::SWITCH, matches!(self.mode, Mode::Raft(_)).to_string()));
        match &self.mode {
            Mode::Single => {}
            Mode::Raft(raft) => rows.extend(raft.rows()),
            Mode::Classic(classic) => rows.extend(classic.rows()),
        }
        rows
    }

    /// The `host:port` that routes give to clients.
    pub fn advertised_addr(&self) -> String {
        address::join(&self.broker_host, self.advertised_port)
    }

    /// The `host:port` that routes give to gRPC clients, if there is a port for them.
    pub fn grpc_addr(&self) -> Option<String> {
        (self.grpc.port != 0).then(|| match &*self.grpc.group_address {
            "" => address::join(&self.broker_host, self.grpc.advertised_port),
            shared => shared.to_owned(),
        })
    }

    /// Those that it listens on, but for gRPC and an embedded name server.
    pub(super) fn other_ports(&self) -> Vec<u16> {
        let mut ports = vec![self.listen_port, self.vip_port(), self.http.port];
        match &self.mode {
            Mode::Single => {}
            Mode::Classic(_) => ports.push(self.ha_port()),
            Mode::Raft(raft) => ports.push(raft.listen_port),
        }
        ports
    }

    pub fn ha_port(&self) -> u16 {
        match &self.mode {
            Mode::Classic(classic) if classic.port != 0 => classic.port,
            _ => self.listen_port.wrapping_add(1),
        }
    }

    /// The `host:port` that name servers give to slaves. The other modes have none.
    pub fn ha_addr(&self) -> Option<String> {
        let Mode::Classic(classic) = &self.mode else {
            return None;
        };
        let host = Some(&classic.host).filter(|host| !host.is_empty());
        Some(address::join(
            host.unwrap_or(&self.broker_host),
            match classic.advertised_port {
                0 => self.ha_port(),
                mapped => mapped,
            },
        ))
    }

    /// Clients work this port out for themselves, so it cannot be set.
    pub fn vip_port(&self) -> u16 {
        self.listen_port - 2
    }

    /// How long a request may wait in a queue that has this limit.
    pub fn shed_after(&self, limit: Duration) -> Option<Duration> {
        self.fast_failure.then_some(limit)
    }

    fn check_storage(&mut self, file: &mut Reader) {
        let is_read_only = |dir| self.read_only_log_dirs.contains(dir);
        if self.log_dirs.iter().all(is_read_only) {
            let key = match self.log_dirs.is_empty() {
                true => "storePathCommitLog",
                false => "readOnlyCommitLogStorePaths",
            };
            file.fault(key, "the commit log needs a path that is not read-only");
        }
        if self.pooled && self.flush == FlushMode::Sync {
            file.warn(
                "transientStorePoolEnable",
                "inert: it needs ASYNC_FLUSH, outside Raft",
            );
            self.pooled = false;
        }
    }

    fn apply_raft_storage_rules(&mut self, file: &mut Reader) {
        // Raft is safe only if a node never forgets a write that it has confirmed.
        if self.flush == FlushMode::Async && file.has("flushDiskType") {
            file.warn(
                "flushDiskType",
                "SYNC_FLUSH is used: under Raft every write is synced",
            );
        }
        self.flush = FlushMode::Sync;

        if let Some(dirs) = file.get("storePathDLedgerCommitLog", &LocalPaths) {
            if file.has("storePathCommitLog") && dirs != self.log_dirs {
                file.warn(
                    "storePathCommitLog",
                    "inert: storePathDLedgerCommitLog takes its place",
                );
            }
            self.log_dirs = dirs;
        }
    }
}

fn default_broker_name(mode: &Mode) -> String {
    match mode {
        Mode::Single | Mode::Classic(_) => rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
        Mode::Raft(raft) => raft.group.clone(),
    }
}

fn default_namesrv_addrs(file: &mut Reader, config: &BrokerConfig) -> Vec<String> {
    let text = std::env::var_os("NAMESRV_ADDR").unwrap_or_default();
    match Addresses.parse(&text.to_string_lossy()) {
        Ok(addrs) if !addrs.is_empty() => return addrs,
        Ok(_) if let Some(namesrv) = &config.embedded.namesrv => {
            match embedded::name_servers(config, namesrv.listen_port) {
                Ok(addrs) => return addrs,
                Err(message) => file.fault("namesrvAddr", message),
            }
        }
        Ok(_) => file.warn(
            "namesrvAddr",
            "not set, nor is NAMESRV_ADDR: clients will find no route to this broker",
        ),
        Err(message) => file.fault("namesrvAddr", format!("taken from NAMESRV_ADDR: {message}")),
    }
    Vec::new()
}
