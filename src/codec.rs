//! The binary encoding of our own types, on disk and between peers.
//!
//! bincode writes no field names, so stored structs never change and stored enums only grow
//! at the end. Golden-byte tests beside each type hold that promise.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Bounds what a damaged length can make a decoder allocate.
const DECODE_LIMIT: usize = 1 << 30;

const ENCODABLE: &str = "our types hold nothing that bincode refuses";

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard()).expect(ENCODABLE)
}

pub fn encode_to(writer: &mut impl io::Write, value: &impl Serialize) -> io::Result<usize> {
    bincode::serde::encode_into_std_write(value, writer, bincode::config::standard()).map_err(
        |error| match error {
            bincode::error::EncodeError::Io { inner, .. } => inner,
            other => invalid_data(other),
        },
    )
}

pub fn encoded_len(value: &impl Serialize) -> usize {
    encode_to(&mut io::sink(), value).expect(ENCODABLE)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let config = bincode::config::standard().with_limit::<DECODE_LIMIT>();
    match bincode::serde::decode_from_slice(bytes, config).map_err(invalid_data)? {
        (value, used) if used == bytes.len() => Ok(value),
        (_, used) => Err(invalid_data(format!("{} stray bytes", bytes.len() - used))),
    }
}

pub fn invalid_data(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
