use super::*;
use crate::env::sim::SimDisk;
use crate::state::tests::{commit, put_topic, send, start, with_properties};
use crate::state::{Fetch, Filter, Operation, Write};
use crate::store::log::Reach;

#[test]
fn the_chain_stays_logarithmic() {
    let mut queue = LightQueue::default();
    for offset in 0..100_000_u64 {
        let links = queue.push(2 * offset);
        assert_eq!(Links::from(Slot::from(links)), links);
        assert_eq!(links.jump_cell / 2 + (1 << links.jump_order) - 1, offset);
        assert!(queue.chain.len() <= 2 + (offset + 1).ilog2() as usize);
    }
}

#[tokio::test]
async fn any_range_reads_as_it_was_sent_from_memory_and_from_files() {
    let machine = start(&SimDisk::default()).await.unwrap();
    commit(&machine, 0, &[put_topic("T", 1)]).await;
    let (mut random, names) = (fastrand::Rng::with_seed(1), ["%LMQ%a", "%LMQ%b", "%LMQ%c"]);
    let mut sent = names.map(|_| Vec::new());
    for number in 0..400 {
        let body = number.to_string();
        let chosen: Vec<_> = (0..3).filter(|&at| random.usize(..=at) == 0).collect();
        chosen.iter().for_each(|&at| sent[at].push(body.clone()));
        let list: Vec<_> = chosen.iter().map(|&at| names[at]).collect();
        let list = format!("{}\u{1}{}", properties::LIGHT_QUEUES, list.join(","));
        let records = with_properties(&send("T", 0, &[&body]), &list);
        commit(
            &machine,
            0,
            &[Write {
                operation: Operation::Dispatch,
                records,
            }],
        )
        .await;
        if number == 250 {
            machine.checkpoint().await.unwrap();
        }
    }
    for (name, sent) in names.into_iter().zip(sent) {
        let queue = key_of(name).unwrap();
        assert_eq!(machine.view().light_bounds(queue), 0..sent.len() as u64);
        for first in 0..sent.len() {
            let max_count = random.usize(1..5);
            let fetch = Fetch {
                reach: Reach::Disk,
                queue,
                offsets: first as u64..sent.len() as u64,
                filter: &Filter::Everything,
                max_count,
                max_bytes: usize::MAX,
            };
            let records = machine.fetch(fetch).await.unwrap().records;
            let read: Vec<_> = record::split(&records)
                .map(|it| it.unwrap().0.body)
                .collect();
            let expected: Vec<_> = sent[first..]
                .iter()
                .take(max_count)
                .map(String::as_bytes)
                .collect();
            assert_eq!(read, expected);
        }
    }
}
