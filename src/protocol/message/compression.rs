//! Bodies that their producers compressed.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use lz4_flex::frame::FrameDecoder;
use ruzstd::decoding::StreamingDecoder;

use super::Malformed;
use super::record::sys_flag;

const GZIP_MAGIC: &[u8] = &[0x1F, 0x8B];
/// A frame asks for its window before it gives a byte. This much serves every level up to 19.
const MAX_ZSTD_WINDOW_BYTES: u64 = 8 << 20;

/// The body as its producer wrote it. A few kilobytes can inflate to gigabytes, so this stops one
/// byte past `wanted`.
pub fn inflate_start(body: &[u8], flags: i32, wanted: usize) -> Result<Cow<'_, [u8]>, Malformed> {
    if flags & sys_flag::COMPRESSED == 0 {
        return Ok(body.into());
    }
    let broken = |name, cause| Malformed(format!("the body does not inflate as {name}: {cause}"));
    let (name, decoder): (_, Box<dyn Read>) = match flags & sys_flag::COMPRESSION_TYPE {
        // RocketMQ's proxy stores gzip under the flag that means zlib.
        0 | 0x300 if body.starts_with(GZIP_MAGIC) => ("gzip", Box::new(MultiGzDecoder::new(body))),
        0 | 0x300 => ("zlib", Box::new(ZlibDecoder::new(body))),
        0x100 => ("LZ4", Box::new(FrameDecoder::new(body))),
        0x200 => match StreamingDecoder::new_with_max_window_size(body, MAX_ZSTD_WINDOW_BYTES) {
            Ok(decoder) => ("zstd", Box::new(decoder)),
            Err(cause) => return Err(broken("zstd", cause.to_string())),
        },
        other => return Err(Malformed(format!("the compression {other:#x} is unknown"))),
    };
    let mut inflated = Vec::new();
    match decoder.take(wanted as u64 + 1).read_to_end(&mut inflated) {
        Ok(0) => Err(broken(name, "it holds nothing".into())),
        Ok(_) => Ok(inflated.into()),
        Err(cause) => Err(broken(name, cause.to_string())),
    }
}

/// All of it.
pub fn inflate(body: &[u8], flags: i32, limit: usize) -> Result<Cow<'_, [u8]>, Malformed> {
    match inflate_start(body, flags, limit)? {
        Cow::Owned(body) if body.len() > limit => Err(Malformed(format!(
            "the body inflates to over {limit} bytes"
        ))),
        body => Ok(body),
    }
}
