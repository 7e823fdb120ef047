//! Comparing two logs by the epochs in them.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::store::log::{Boundary, CommitLog};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub start: Boundary,
    pub end: Boundary,
    /// The index of the last entry of each epoch that the log still knows of.
    epochs: BTreeMap<u64, u64>,
    /// Of the last entry's payload, if it is held. It tells apart two copies of one store.
    last_crc: Option<u32>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Comparison {
    /// Theirs is the beginning of ours, or ends before ours starts.
    Behind,
    /// Theirs has other entries, or more, from this index on.
    Departs(u64),
}

async fn crc_at(log: &CommitLog, end: Boundary) -> io::Result<Option<u32>> {
    let frames = log.read(end.index()..end.next_index(), 0).await?;
    Ok(frames.first().map(|frame| frame.payload.crc()))
}

impl History {
    pub async fn of(log: &CommitLog) -> io::Result<Self> {
        let (start, end) = (log.start(), log.end());
        let ids = start
            .after
            .into_iter()
            .chain(log.term_ends())
            .chain(end.after);
        Ok(Self {
            start,
            end,
            epochs: ids.map(|id| (id.term, id.index)).collect(),
            last_crc: crc_at(log, end).await?,
        })
    }

    pub fn last_epoch(&self) -> u64 {
        self.end.after.map_or(0, |last| last.term)
    }

    /// Says how this history, another node's, stands to `log`.
    pub async fn compare_with(&self, log: &CommitLog) -> io::Result<Comparison> {
        let comparison = self.compare_epochs(&Self::of(log).await?);
        let crcs = self.last_crc.zip(crc_at(log, self.end).await?);
        Ok(match comparison {
            Comparison::Behind if crcs.is_some_and(|(theirs, ours)| theirs != ours) => {
                Comparison::Departs(0)
            }
            other => other,
        })
    }

    fn compare_epochs(&self, ours: &Self) -> Comparison {
        let shared =
            self.epochs.iter().rev().find_map(|(epoch, &last)| {
                Some(last.min(*ours.epochs.get(epoch)?).saturating_add(1))
            });
        let is_expired = self.end.next_index() <= ours.start.next_index()
            && ours
                .start
                .after
                .is_some_and(|first| self.last_epoch() < first.term);
        match shared {
            None if is_expired => Comparison::Behind,
            shared if shared.unwrap_or(0) == self.end.next_index() => Comparison::Behind,
            shared => Comparison::Departs(shared.unwrap_or(0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::log::EntryId;

    /// Each epoch with its last index. If `trimmed`, the log starts after the first of them.
    fn history(epochs: &[(u64, u64)], trimmed: bool) -> History {
        let after = |end: Option<&(u64, u64)>| Boundary {
            after: end.map(|&(term, index)| EntryId { term, index }),
            ..Boundary::default()
        };
        History {
            start: after(epochs.first().filter(|_| trimmed)),
            end: after(epochs.last()),
            epochs: epochs.iter().copied().collect(),
            last_crc: None,
        }
    }

    #[test]
    fn a_log_departs_where_its_last_shared_epoch_ends_on_either_side() {
        use Comparison::{Behind, Departs};
        let cases: [(&[_], _, _); 8] = [
            (&[], Behind, Behind),
            (&[(5, 3)], Behind, Behind),
            (&[(5, 9), (7, 20)], Behind, Behind),
            (&[(5, 12)], Departs(10), Departs(10)),
            (&[(5, 9), (7, 21)], Departs(21), Departs(21)),
            (&[(5, 4), (6, 8)], Departs(5), Departs(5)),
            (&[(4, 3)], Departs(0), Behind),
            (&[(4, 30)], Departs(0), Departs(0)),
        ];
        for (theirs, whole, trimmed) in cases {
            let against = |trimmed| {
                history(theirs, false).compare_epochs(&history(&[(5, 9), (7, 20)], trimmed))
            };
            assert_eq!(
                (against(false), against(true)),
                (whole, trimmed),
                "{theirs:?}"
            );
        }
    }
}
