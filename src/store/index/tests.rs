use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::run::Run;
use super::{Index, Mark, Posting, Search};
use crate::env::sim::SimDisk;
use crate::env::{Disk, DiskFile};
use crate::store::log::{Boundary, Position};
use crate::store::{Directory, Identity, Layout};

const HOT: u64 = 0x7000 << 48;

async fn open(disk: &SimDisk) -> Arc<Index> {
    let disk = Arc::new(disk.mount());
    let store = Directory::open(disk.clone(), Layout::under("/s"), Identity::Single).unwrap();
    let index = Index::new(disk, &store, usize::MAX);
    index.load(Position(0), async |_| true).await.unwrap();
    index
}

/// Gives each posting the next position.
fn add(index: &Index, keys: impl IntoIterator<Item = (u64, i64)>) -> Vec<Posting> {
    let from = index.mark();
    let place = |((hash, millis), position)| Posting {
        hash,
        millis,
        position: Position(position),
    };
    let postings: Vec<_> = keys.into_iter().zip(from.position.0..).map(place).collect();
    let position = from.position + postings.len() as u64;
    index.extend(from, &postings, Mark { position, ..from });
    postings
}

fn search(hash: u64, millis: Range<i64>, floor: u64) -> Search {
    Search {
        newest: Posting {
            hash,
            millis: millis.end - 1,
            position: Position(u64::MAX),
        },
        since: millis.start,
        floor: Position(floor),
        limit: 64,
    }
}

fn expire(index: &Index, floor: u64) {
    index.expire(Boundary {
        after: None,
        position: Position(floor),
    });
}

#[tokio::test]
async fn searches_agree_with_a_plain_list_through_merges_expiry_and_clock_steps() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let index = open(&SimDisk::default()).await;
        let (mut all, mut now, mut floor) = (Vec::new(), 1000, 0);
        let hashes: Vec<_> = (0..40).map(|_| rng.u64(..)).chain([0, u64::MAX]).collect();
        for _ in 0..30 {
            now -= rng.i64(0..2) * rng.i64(0..150);
            let count = [0, 1, 170, 340, 700][rng.usize(..5)];
            let key = |_| {
                now += rng.i64(0..2);
                let hash = [hashes[0], hashes[rng.usize(..42)], rng.u64(..)][rng.usize(..3)];
                (hash, now)
            };
            all.extend(add(&index, (0..count).map(key)));
            if rng.u8(..4) > 0 {
                index.flush().await.unwrap();
            }
            if rng.u8(..6) == 0 {
                floor = rng.u64(floor..=index.mark().position.0);
                expire(&index, floor);
            }
            index.tidy().await.unwrap();
            for hash in [hashes[0], 0, u64::MAX, hashes[rng.usize(..42)], rng.u64(..)] {
                let since = rng.i64(-3000..now.max(0) + 1);
                let millis = since..since + rng.i64(1..6000);
                let mut expected = all.clone();
                expected.retain(|it| {
                    it.hash == hash && millis.contains(&it.millis) && it.position.0 >= floor
                });
                expected.sort_by(|a, b| b.cmp(a));
                expected.truncate(64);
                let found = index.search(search(hash, millis, floor), Position(0)).await;
                assert_eq!(found.unwrap(), Some(expected), "seed {seed}");
            }
        }
    }
}

#[tokio::test]
async fn runs_stay_few_and_expired_postings_leave_the_disk() {
    let disk = SimDisk::default();
    let index = open(&disk).await;
    let stored = || -> u64 { index.inner.lock().runs.iter().map(|it| it.postings()).sum() };
    for round in 0..300 {
        // Sizes that a rule by tiers of equal runs would never merge.
        let count = if round % 4 == 0 { 100 } else { 1 };
        add(&index, (0..count).map(|hash| (hash, 0)));
        index.flush().await.unwrap();
        index.tidy().await.unwrap();
        assert!(disk.find(".run").len() <= 16, "round {round}");
    }
    let end = index.mark().position.0;
    assert_eq!(stored(), end);
    for floor in (0..=end).step_by(500).chain([end]) {
        expire(&index, floor);
        index.tidy().await.unwrap();
        assert!((end - floor..=2 * (end - floor)).contains(&stored()));
    }
    assert!(disk.find(".run").is_empty());
}

/// A file that counts its reads.
struct Counting(Box<dyn DiskFile>, AtomicU64);

impl DiskFile for Counting {
    fn read_cached(&self, _: &mut [u8], _: u64) -> io::Result<()> {
        unreachable!()
    }

    fn expect_random_reads(&self) -> io::Result<()> {
        unreachable!()
    }

    fn evict(&self, _: u64) -> io::Result<()> {
        unreachable!()
    }

    fn lock_pages(&self) -> io::Result<Box<dyn Send + Sync>> {
        unreachable!()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.read_at(buffer, offset)
    }

    fn len(&self) -> io::Result<u64> {
        self.0.len()
    }

    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        self.0.write_at(parts, offset)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.0.allocate(len)
    }

    fn cut(&self, len: u64) -> io::Result<()> {
        self.0.cut(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

#[tokio::test]
async fn a_search_reads_few_blocks_even_of_a_hot_key_that_has_mostly_expired() {
    let disk = SimDisk::default();
    let index = open(&disk).await;
    let mut rng = fastrand::Rng::with_seed(1);
    let even = add(&index, (0..100_000).map(|millis| (rng.u64(..), millis)));
    index.flush().await.unwrap();
    let hash = |millis| if millis % 10 == 0 { rng.u64(..) } else { HOT };
    add(&index, (0..100_000).map(hash).zip(0..));
    index.flush().await.unwrap();

    let runs = index.inner.lock().runs.clone();
    let cost = |run: &Run, search: Search| {
        let file = Counting(disk.mount().open(&run.path).unwrap(), AtomicU64::new(0));
        let found = run.search_in(&file, &search).unwrap();
        (found.len(), file.1.into_inner())
    };
    let mut reads = 0;
    for posting in &even[..100] {
        let (found, blocks) = cost(&runs[0], search(posting.hash, 0..i64::MAX, 0));
        assert_eq!(found, 1);
        reads += blocks;
    }
    assert!(reads <= 300, "{reads}");
    for (search, expected) in [
        (search(HOT, 0..i64::MAX, 0), 64),
        (search(HOT, 500..510, 0), 9),
        (search(HOT, 0..i64::MAX, 199_990), 9),
        (search(HOT, 0..90_000, 199_990), 0),
    ] {
        let (found, blocks) = cost(&runs[1], search);
        assert!(found == expected && blocks <= 20, "{found}, {blocks}");
    }
}

#[tokio::test]
async fn a_merge_that_meets_damage_moves_the_mark_back_to_the_last_good_run() {
    let disk = SimDisk::default();
    let index = open(&disk).await;
    for _ in 0..4 {
        add(&index, [(1, 0); 10]);
        index.flush().await.unwrap();
    }
    disk.edit(&disk.find(".run")[2], |bytes| bytes[5000] ^= 1);
    index.tidy().await.unwrap();
    assert_eq!(index.mark().position, Position(20));
    assert_eq!(disk.find(".run").len(), 2);
    let found = index.search(search(1, 0..1, 0), Position(40)).await;
    assert_eq!(found.unwrap(), None);
}
