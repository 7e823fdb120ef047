//! A group of three under load and faults, on a schedule drawn from a seed.
//!
//! `KEELMQ_SIM_SEEDS=0..1000 cargo test --lib simulation` runs more seeds than the usual few.
//! A seed repeats exactly in a build with `RUSTFLAGS="--cfg tokio_unstable"`. In any other,
//! tokio makes choices of its own, and runs of one seed drift apart. `RUST_LOG` shows the
//! nodes' logs.

mod clients;
mod crash_points;
mod model;
mod nemesis;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::util::SubscriberInitExt;

use self::clients::is_lasting;
use self::crash_points::Trap;
use self::nemesis::{FAULTS, Nemesis};
use self::world::{Journal, World};
use crate::env::sim::{eventually, simulate};
use crate::replication::Replicator;

const USUAL_SEEDS: Range<u64> = 0..4;
const FAULTS_PER_SEED: usize = 8;
const MAX_FAULTS_TO_REACH_ALL_POINTS: usize = 500;

/// Runs `script` against a group under load, heals the group, and checks what is left.
fn run(seed: u64, script: impl AsyncFnOnce(&World, &Nemesis)) -> Result<Rc<Journal>, String> {
    let _logging = EnvFilter::try_from_default_env().ok().map(|filter| {
        let format = tracing_subscriber::fmt().without_time().with_ansi(false);
        format
            .with_env_filter(filter)
            .with_test_writer()
            .set_default()
    });
    let journal = Rc::<Journal>::default();
    let ended = simulate(seed, async {
        let world = World::start(journal.clone());
        world.create_topics().await;
        // A wiped node is known for one only by those that have met it.
        eventually("the nodes have met", async || {
            let met = |it: &Rc<world::Process>| it.node.raft.census().borrow().heard.len() == 3;
            (world.processes().into_iter().filter(met).count() == 3).then_some(())
        })
        .await;
        let (clients, nemesis) = (world.start_clients(), Nemesis::new(world.clone()));
        script(&world, &nemesis).await;
        nemesis.heal().await;
        drop(clients);
        check_outcome(&world).await;
        world.note("all nodes lose power");
        world.hosts.iter().for_each(world::Host::cut_power);
        check_outcome(&world).await;

        let (reached, listed) = (&world.traps.lock().reached, crash_points::listed());
        let unlisted: Vec<_> = reached.difference(&listed).collect();
        assert!(unlisted.is_empty(), "unlisted crash points: {unlisted:?}");
    });
    ended.map(|()| journal.clone()).map_err(|failure| {
        let story = journal.story.borrow().join("\n");
        format!("{story}\nseed {seed} failed: {failure}")
    })
}

/// Every node takes a send, reaches the same state, and serves every message that was kept.
async fn check_outcome(world: &World) {
    for (number, host) in world.hosts.iter().enumerate() {
        let send = async || world.send_one(&*host.process()?).await;
        eventually(&format!("node {number} takes a send"), send).await;
    }
    let ends = eventually("the nodes agree and serve all they hold", async || {
        let processes = world.processes();
        processes.get(2)?.catch_up().await?;
        let bounds = processes[2].bounds();
        let end = processes[2].node.machine.view().end;
        for process in &processes {
            process.catch_up().await?;
            for (queue, offsets) in process.bounds() {
                if is_lasting(queue) {
                    world.model.borrow().saw_floor(queue, offsets.start);
                }
                world.read(process, queue, offsets).await?;
            }
        }
        let images: Vec<_> = processes.iter().map(|it| it.node.machine.view()).collect();
        images.iter().all(|image| image.end == end).then(|| {
            for image in &images[1..] {
                assert_eq!(image.state, images[0].state, "the states differ");
                assert_eq!(image.members, images[0].members, "the members differ");
            }
            let lasting = bounds.into_iter().filter(|&(queue, _)| is_lasting(queue));
            lasting.map(|(queue, it)| (queue, it.end)).collect()
        })
    })
    .await;
    world.model.borrow().check_history(&ends);
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("KEELMQ_SIM_SEEDS") else {
        return USUAL_SEEDS;
    };
    let parse = |(from, to): (&str, &str)| Some(from.trim().parse().ok()?..to.trim().parse().ok()?);
    let seeds = text.split_once("..").and_then(parse);
    let seeds = seeds.filter(|seeds| !seeds.is_empty());
    seeds.unwrap_or_else(|| panic!("KEELMQ_SIM_SEEDS is {text:?}, not a range like 0..1000"))
}

#[test]
fn random_faults_break_no_promise() {
    let (mut failed, mut totals) = (Vec::new(), BTreeMap::<_, u64>::new());
    for seed in seeds() {
        let ended = run(seed, async |_, nemesis| {
            // A few kinds at a time meet each other more often than all of them would.
            let mut faults = FAULTS;
            fastrand::shuffle(&mut faults);
            let faults = &faults[..fastrand::usize(2..=faults.len())];
            for _ in 0..FAULTS_PER_SEED {
                nemesis.inflict(*fastrand::choice(faults).unwrap()).await;
            }
        });
        match ended {
            Ok(journal) => {
                for (what, count) in journal.counts.take() {
                    *totals.entry(what).or_default() += count;
                }
            }
            Err(report) => {
                println!("{report}\n");
                failed.push(seed);
            }
        }
    }
    println!("seeds {:?}: {totals:#?}", seeds());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// Sets a trap at every point, and goes on with faults until each has caught a node.
fn crash_at_every_point(cut_power: bool) {
    let ended = run(seeds().start, async |world, nemesis| {
        world.traps_cut_power.set(Some(cut_power));
        world.traps.lock().set = crash_points::listed().into_iter().map(Trap::At).collect();
        let faults = FAULTS
            .into_iter()
            .filter(|it| !matches!(it, nemesis::Fault::CrashPoint));
        for fault in faults.cycle().take(MAX_FAULTS_TO_REACH_ALL_POINTS) {
            nemesis.inflict(fault).await;
            if !(world.traps.lock().set.iter()).any(|trap| matches!(trap, Trap::At(_))) {
                return;
            }
        }
        panic!("never reached: {:?}", world.traps.lock().set);
    });
    ended.unwrap_or_else(|report| panic!("{report}"));
}

#[test]
fn a_power_cut_at_any_crash_point_breaks_no_promise() {
    crash_at_every_point(true);
}

#[test]
fn a_kill_at_any_crash_point_breaks_no_promise() {
    crash_at_every_point(false);
}
