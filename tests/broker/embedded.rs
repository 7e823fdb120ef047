//! The example of a broker with a hook, as a process. `cargo test` builds it.

use std::path::Path;

use crate::common::daemon::Daemon;
use crate::support::position;
use crate::support::requests::*;

#[test]
fn the_hook_may_refuse_a_send_and_sees_each_step() {
    let program = Path::new(env!("CARGO_BIN_EXE_keelmq")).with_file_name("examples/embedded");
    assert!(
        program.exists(),
        "run `cargo build --example embedded` first"
    );
    let mut broker = Daemon::broker();
    broker.run_as(program).start();
    let mut peer = broker.connect();
    peer.insist(&put_topic("T", 1)).ok();
    peer.call(&send("T", 0, "m"))
        .refused(13, "messages to T need a key");
    let sent = peer.insist(&send_with("now", &[("KEYS", "k1")])).ok();
    peer.insist(&send_with("later", &[("KEYS", "k2"), ("DELAY", "18")]))
        .ok();
    peer.insist(&pull("T", 0, 0)).ok();
    peer.insist(&send_back(position(&sent), 0)).ok();
    for line in [
        r#"stored "k1", 3 bytes, for T/0"#,
        r#"stored "k2", 5 bytes, for T/0"#,
        r#"G got "k1""#,
        r#"G failed on "k1""#,
    ] {
        broker.wait_for_log(line);
    }
    broker.press_ctrl_c();
    broker.wait_for_clean_exit();
}
