//! Random pops and verdicts, against a model that keeps every message's fate.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::*;
use crate::codec;
use crate::env::sim::SimDisk;
use crate::protocol::body::SubscriptionGroupConfig;
use crate::state::tests::{commit, put_topic, send, start};
use crate::state::{Machine, OffsetCommit, Operation};

const QUEUE: QueueKey = QueueKey {
    topic_id: 0,
    queue_id: 0,
};
const MESSAGES: u64 = 60;

fn source() -> Source {
    let (group, topic) = ("G".into(), "T".into());
    Source { group, topic }
}

struct Bench(Arc<Machine>);

impl Bench {
    async fn new() -> Self {
        let machine = start(&SimDisk::default()).await.unwrap();
        let (name, settings) = ("G".into(), SubscriptionGroupConfig::default().into());
        let group = Operation::PutGroup { name, settings }.into();
        commit(&machine, 0, &[put_topic("T", 1), group]).await;
        for _ in 0..MESSAGES / 20 {
            commit(&machine, 0, &[send("T", 0, &["m"; 20])]).await;
        }
        Self(machine)
    }

    async fn apply(&self, operation: Operation) -> Done {
        commit(&self.0, 0, &[operation.into()])
            .await
            .remove(0)
            .unwrap()
    }

    async fn pop(
        &self,
        now: i64,
        most: u32,
        order: Order,
        floor: u64,
        fresh: Fresh,
    ) -> Vec<(Receipt, u32)> {
        let borrow = Borrow {
            source: source(),
            topic_id: 0,
            queues: vec![Want {
                queue_id: 0,
                start: 0,
                floor,
                fresh,
            }],
            most,
            order,
            now_millis: now,
            stamp: now,
            until_millis: now + 10,
        };
        match self.apply(Operation::Borrow(borrow.into())).await {
            Done::Lent(lent) => lent.loans,
            other => panic!("{other:?}"),
        }
    }

    async fn settle(&self, receipt: Receipt, fate: Fate) -> bool {
        let (source, receipts) = (source(), vec![receipt]);
        self.apply(Operation::Settle {
            source,
            receipts,
            fate,
        })
        .await
            == Done::Settled(vec![true])
    }

    async fn commit(&self, offset: u64) {
        let Source { group, topic } = source();
        let commit = OffsetCommit {
            group,
            topic,
            queue: QUEUE,
            offset,
            reset_serial: 0,
        };
        self.apply(Operation::CommitOffsets(vec![commit])).await;
    }

    /// The group's offset, and the number of leases.
    fn progress(&self) -> (u64, usize) {
        let state = &self.0.view().state;
        assert_eq!(
            &codec::decode::<State>(&codec::encode(state)).unwrap(),
            state
        );
        (state.offset("G", QUEUE).unwrap(), state.leases.count())
    }
}

fn offsets(loans: &[(Receipt, u32)]) -> Vec<u64> {
    loans.iter().map(|(it, _)| it.offset).collect()
}

#[tokio::test]
async fn a_message_has_one_holder_at_a_time_and_never_returns_once_ended() {
    for seed in 0..20 {
        let (bench, mut random) = (Bench::new().await, fastrand::Rng::with_seed(seed));
        let (mut open, mut next) = (BTreeMap::<u64, (Receipt, i64, u32)>::new(), 0);
        let mut receipts = Vec::new();
        for now in 1..200 {
            if receipts.is_empty() || random.u8(..4) == 0 {
                let most = random.u32(1..5);
                let ended = open.values().filter(|&&(_, until, _)| until <= now).count();
                let loans = bench.pop(now, most, Order::Any, 0, Fresh::All).await;
                let available = ended + (MESSAGES - next) as usize;
                assert_eq!(loans.len(), available.min(most as usize), "seed {seed}");
                for (receipt, deliveries) in loans {
                    match open.insert(receipt.offset, (receipt, now + 10, deliveries)) {
                        Some((_, until, before)) => {
                            assert!(until <= now && deliveries == before + 1)
                        }
                        None => {
                            assert_eq!((receipt.offset, deliveries), (next, 1), "seed {seed}");
                            next += 1;
                        }
                    }
                    receipts.push(receipt);
                }
            } else {
                let receipt =
                    receipts[random.usize(receipts.len().saturating_sub(12)..receipts.len())];
                let holder = open.get(&receipt.offset).map(|it| it.0);
                let (is_own, until_millis) = (holder == Some(receipt), now + random.i64(0..20));
                if random.bool() {
                    assert_eq!(
                        bench.settle(receipt, Fate::End).await,
                        is_own || holder.is_none()
                    );
                    open.retain(|_, it| it.0 != receipt);
                } else {
                    let hide = Fate::Hide {
                        until_millis,
                        counts: true,
                    };
                    assert_eq!(bench.settle(receipt, hide).await, is_own);
                    open.values_mut()
                        .filter(|it| it.0 == receipt)
                        .for_each(|it| it.1 = until_millis);
                }
            }
            let first = open.keys().next().copied().unwrap_or(next);
            assert_eq!(bench.progress(), (first, open.len()), "seed {seed}");
        }
    }
}

