//! The faults.
//!
//! Only one node of a run, the victim, ever loses synced data. No group of three can promise
//! anything once two have.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;

use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use super::crash_points::{self, Trap};
use super::world::{World, millis};
use crate::replication::{GroupChange, Progress, Replicator};
use crate::store::log::synced_mark;

const SEGMENT_HEADER_BYTES: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    PowerCut,
    PowerCutEverywhere,
    PowerCutInRecovery,
    /// What the first process left unsynced, the second must not rely on.
    KillThenPowerCut,
    CrashPoint,
    Isolation,
    OneWayPartition,
    BrokenLink,
    FailingSyncs,
    Damage,
    Wipe,
    LeaderTransfer,
}

pub const FAULTS: [Fault; 12] = [
    Fault::PowerCut,
    Fault::PowerCutEverywhere,
    Fault::PowerCutInRecovery,
    Fault::KillThenPowerCut,
    Fault::CrashPoint,
    Fault::Isolation,
    Fault::OneWayPartition,
    Fault::BrokenLink,
    Fault::FailingSyncs,
    Fault::Damage,
    Fault::Wipe,
    Fault::LeaderTransfer,
];

pub struct Nemesis {
    world: Rc<World>,
    victim: usize,
    /// The operator who is bringing the wiped victim back.
    replacement: Cell<Option<JoinHandle<()>>>,
}

fn base_of(segment: &Path) -> u64 {
    let stem = segment.file_stem().and_then(|stem| stem.to_str());
    stem.and_then(|stem| stem.parse().ok()).unwrap()
}

impl Nemesis {
    pub fn new(world: Rc<World>) -> Self {
        Self {
            world,
            victim: fastrand::usize(..3),
            replacement: Cell::new(None),
        }
    }

    /// Faults overlap: a node may still be down, or cut off, when the next one comes.
    pub async fn inflict(&self, fault: Fault) {
        let world = &self.world;
        if fastrand::u8(..3) > 0 {
            world.note("the network is whole");
            world.net.heal();
        }
        let node = match fault {
            Fault::Damage | Fault::Wipe => self.victim,
            _ => (world.leader().filter(|_| fastrand::bool())).unwrap_or(fastrand::usize(..3)),
        };
        let (host, others) = (&world.hosts[node], [(node + 1) % 3, (node + 2) % 3]);
        let cut = |from: usize, to: usize| {
            world.note(format!("nothing passes from {from} to {to}"));
            world.net.cut(&from.to_string(), &to.to_string());
        };
        let set_trap = |trap| world.traps.lock().set.push(trap);
        world.note(format!("{fault:?}, node {node}"));
        match fault {
            Fault::PowerCut => {
                host.down_until.set(Some(Instant::now() + millis(0..2500)));
                host.cut_power();
            }
            Fault::PowerCutEverywhere => {
                for host in &world.hosts {
                    host.down_until.set(Some(Instant::now() + millis(0..600)));
                    host.cut_power();
                }
            }
            Fault::PowerCutInRecovery => {
                host.cut_power();
                for _ in 0..2 {
                    let changes = fastrand::u32(1..16);
                    set_trap(Trap::After { node, changes });
                }
            }
            Fault::KillThenPowerCut => {
                let (changes, halted) = (fastrand::u32(1..40), host.disk.halted());
                set_trap(Trap::After { node, changes });
                let _ = timeout(millis(500..501), halted.cancelled()).await;
                sleep(millis(50..400)).await;
                world.note(format!("node {node} loses power"));
                host.cut_power();
            }
            Fault::CrashPoint => {
                for _ in 0..3 {
                    set_trap(Trap::At(fastrand::choice(crash_points::listed()).unwrap()));
                }
            }
            Fault::Isolation => {
                for other in others {
                    cut(node, other);
                    cut(other, node);
                }
            }
            Fault::OneWayPartition => match fastrand::bool() {
                true => others.into_iter().for_each(|other| cut(node, other)),
                false => others.into_iter().for_each(|other| cut(other, node)),
            },
            Fault::BrokenLink => {
                cut(node, others[0]);
                cut(others[0], node);
            }
            Fault::FailingSyncs if host.process().is_none() => {}
            Fault::FailingSyncs => {
                host.syncs_fail.set(true);
                host.disk.fail_syncs();
            }
            Fault::Damage => {
                let damaged = match fastrand::u8(..4) {
                    0 => self.damage_base(),
                    _ => self.damage_log(),
                };
                // A running node serves its recent entries from memory.
                if damaged.is_some() && fastrand::u8(..4) > 0 {
                    host.cut_power();
                }
            }
            Fault::Wipe => {
                host.disk.wipe();
                host.damaged.set(false);
                let replacement = spawn_local(replace(world.clone(), node as u32));
                if let Some(earlier) = self.replacement.replace(Some(replacement)) {
                    earlier.abort();
                }
            }
            Fault::LeaderTransfer => {
                let (process, number) = (world.any_process().await, others[0] as u32);
                let world = world.clone();
                spawn_local(async move {
                    let transfer = process
                        .node
                        .raft
                        .manage(GroupChange::TransferLead { number });
                    if let Some(Ok(Progress::Working(_))) = process.answer(transfer).await {
                        world.count("leader transfers");
                    }
                });
            }
        }
        sleep(millis(50..1000)).await;
    }

