//! Fuzz targets, one for each family of parsers.
//!
//! They are a module of the library because its parsers are private. Only the `fuzzing` feature
//! and the tests compile them.

mod accounts;
mod filters;
mod http2;
mod log_files;
mod messages;
mod peers;
mod remoting;
mod settings;

pub struct Target {
    pub name: &'static str,
    /// Panics on a fault. Says whether the input was well formed.
    pub run: fn(&[u8]) -> bool,
    /// Well-formed inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: &[Target] = &[
    remoting::FRAMES,
    remoting::JSON,
    messages::RECORDS,
    filters::FILTERS,
    log_files::ENTRIES,
    log_files::STORE,
    settings::SETTINGS,
    accounts::ACCOUNTS,
    peers::PEERS,
    http2::HEADERS,
];

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}

#[cfg(test)]
#[test]
fn each_target_accepts_its_seeds_and_survives_changes_to_them() {
    let mut random = fastrand::Rng::with_seed(1);
    for target in TARGETS {
        let mut refused = 0;
        for seed in (target.seeds)() {
            let shown = seed.escape_ascii();
            assert!((target.run)(&seed), "{} refuses {shown}", target.name);
            for _ in 0..12 {
                let mut changed = seed.clone();
                changed.truncate(random.usize(1..=2 * seed.len()));
                let at = random.usize(..changed.len());
                changed[at] = random.u8(..);
                refused += usize::from(!(target.run)(&changed));
            }
        }
        assert!(refused > 0, "{} refuses nothing", target.name);
    }
}
