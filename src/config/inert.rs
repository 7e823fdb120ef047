//! Why a RocketMQ key has no effect, where keelmq gets its benefit another way.

#[rustfmt::skip]
const REASONS: &[(&str, &[&str])] = &[
    ("every stored byte is verified whenever it is read", &["forceVerifyPropCRC", "checkCRCOnRecover"]),
    ("the kernel is asked at each read whether it has the bytes, so nothing is scanned or guessed", &[
        "coldDataScanEnable", "timerColdDataCheckIntervalMs", "sampleSteps", "accessMessageInMemoryHotRatio",
    ]),
    ("coldCtrStrategyEnable has one strategy: groups share what globalColdReadThreshold leaves", &[
        "usePIDColdCtrStrategy",
    ]),
    ("consume queues are synced with each checkpoint (checkpointIntervalMillis), and the log replays the rest", &[
        "flushIntervalConsumeQueue", "flushConsumeQueueLeastPages", "flushConsumeQueueThoroughInterval",
    ]),
    ("offsets and timer progress are entries of the log, and are flushed with it", &[
        "flushConsumerOffsetInterval", "flushDelayOffsetInterval",
    ]),
    ("these files grow as they are filled, and need no size", &[
        "mappedFileSizeConsumeQueue", "maxHashSlotNum", "maxIndexNum",
    ]),
    ("expired segments are deleted in the background, and no reader can hold one back", &[
        "deleteCommitLogFilesInterval", "deleteConsumeQueueFilesInterval", "deleteFileBatchMax",
        "destroyMapedFileIntervalForcibly", "redeleteHangedFileInterval",
    ]),
    ("timers are kept in memory, to the millisecond", &["timerWarmEnable", "timerPrecisionMs", "timerRollWindowSlot"]),
    ("a slave always gets the whole retained log", &["syncFromLastFile"]),
    ("a slave never corrects a consumer's offset, since it may merely lag", &["offsetCheckInSlave"]),
    ("a transaction's end is never shed for waiting; it does not queue behind sends", &[
        "waitTimeMillsInTransactionQueue",
    ]),
    ("lite pulls queue with other pulls; see waitTimeMillsInPullQueue", &["waitTimeMillsInLitePullQueue"]),
    ("a read is checked and given its offsets, so it is always copied", &["transferMsgByHeap"]),
    ("it belongs to controller mode or to slaves that act as masters; Raft takes their place", &[
        "asyncLearner", "haMaxTimeSlaveNotCatchup", "enableRemoteEscape",
    ]),
    ("certificates are always verified, and none is made up; tls.server.need.client.auth asks for clients'", &[
        "tls.server.authClient", "tls.client.authServer", "tls.test.mode.enable",
    ]),
    ("due messages are always delivered in batches", &["enableScheduleAsyncDeliver"]),
    ("nodes prove themselves with certificates; see peerTlsMode", &["innerClientAuthenticationCredentials"]),
    ("aclEnable=true keeps the accounts of plain_acl.yml working beside the users", &["migrateAuthFromV1Enabled"]),
    ("no request is exempt from access control", &["authenticationWhitelist", "authorizationWhitelist"]),
    ("a request can change only a few listed keys, and no path", &["configBlackList"]),
    ("a stop is always graceful; see shutdownGraceMillis", &["enableShutdownGracefully", "shutdownWaitTimeSeconds"]),
];

pub fn reason(key: &str) -> &'static str {
    let found = REASONS.iter().find(|(_, keys)| keys.contains(&key));
    found.map_or("it has no effect on this broker", |(reason, _)| reason)
}
