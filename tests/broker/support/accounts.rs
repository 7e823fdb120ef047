//! Servers with access control, and clients that sign. A name's secret is `NAME-s3cret`.

use std::fs;

use super::PATIENT;
use super::requests::{put_topic, topic_config};
use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::Peer;

/// Part of every secret, and of nothing else.
pub const SECRET_MARK: &str = "s3cret";

pub const ACCOUNTS: &str = "\
accounts:
  - accessKey: admin
    secretKey: admin-s3cret
    admin: true
  - accessKey: writer
    secretKey: writer-s3cret
    topicPerms: [T=PUB, '%LMQ%mine=PUB']
  - accessKey: reader
    secretKey: reader-s3cret
    topicPerms: [T=SUB]
    groupPerms: [G=SUB]
  - accessKey: light
    secretKey: light-s3cret
    topicPerms: ['%LMQ%mine=SUB']
    groupPerms: [G=SUB]
  - accessKey: other
    secretKey: other-s3cret
    defaultTopicPerm: PUB|SUB
    defaultGroupPerm: SUB
    topicPerms: [T=DENY, '%LMQ%mine=DENY', RMQ_SYS_TRACE_TOPIC=DENY]
    groupPerms: [G=DENY]
";

/// Before or after it starts.
pub fn write_accounts(server: &Daemon, yaml: impl AsRef<[u8]>) {
    fs::create_dir_all(server.path("conf")).unwrap();
    fs::write(server.path("conf/plain_acl.yml"), yaml).unwrap();
}

/// Turns access control on for the next start, with [`ACCOUNTS`].
pub fn protect(server: &mut Daemon) -> &mut Daemon {
    write_accounts(server, ACCOUNTS);
    server.set("aclEnable=true aclFile=conf/plain_acl.yml")
}

pub fn as_user(server: &Daemon, name: &str) -> Peer {
    let secret = format!("{name}-{SECRET_MARK}");
    server.connect().signing_as(name, &secret)
}

/// As [`super::single`], with [`ACCOUNTS`]. The connection is the admin's.
pub fn protected(settings: &str) -> (Daemon, Peer) {
    let mut broker = Daemon::broker();
    protect(&mut broker).set(PATIENT).set(settings).start();
    let mut admin = as_user(&broker, "admin");
    wait_until("the broker's own topics", || {
        admin.call(&topic_config("broker-a")).code() == 0
    });
    admin.call(&put_topic("T", 2)).ok();
    (broker, admin)
}
