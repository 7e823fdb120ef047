//! Reading a persistent map from a file or a peer.

use std::fmt;
use std::marker::PhantomData;

use imbl::OrdMap;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// For every stored `OrdMap`. imbl would first gather the entries in a list, which makes a start
/// the peak of a node's memory, and would size that list by a count that nothing has checked.
pub fn one_by_one<'de, D, K, V>(input: D) -> Result<OrdMap<K, V>, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de> + Ord + Clone,
    V: Deserialize<'de> + Clone,
{
    input.deserialize_map(OneByOne(PhantomData))
}

struct OneByOne<K, V>(PhantomData<(K, V)>);

impl<'de, K, V> Visitor<'de> for OneByOne<K, V>
where
    K: Deserialize<'de> + Ord + Clone,
    V: Deserialize<'de> + Clone,
{
    type Value = OrdMap<K, V>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry::<K, V>().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::codec;
    use crate::state::Image;

    #[test]
    fn a_vast_count_in_any_table_is_an_error() {
        // In an empty state, every count is one byte.
        let empty = codec::encode(&Image::default());
        for at in 0..empty.len() {
            let claim = [&empty[..at], &codec::encode(&(1_u64 << 60))].concat();
            assert!(codec::decode::<Image>(&claim).is_err(), "at byte {at}");
        }
    }
}
