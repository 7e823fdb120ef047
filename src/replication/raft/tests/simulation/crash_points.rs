//! Every change that a node makes to its disk, and the traps that crash it just before one.

use std::collections::BTreeSet;

/// Written as a draft that is then renamed.
const REPLACED_FILES: [&str; 7] = [
    "anchor", "base", "ckpt", "manifest", "peers", "start", "vote",
];
const OTHER_POINTS: [(&str, &[&str]); 6] = [
    ("allocate", &["reserve"]),
    ("create", &["idx", "log", "marks", "reserve", "slots"]),
    ("write", &["idx", "log", "marks", "slots"]),
    ("cut", &["idx", "log"]),
    (
        "remove",
        &["anchor", "ckpt", "idx", "log", "queue", "spare"],
    ),
    // `s` is the store's root.
    (
        "sync",
        &[
            "log",
            "marks",
            "slots",
            "s/",
            "commitlog/",
            "queue/",
            "state/",
        ],
    ),
];

pub fn listed() -> BTreeSet<String> {
    let replacing = ["create", "cut", "write", "sync", "rename"];
    let replacing = replacing.map(|operation| (operation, &REPLACED_FILES[..]));
    (replacing.into_iter().chain(OTHER_POINTS))
        .flat_map(|(operation, kinds)| kinds.iter().map(move |kind| format!("{operation} {kind}")))
        .collect()
}

#[derive(Debug)]
pub enum Trap {
    /// For the first node that gets there.
    At(String),
    /// For this node, once it has made so many more changes.
    After { node: usize, changes: u32 },
}

#[derive(Default)]
pub struct Traps {
    pub set: Vec<Trap>,
    pub reached: BTreeSet<String>,
    /// Where each node has just crashed.
    pub sprung: [Option<String>; 3],
}

impl Traps {
    pub fn spring(&mut self, number: usize, point: &str) -> bool {
        if !self.reached.contains(point) {
            self.reached.insert(point.to_owned());
        }
        let sprung = self.set.iter_mut().position(|trap| match trap {
            Trap::At(awaited) => awaited == point,
            Trap::After { node, changes } if *node == number => {
                *changes = changes.saturating_sub(1);
                *changes == 0
            }
            Trap::After { .. } => false,
        });
        if let Some(index) = sprung {
            self.set.remove(index);
            self.sprung[number] = Some(point.to_owned());
        }
        sprung.is_some()
    }
}