#[tokio::test]
async fn a_fifo_queue_waits_for_its_batch_and_then_repeats_one_at_a_time() {
    let bench = Bench::new().await;
    let pop = |now, attempt| bench.pop(now, 3, Order::Fifo { attempt }, 0, Fresh::All);
    assert_eq!(offsets(&pop(1, Some(7)).await), [0, 1, 2]);
    assert_eq!(pop(2, Some(8)).await, []);
    assert_eq!(pop(2, None).await, []);
    let repeated = pop(3, Some(7)).await;
    assert_eq!((offsets(&repeated), repeated[0].1), (vec![0, 1, 2], 1));

    assert!(bench.settle(repeated[0].0, Fate::End).await);
    assert_eq!(pop(12, None).await, []);
    for (now, offset) in [(13, 1), (14, 2)] {
        let again = pop(now, None).await;
        assert_eq!((offsets(&again), again[0].1), (vec![offset], 2));
        assert_eq!(pop(now, None).await, []);
        assert!(bench.settle(again[0].0, Fate::End).await);
    }
    assert_eq!(offsets(&pop(15, None).await), [3, 4, 5]);
}

#[tokio::test]
async fn a_filtered_pop_passes_over_only_what_its_proposer_examined() {
    let bench = Bench::new().await;
    let pop = |most, among, offsets: &[u64]| {
        let offsets = offsets.to_vec();
        bench.pop(1, most, Order::Any, 0, Fresh::Matching { among, offsets })
    };
    assert_eq!(pop(2, 5..20, &[6]).await, []);
    assert_eq!(offsets(&pop(2, 0..20, &[3, 6, 9]).await), [3, 6]);
    assert_eq!(offsets(&pop(2, 0..20, &[3, 6, 9]).await), [9]);
    assert_eq!(pop(2, 0..20, &[3, 6, 9]).await, []);
    assert_eq!(
        offsets(&bench.pop(1, 1, Order::Any, 0, Fresh::All).await),
        [20]
    );
    assert_eq!(bench.progress(), (3, 4));
}

#[tokio::test]
async fn a_renewal_does_not_undo_a_change_and_a_message_given_back_keeps_its_attempt() {
    let bench = Bench::new().await;
    let loans = bench.pop(1, 2, Order::Any, 0, Fresh::All).await;
    let (renew, back) = (
        Fate::Renew { until_millis: 99 },
        Fate::Hide {
            until_millis: 0,
            counts: false,
        },
    );
    assert!(bench.settle(loans[0].0, renew).await);
    assert!(bench.settle(loans[1].0, back).await && bench.settle(loans[1].0, back).await);
    assert!(!bench.settle(loans[1].0, renew).await);
    let again = bench.pop(50, 9, Order::Any, 0, Fresh::None).await;
    assert_eq!((offsets(&again), again[0].1), (vec![1], 1));
}

#[tokio::test]
async fn a_late_commit_brings_back_no_acknowledged_message() {
    let bench = Bench::new().await;
    for (receipt, _) in bench.pop(1, 3, Order::Any, 0, Fresh::All).await {
        assert!(bench.settle(receipt, Fate::End).await);
    }
    for (committed, kept) in [(1, 3), (5, 5), (2, 2)] {
        bench.commit(committed).await;
        assert_eq!(bench.progress(), (kept, 0));
    }
}

#[tokio::test]
async fn retention_commits_resets_and_deletions_end_leases() {
    let bench = Bench::new().await;
    let loans = bench.pop(1, 10, Order::Any, 0, Fresh::All).await;
    assert_eq!(bench.pop(2, 1, Order::Any, 3, Fresh::None).await, []);
    assert_eq!(bench.progress(), (3, 7));

    bench.commit(6).await;
    assert_eq!(bench.progress(), (6, 4));

    let Source { group, topic } = source();
    let offsets = vec![(QUEUE, 4)];
    bench
        .apply(Operation::ResetOffsets {
            group,
            topic,
            offsets,
        })
        .await;
    assert!(!bench.settle(loans[7].0, Fate::End).await);
    assert_eq!(bench.progress(), (4, 0));

    let again = bench.pop(3, 1, Order::Any, 0, Fresh::All).await;
    assert_eq!((again[0].0.offset, again[0].1), (4, 1));
    bench
        .apply(Operation::DeleteTopic { name: "T".into() })
        .await;
    assert_eq!(bench.0.view().state.leases, Leases::default());
}
