//! Messages as RocketMQ lays them out: records, properties, batches and names.

pub mod batch;
pub mod compression;
pub mod names;
pub mod properties;
pub mod record;

#[cfg(test)]
mod tests;

/// Bytes that are not the record, batch or property list they claim to be.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

/// Reads big-endian fields, and names the one at which the bytes run out.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn bytes(&mut self, len: usize, field: &str) -> Result<&'a [u8], Malformed> {
        let left = self.0.len();
        let taken = self.0.split_off(..len);
        taken.ok_or_else(|| cut_short(field, len, left))
    }

    #[inline]
    fn array<const N: usize>(&mut self, field: &str) -> Result<[u8; N], Malformed> {
        let mut array = [0; N];
        array.copy_from_slice(self.bytes(N, field)?);
        Ok(array)
    }

    #[inline]
    fn i32(&mut self, field: &str) -> Result<i32, Malformed> {
        self.array(field).map(i32::from_be_bytes)
    }

    #[inline]
    fn u32(&mut self, field: &str) -> Result<u32, Malformed> {
        self.array(field).map(u32::from_be_bytes)
    }

    #[inline]
    fn i64(&mut self, field: &str) -> Result<i64, Malformed> {
        self.array(field).map(i64::from_be_bytes)
    }

    #[inline]
    fn u64(&mut self, field: &str) -> Result<u64, Malformed> {
        self.array(field).map(u64::from_be_bytes)
    }

    /// A field behind a length of `width` bytes.
    #[inline]
    fn prefixed(&mut self, width: usize, field: &str) -> Result<&'a [u8], Malformed> {
        let prefix = self.bytes(width, field)?;
        let len = prefix
            .iter()
            .fold(0, |len, &byte| len << 8 | usize::from(byte));
        self.bytes(len, field)
    }

    #[inline]
    fn text(&mut self, width: usize, field: &str) -> Result<&'a str, Malformed> {
        simdutf8::compat::from_utf8(self.prefixed(width, field)?)
            .map_err(|error| Malformed(format!("the {field} is not UTF-8: {error}")))
    }
}

#[cold]
fn cut_short(field: &str, len: usize, left: usize) -> Malformed {
    Malformed(format!(
        "the {field} needs {len} bytes, but {left} are left"
    ))
}
