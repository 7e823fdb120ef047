//! Responses, read in place for the few fields that a load needs.
//!
//! Requests go out with binary headers, but RocketMQ answers some of them in JSON.

use std::borrow::Cow;

use anyhow::{Context, ensure};
use bytes::Buf;
use serde::Deserialize;

use crate::protocol::frame::MAX_FRAME_BYTES;
use crate::protocol::{Command, clip};

#[derive(Debug, Default, PartialEq)]
pub struct Response<'a> {
    pub code: i32,
    pub opaque: i32,
    flag: i32,
    remark: Cow<'a, str>,
    /// A send's `queueOffset`, or a pull's `nextBeginOffset`.
    pub offset: Option<u64>,
    pub body: &'a [u8],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonHeader<'a> {
    code: i32,
    opaque: i32,
    flag: i32,
    remark: Option<String>,
    #[serde(borrow)]
    ext_fields: Option<JsonFields<'a>>,
}

#[derive(Deserialize)]
struct JsonFields<'a> {
    #[serde(borrow, rename = "queueOffset", alias = "nextBeginOffset")]
    offset: Option<&'a str>,
}

impl<'a> Response<'a> {
    /// Takes the next response off the front of `input`, passing over a broker's own requests.
    pub fn take(input: &mut &'a [u8]) -> anyhow::Result<Option<Self>> {
        while let Some((length, rest)) = input.split_first_chunk() {
            let length = u32::from_be_bytes(*length) as usize;
            ensure!(length <= MAX_FRAME_BYTES, "a frame claims {length} bytes");
            let Some((frame, rest)) = rest.split_at_checked(length) else {
                break;
            };
            *input = rest;
            let response = Self::parse(frame).context("a frame is malformed")?;
            if response.flag & Command::RESPONSE_FLAG != 0 {
                return Ok(Some(response));
            }
        }
        Ok(None)
    }

    pub fn describe(&self) -> String {
        format!("code {}, {:?}", self.code, clip(&self.remark))
    }

    fn parse(mut frame: &'a [u8]) -> Option<Self> {
        let encoding = frame.try_get_u8().ok()?;
        let header = take_prefixed::<3>(&mut frame)?;
        let mut response = match encoding {
            0 => Self::from_json(header)?,
            1 => Self::from_binary(header)?,
            _ => return None,
        };
        response.body = frame;
        Some(response)
    }

    fn from_json(header: &[u8]) -> Option<Self> {
        let header: JsonHeader = serde_json::from_slice(header).ok()?;
        Some(Self {
            code: header.code,
            opaque: header.opaque,
            flag: header.flag,
            remark: header.remark.unwrap_or_default().into(),
            offset: header.ext_fields.and_then(|it| it.offset?.parse().ok()),
            body: &[],
        })
    }

    fn from_binary(mut header: &'a [u8]) -> Option<Self> {
        let code = header.try_get_i16().ok()?.into();
        let _language_and_version = header.split_off(..3)?;
        let mut response = Self {
            code,
            opaque: header.try_get_i32().ok()?,
            flag: header.try_get_i32().ok()?,
            remark: String::from_utf8_lossy(take_prefixed::<4>(&mut header)?),
            ..Self::default()
        };
        let mut fields = take_prefixed::<4>(&mut header)?;
        while !fields.is_empty() {
            let key = take_prefixed::<2>(&mut fields)?;
            let value = take_prefixed::<4>(&mut fields)?;
            if let b"queueOffset" | b"nextBeginOffset" = key {
                response.offset = str::from_utf8(value).ok()?.parse().ok();
                break;
            }
        }
        Some(response)
    }
}

fn take_prefixed<'a, const WIDTH: usize>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_uint(WIDTH).ok()?;
    input.split_off(..length as usize)
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;

    use super::*;
    use crate::protocol::Encoding;

    fn frames(encoding: Encoding) -> BytesMut {
        let response = Command {
            opaque: 7,
            encoding,
            ..Command::error(19, "why")
        };
        let mut bytes = BytesMut::new();
        Command::request(40).encode(&mut bytes);
        let response = response.with("minOffset", 1).with("nextBeginOffset", 42);
        response.with_body("records").encode(&mut bytes);
        bytes
    }

    #[test]
    fn both_encodings_read_alike_and_only_when_whole() {
        for bytes in [Encoding::Json, Encoding::Binary].map(frames) {
            for cut in 0..bytes.len() {
                assert_eq!(Response::take(&mut &bytes[..cut]).unwrap(), None);
            }
            let mut input = &bytes[..];
            let read = Response::take(&mut input).unwrap().unwrap();
            assert_eq!((read.code, read.opaque, read.offset), (19, 7, Some(42)));
            assert_eq!((&*read.remark, read.body), ("why", &b"records"[..]));
            assert!(input.is_empty());
        }
    }

    #[test]
    fn other_bytes_are_refused() {
        for bytes in [
            &b"HTTP/1.1 400"[..],
            b"\0\0\0\0",
            b"\0\0\0\x05\x01\0\0\x01x",
        ] {
            assert!(Response::take(&mut &*bytes).is_err(), "{bytes:?}");
        }
    }
}
