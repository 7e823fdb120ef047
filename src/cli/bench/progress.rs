//! The progress bar, which is drawn only if standard error is a terminal.

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::tally::{Nanos, SECOND};

const STEPS: u64 = 1000;
const REDRAW_GAP: Nanos = SECOND / 4;

pub struct Progress {
    bar: ProgressBar,
    /// The time and the count of messages when it was last drawn.
    drawn: (Nanos, u64),
}

impl Progress {
    pub fn new(phase: &'static str, now: Nanos, messages: u64) -> Self {
        let style = ProgressStyle::with_template("{prefix:12} {wide_bar} {percent:>3}% {msg:>16}");
        let bar = ProgressBar::new(STEPS)
            .with_style(style.expect("the template is valid"))
            .with_prefix(phase)
            .with_finish(ProgressFinish::AndClear);
        Self {
            bar,
            drawn: (now, messages),
        }
    }

    pub fn show(&mut self, now: Nanos, messages: u64, done: u64, total: u64) {
        let (then, before) = self.drawn;
        if now >= then + REDRAW_GAP {
            let rate = (messages - before) as f64 * SECOND as f64 / (now - then) as f64;
            let share = done as f64 / total.max(1) as f64;
            self.bar.set_position((share * STEPS as f64) as u64);
            self.bar
                .set_message(format!("{} msg/s", HumanCount(rate as u64)));
            self.drawn = (now, messages);
        }
    }
}
