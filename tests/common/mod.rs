//! What process-level tests share. Nothing here uses the product's code, so a fault in its
//! codecs cannot cancel itself out.

pub mod daemon;
pub mod ports;
pub mod process;
pub mod wire;

use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// On the disk of the build. The system's own may be in memory, where syncs do nothing, and empty.
pub fn scratch_dir() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
