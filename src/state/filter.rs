//! Which messages a consumer wants.

use crate::protocol::message::properties::tag_hash;
use crate::protocol::sql::Selector;
use crate::store::queue::Slot;

#[derive(Debug, Default, PartialEq)]
pub enum Filter {
    #[default]
    Everything,
    /// Sorted hashes, which slots hold. Clients compare the tags themselves.
    Tags(Vec<i32>),
    /// Needs each record to be read.
    Sql(Selector),
}

impl Filter {
    /// `*`, nothing, or tags joined by `||`.
    pub fn tags(expression: &str) -> Self {
        let mut hashes: Vec<_> = Self::named_tags(expression).map(tag_hash).collect();
        if hashes.is_empty() || expression.trim_ascii() == "*" {
            return Self::Everything;
        }
        hashes.sort_unstable();
        hashes.dedup();
        Self::Tags(hashes)
    }

    pub fn named_tags(expression: &str) -> impl Iterator<Item = &str> {
        let tags = expression.split("||").map(str::trim_ascii);
        tags.filter(|tag| !tag.is_empty())
    }

    /// For limits: its memory, in units of 256 bytes and at least one.
    pub fn weight(&self) -> usize {
        match self {
            Self::Everything => 1,
            Self::Tags(hashes) => 1 + hashes.len() / 64,
            Self::Sql(selector) => selector.weight(),
        }
    }

    pub(super) fn may_match(&self, slot: &Slot) -> bool {
        match self {
            Self::Tags(hashes) => hashes.binary_search(&slot.tag_hash).is_ok(),
            Self::Everything | Self::Sql(_) => true,
        }
    }
}
