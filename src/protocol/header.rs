//! The two encodings of a frame's header: JSON and RocketMQ's binary form.

use std::borrow::Cow;

use bytes::{Buf, BufMut, Bytes, BytesMut, TryGetError};
use serde::{Deserialize, Serialize};

use super::{Command, Encoding, Fields, Language, clip};

#[derive(Debug, thiserror::Error)]
pub enum HeaderError {
    #[error("{}", clip(&.0.to_string()))]
    Json(#[from] serde_json::Error),
    #[error("it holds text that is not UTF-8")]
    NotUtf8(#[from] std::str::Utf8Error),
    #[error("it ends in the middle of a field")]
    Truncated(#[from] TryGetError),
}

/// As much of a header as it takes to answer it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Envelope {
    #[serde(default)]
    pub code: i32,
    pub opaque: i32,
    #[serde(default)]
    pub flag: i32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a header object")]
struct JsonIn<'a> {
    code: i32,
    #[serde(borrow, default)]
    language: Cow<'a, str>,
    #[serde(default)]
    version: i32,
    #[serde(default)]
    opaque: i32,
    #[serde(default)]
    flag: i32,
    remark: Option<String>,
    ext_fields: Option<Fields>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonOut<'a> {
    code: i32,
    language: &'static str,
    version: i32,
    opaque: i32,
    flag: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    remark: Option<&'a str>,
    ext_fields: &'a Fields,
}

/// Reads a header into a command that has no body yet.
pub fn decode(encoding: Encoding, header: &[u8]) -> Result<Command, HeaderError> {
    match encoding {
        Encoding::Json => decode_json(header),
        Encoding::Binary => decode_binary(header),
    }
}

/// Reads the envelope alone, which often works on a header that [`decode`] refuses.
pub fn envelope(encoding: Encoding, header: &[u8]) -> Option<Envelope> {
    match encoding {
        Encoding::Json => serde_json::from_slice(header).ok(),
        Encoding::Binary => {
            let Command {
                code, opaque, flag, ..
            } = binary_fixed_part(&mut &*header).ok()?;
            Some(Envelope { code, opaque, flag })
        }
    }
}

/// Appends the header and returns the encoding used, which is JSON if the command's own is binary
/// and cannot hold it.
pub fn encode(command: &Command, out: &mut BytesMut) -> Encoding {
    let fits_binary = || {
        i16::try_from(command.code).is_ok()
            && i16::try_from(command.version).is_ok()
            && command
                .fields
                .iter()
                .all(|(key, _)| i16::try_from(key.len()).is_ok())
    };
    if command.encoding == Encoding::Binary && fits_binary() {
        encode_binary(command, out);
        Encoding::Binary
    } else {
        encode_json(command, out);
        Encoding::Json
    }
}

fn decode_json(header: &[u8]) -> Result<Command, HeaderError> {
    let header: JsonIn<'_> = serde_json::from_str(str::from_utf8(header)?)?;
    Ok(Command {
        code: header.code,
        version: header.version,
        opaque: header.opaque,
        flag: header.flag,
        language: Language::from_name(&header.language),
        encoding: Encoding::Json,
        remark: header.remark.filter(|remark| !remark.is_empty()),
        fields: header.ext_fields.unwrap_or_default(),
        body: Bytes::new(),
    })
}

fn encode_json(command: &Command, out: &mut BytesMut) {
    let header = JsonOut {
        code: command.code,
        language: command.language.name(),
        version: command.version,
        opaque: command.opaque,
        flag: command.flag,
        remark: command.remark.as_deref(),
        ext_fields: &command.fields,
    };
    serde_json::to_writer(out.writer(), &header).expect("a header is only strings and numbers");
}

fn binary_fixed_part(header: &mut &[u8]) -> Result<Command, TryGetError> {
    Ok(Command {
        code: header.try_get_i16()?.into(),
        language: Language(header.try_get_u8()?),
        version: header.try_get_i16()?.into(),
        opaque: header.try_get_i32()?,
        flag: header.try_get_i32()?,
        encoding: Encoding::Binary,
        ..Command::request(0)
    })
}

fn decode_binary(mut header: &[u8]) -> Result<Command, HeaderError> {
    let mut command = binary_fixed_part(&mut header)?;
    let remark = str::from_utf8(take_prefixed(&mut header, 4)?)?;
    command.remark = (!remark.is_empty()).then(|| remark.into());
    let mut fields = take_prefixed(&mut header, 4)?;
    while !fields.is_empty() {
        let key = str::from_utf8(take_prefixed(&mut fields, 2)?)?;
        let value = str::from_utf8(take_prefixed(&mut fields, 4)?)?;
        command.fields.push(key, value);
    }
    Ok(command)
}

/// Takes a big-endian length of `prefix_bytes`, and then that many bytes.
pub(super) fn take_prefixed<'a>(
    input: &mut &'a [u8],
    prefix_bytes: usize,
) -> Result<&'a [u8], TryGetError> {
    let requested = input.try_get_uint(prefix_bytes)? as usize;
    let available = input.len();
    input.split_off(..requested).ok_or(TryGetError {
        requested,
        available,
    })
}

fn encode_binary(command: &Command, out: &mut BytesMut) {
    out.put_i16(command.code as i16);
    out.put_u8(command.language.0);
    out.put_i16(command.version as i16);
    out.put_i32(command.opaque);
    out.put_i32(command.flag);
    let remark = command.remark.as_deref().unwrap_or_default();
    out.put_u32(remark.len() as u32);
    out.put_slice(remark.as_bytes());
    let sizes = command
        .fields
        .iter()
        .map(|(key, value)| 2 + key.len() + 4 + value.len());
    out.put_u32(sizes.sum::<usize>() as u32);
    for (key, value) in command.fields.iter() {
        out.put_u16(key.len() as u16);
        out.put_slice(key.as_bytes());
        out.put_u32(value.len() as u32);
        out.put_slice(value.as_bytes());
    }
}
