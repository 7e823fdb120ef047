//! What was acknowledged, in a few bits a message.
//!
//! A block of queue offsets keeps which of them were acknowledged, and a sum of hashes of offset
//! and stamp. Reading a message back subtracts its hash, so only the same messages at the same
//! offsets leave nothing.

use std::collections::BTreeMap;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::payload::Stamp;

const BLOCK_WORDS: usize = 16;
const BLOCK_OFFSETS: u64 = BLOCK_WORDS as u64 * 64;

#[derive(Default)]
struct Block {
    awaited: [u64; BLOCK_WORDS],
    /// Above the count of `awaited` if an offset was acknowledged twice.
    owed: u64,
    sum: u64,
}

#[derive(Default)]
struct Account {
    blocks: BTreeMap<u64, Block>,
    span: Option<Range<u64>>,
}

pub struct Ledger {
    queues: Vec<Account>,
}

/// Messages that were not read back, among some offsets of one queue.
#[derive(Debug, PartialEq)]
pub struct Loss {
    pub queue: usize,
    pub offsets: Range<u64>,
    /// Those that other messages of the run have replaced count as one.
    pub at_least: u64,
}

impl Ledger {
    pub fn new(queues: usize) -> Self {
        Self {
            queues: (0..queues).map(|_| Account::default()).collect(),
        }
    }

    pub fn acknowledged(&mut self, queue: usize, offset: u64, stamp: Stamp) {
        let account = &mut self.queues[queue];
        let span = account.span.get_or_insert(offset..offset);
        *span = span.start.min(offset)..span.end.max(offset + 1);
        let block = account.blocks.entry(offset / BLOCK_OFFSETS).or_default();
        let (word, bit) = place(offset);
        block.awaited[word] |= bit;
        block.owed += 1;
        block.sum = block.sum.wrapping_add(hash(offset, stamp));
    }

    /// A send whose answer was lost may be stored too, and is passed over.
    pub fn found(&mut self, queue: usize, offset: u64, stamp: Stamp) {
        let (word, bit) = place(offset);
        if let Some(block) = self.queues[queue].blocks.get_mut(&(offset / BLOCK_OFFSETS))
            && block.awaited[word] & bit != 0
        {
            block.awaited[word] &= !bit;
            block.owed -= 1;
            block.sum = block.sum.wrapping_sub(hash(offset, stamp));
        }
    }

    /// For each queue, from its first acknowledged offset to its last.
    pub fn spans(&self) -> impl Iterator<Item = (usize, Range<u64>)> {
        let accounts = self.queues.iter().enumerate();
        accounts.filter_map(|(queue, account)| Some((queue, account.span.clone()?)))
    }

    pub fn losses(&self) -> impl Iterator<Item = Loss> {
        self.spans().flat_map(|(queue, span)| {
            let blocks = self.queues[queue].blocks.iter();
            let unsettled = blocks.filter(|(_, block)| block.owed > 0 || block.sum != 0);
            unsettled.map(move |(number, block)| {
                let start = number * BLOCK_OFFSETS;
                Loss {
                    queue,
                    offsets: span.start.max(start)..span.end.min(start + BLOCK_OFFSETS),
                    at_least: block.owed.max(1),
                }
            })
        })
    }
}

fn place(offset: u64) -> (usize, u64) {
    ((offset % BLOCK_OFFSETS / 64) as usize, 1 << (offset % 64))
}

fn hash(offset: u64, stamp: Stamp) -> u64 {
    let words = [offset, stamp.serial, stamp.due].map(u64::to_le_bytes);
    xxh3_64(words.as_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pair is an offset and a serial number.
    fn missing(acknowledged: &[(u64, u64)], found: &[(u64, u64)]) -> u64 {
        let mut ledger = Ledger::new(1);
        for &(offset, serial) in acknowledged {
            ledger.acknowledged(0, offset, Stamp { serial, due: 0 });
        }
        for &(offset, serial) in found {
            ledger.found(0, offset, Stamp { serial, due: 0 });
        }
        ledger.losses().map(|loss| loss.at_least).sum()
    }

    #[test]
    fn only_the_same_messages_at_the_same_offsets_settle_it() {
        let sent = [(5000, 3), (1, 1), (3, 2)];
        assert_eq!(missing(&sent, &[(1, 1), (2, 9), (3, 2), (5000, 3)]), 0);
        assert_eq!(missing(&sent, &[]), 3);
        assert_eq!(missing(&sent, &[(1, 1), (1, 1), (5000, 3)]), 1, "gone");
        assert_eq!(missing(&sent, &[(1, 1), (3, 9), (5000, 3)]), 1, "replaced");
        assert_eq!(missing(&sent, &[(1, 2), (3, 1), (5000, 3)]), 1, "swapped");
        assert_eq!(missing(&[(1, 1), (1, 2)], &[(1, 2)]), 1, "given out twice");
    }
}