    /// Stays below the synced mark. Damage above it cannot be told from a torn write.
    fn damage_log(&self) -> Option<()> {
        let host = &self.world.hosts[self.victim];
        let mark = synced_mark(host.process()?.node.machine.dir()).ok()?.0;
        let segments = host.disk.find(".log");
        let index = fastrand::choice(0..segments.partition_point(|it| base_of(it) < mark))?;
        let (path, next) = (&segments[index], segments.get(index + 1));
        let end = next.map_or(u64::MAX, |next| base_of(next));
        let len = (SEGMENT_HEADER_BYTES + end.min(mark) - base_of(path)) as usize;
        let from = fastrand::usize(..len);
        let zeroed = fastrand::usize(1..=len - from);
        let how = match fastrand::u8(..if end <= mark { 4 } else { 2 }) {
            0 => {
                let flip =
                    |it: &mut Vec<u8>| it.iter_mut().skip(from).take(1).for_each(|b| *b ^= 4);
                host.disk.damage(path, flip);
                "has a bit flipped"
            }
            1 => {
                let zero =
                    |it: &mut Vec<u8>| it.iter_mut().skip(from).take(zeroed).for_each(|b| *b = 0);
                host.disk.damage(path, zero);
                "is zeroed in part"
            }
            2 => {
                host.disk.damage(path, |bytes| bytes.truncate(from));
                "is cut short"
            }
            _ => {
                host.disk.delete(path);
                "is deleted"
            }
        };
        host.damaged.set(true);
        self.world.note(format!("{path:?} {how} (offset {from})"));
        self.world.count("segments damaged");
        Some(())
    }

    fn damage_base(&self) -> Option<()> {
        let host = &self.world.hosts[self.victim];
        let path = host.disk.find("base").pop()?;
        let kept = fastrand::usize(..12);
        host.disk.damage(&path, |bytes| bytes.truncate(kept));
        self.world.note(format!("{path:?} is cut short"));
        self.world.count("bases damaged");
        Some(())
    }

    /// Ends all faults, and returns once the group has three voters again.
    pub async fn heal(&self) {
        self.world.note("all faults end");
        self.world.net.heal();
        self.world.traps.lock().set.clear();
        if let Some(replacement) = self.replacement.take() {
            let replaced = timeout(std::time::Duration::from_secs(60), replacement).await;
            assert!(replaced.is_ok(), "the wiped node was never replaced");
        }
    }
}

async fn replace(world: Rc<World>, number: u32) {
    loop {
        sleep(millis(50..400)).await;
        let process = world.any_process().await;
        let step = process.node.raft.manage(GroupChange::Replace { number });
        match process.answer(step).await {
            Some(Ok(Progress::Done(_))) => break,
            Some(Ok(Progress::Refused(cause))) => panic!("replacing was refused: {cause}"),
            _ => {}
        }
    }
    world.note(format!("node {number} is replaced"));
    world.count("nodes replaced");
}
