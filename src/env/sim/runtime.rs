//! Running on one thread and in simulated time, which jumps ahead whenever all tasks wait.
//!
//! Every random choice comes from the thread's `fastrand`, which the seed sets. The exception is
//! tokio's own, such as the order in which `select!` polls: it can be seeded only in a build
//! with `--cfg tokio_unstable`.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::time::Duration;

use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{Instant, sleep};

use crate::env::Clock;

thread_local! {
    static RUNNING: Cell<bool> = const { Cell::new(false) };
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn is_running() -> bool {
    RUNNING.get()
}

/// Runs `main` to its end, or until any task panics: tokio would let that pass in silence.
pub fn simulate(seed: u64, main: impl Future<Output = ()>) -> Result<(), String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match is_running() {
            true => FIRST_PANIC.with_borrow_mut(|first| {
                first.get_or_insert_with(|| panic.to_string());
            }),
            false => usual(panic),
        }));
    });
    let mut builder = tokio::runtime::Builder::new_current_thread();
    #[cfg(tokio_unstable)]
    builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_be_bytes()));
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    fastrand::seed(seed);
    RUNNING.set(true);
    let _ = panic::catch_unwind(AssertUnwindSafe(move || {
        LocalSet::new().block_on(&runtime, async {
            let panicked = async {
                while FIRST_PANIC.with_borrow(Option::is_none) {
                    sleep(Duration::from_millis(100)).await;
                }
            };
            tokio::select! {
                () = main => {}
                () = panicked => {}
            }
        });
    }));
    RUNNING.set(false);
    FIRST_PANIC.take().map_or(Ok(()), Err)
}

/// Like a blocking thread, the work goes on if its caller loses interest.
pub fn spawn_disk_work<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    tokio::spawn(async {
        disk_delay().await;
        let result = work();
        disk_delay().await;
        result
    })
}

/// Now and then long enough to count as a hung disk.
pub async fn disk_delay() {
    delay(match fastrand::u32(..2000) {
        0 => 2000,
        1..40 => 80,
        _ => 3,
    })
    .await;
}

pub(super) async fn network_delay() {
    delay(if fastrand::u32(..100) == 0 { 80 } else { 2 }).await;
}

/// The peers of a process that was killed hear of it at once, unlike those of a dead machine.
pub(super) async fn closing_delay() {
    delay(if fastrand::bool() { 3000 } else { 2 }).await;
}

async fn delay(max_millis: u64) {
    let millis = fastrand::u64(..=max_millis);
    if is_running() && millis > 0 {
        sleep(Duration::from_millis(millis)).await;
    }
}

/// Simulated time as one node's wall clock shows it.
pub struct SimClock {
    pub epoch: Instant,
    pub skew_millis: i64,
}

impl Clock for SimClock {
    fn now_millis(&self) -> i64 {
        self.epoch.elapsed().as_millis() as i64 + self.skew_millis
    }
}
