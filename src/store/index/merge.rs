//! Merging neighbouring runs, so that a search has few to read and expired postings go.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::Posting;
use super::run::{Run, Writer};
use crate::env::{Disk, DiskFile};
use crate::store::log::Position;

const MIN_INPUTS: usize = 4;
const MAX_INPUTS: usize = 16;
/// Bounds the spare disk space that a merge needs, to 1.5 GiB.
const MAX_POSTINGS: u64 = 1 << 26;
const BLOCKS_PER_READ: u64 = 16;
/// Each step is synced, so that the log's own syncs never queue behind a long one.
const POSTINGS_PER_STEP: usize = 1 << 18;

/// Which runs to merge next.
///
/// No input may be more than half of the output, so a posting is rewritten only as its run
/// doubles. Once nothing qualifies, sizes rise geometrically, and runs are few.
pub fn plan(runs: &[Arc<Run>], floor: Position) -> Option<Range<usize>> {
    let oldest = runs.first()?.cover();
    if floor > oldest.from && floor - oldest.from >= oldest.to.position - floor {
        return Some(0..1);
    }
    let mut windows = (MIN_INPUTS..=MAX_INPUTS.min(runs.len()))
        .rev()
        .flat_map(|len| (len..=runs.len()).map(move |end| end - len..end));
    windows.find(|window| {
        let mut sizes = runs[window.clone()].iter().map(|run| run.postings());
        let total: u64 = sizes.clone().sum();
        total <= MAX_POSTINGS && sizes.all(|size| size <= total / 2)
    })
}

struct Input {
    run: Arc<Run>,
    file: Box<dyn DiskFile>,
    next_block: u64,
    buffered: std::vec::IntoIter<Posting>,
}

impl Input {
    fn next(&mut self) -> io::Result<Option<Posting>> {
        if self.buffered.len() == 0 && self.next_block < self.run.blocks() {
            let end = self.run.blocks().min(self.next_block + BLOCKS_PER_READ);
            let postings = self.run.read(&*self.file, self.next_block..end)?;
            (self.buffered, self.next_block) = (postings.into_iter(), end);
        }
        Ok(self.buffered.next())
    }
}

/// Goes in short steps, which block, so that it never holds up a stop.
pub struct Merge {
    inputs: Vec<Input>,
    /// The next posting of each input.
    heads: BinaryHeap<Reverse<(Posting, usize)>>,
    pub output: Writer,
}

impl Merge {
    pub fn new(disk: &dyn Disk, runs: Vec<Arc<Run>>, output: Writer) -> io::Result<Self> {
        let (mut inputs, mut heads) = (Vec::new(), BinaryHeap::new());
        for run in runs {
            let mut input = Input {
                file: run.open(disk)?,
                run,
                next_block: 0,
                buffered: Vec::new().into_iter(),
            };
            heads.extend(input.next()?.map(|head| Reverse((head, inputs.len()))));
            inputs.push(input);
        }
        Ok(Self {
            inputs,
            heads,
            output,
        })
    }

    pub fn is_done(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn step(&mut self) -> io::Result<()> {
        for _ in 0..POSTINGS_PER_STEP {
            let Some(mut least) = self.heads.peek_mut() else {
                return Ok(());
            };
            let Reverse((posting, input)) = *least;
            self.output.push(posting)?;
            match self.inputs[input].next()? {
                Some(next) => *least = Reverse((next, input)),
                None => drop(PeekMut::pop(least)),
            }
        }
        self.output.sync()
    }
}
