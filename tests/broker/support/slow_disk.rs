//! A disk that hangs on request.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::requests::{pull, put_topic};
use super::{PATIENT, wait_for_own_topics};
use crate::common::daemon::Daemon;
use crate::common::wire::Peer;

/// Ends when it is dropped.
pub struct Stall(PathBuf);

impl Drop for Stall {
    fn drop(&mut self) {
        fs::remove_file(&self.0).unwrap();
    }
}

/// `call` is `sync`, `write` or `read`.
pub fn stall(node: &Daemon, call: &str) -> Stall {
    let marker = node.path(&format!("stall-{call}"));
    fs::write(&marker, "").unwrap();
    Stall(marker)
}

/// From the next start on.
pub fn attach(node: &mut Daemon) {
    let library = node.path("slow_disk.so");
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/broker/support/slow_disk.c"
    );
    let mut compile = Command::new("cc");
    compile.args([
        "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", source, "-o",
    ]);
    assert!(compile.arg(&library).status().unwrap().success());
    node.run_under(&["env", &format!("LD_PRELOAD={}", library.display())]);
}

/// Like `single`. The topic and the group `G` are made before `settings` can fail that.
pub fn single_on_slow_disk(settings: &str) -> (Daemon, Peer) {
    let mut broker = Daemon::broker();
    broker.set(PATIENT).start();
    wait_for_own_topics(&broker);
    broker.connect().call(&put_topic("T", 2)).ok();
    broker.connect().call(&pull("T", 0, 0)).has_code(19);
    broker.stop();
    attach(&mut broker);
    broker.set(settings).start();
    let peer = broker.connect();
    (broker, peer)
}
