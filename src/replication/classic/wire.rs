//! The HA protocol. The dialling node sends `KHAP`, its version and an [`Opening`]; the master
//! sends the same two words and a [`Verdict`]. Enums here grow only at the end.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::time::timeout;

use super::history::History;
use crate::env::Stream;
use crate::replication::packet::{self, Packet};
use crate::store::log::Position;

const MAGIC: [u8; 4] = *b"KHAP";
const PROTOCOL_VERSION: u32 = 1;
const MAX_GREETING_BYTES: usize = 4 << 20;
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub struct Opening {
    pub broker_name: String,
    pub purpose: Purpose,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Purpose {
    Follow {
        store_id: u64,
        history: History,
    },
    /// The attachment is for the master's broker.
    Note,
    /// Asks only for the verdict that `Follow` would get.
    Compare(History),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Master {
    pub epoch: u64,
    pub waits: bool,
    /// The `brokerId` in its settings, which a master that it replaced may use.
    pub spare_id: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Verdict {
    Refused(String),
    Follow(Master),
    /// The entries from `index` on are not this master's.
    Forked {
        master: Master,
        index: u64,
    },
    NoteTaken,
}

/// A slave answers with its highest [`Position`], which is also its heartbeat.
#[derive(Debug, Serialize, Deserialize)]
pub enum Transfer {
    /// The attachment is frames as they are stored, from this position on. With none, a heartbeat.
    Frames(Position),
    /// The attachment is the base anchor's file, for a slave that is behind the start of the log.
    Base,
}

pub struct Reader(BufReader<Box<dyn AsyncRead + Send + Unpin>>);
pub struct Writer(Box<dyn AsyncWrite + Send + Unpin>);

pub fn split(stream: Stream) -> (Reader, Writer) {
    (Reader(BufReader::new(stream.reader)), Writer(stream.writer))
}

impl Writer {
    pub async fn greet(&mut self, head: &impl Serialize, attachment: Vec<Bytes>) -> io::Result<()> {
        let mut parts = vec![Bytes::from(
            [MAGIC, PROTOCOL_VERSION.to_be_bytes()].concat(),
        )];
        parts.extend(packet::encode(0, head, attachment));
        timeout(GREETING_TIMEOUT, packet::write(&mut self.0, &parts)).await?
    }

    pub async fn send(&mut self, head: &impl Serialize, attachment: Vec<Bytes>) -> io::Result<()> {
        packet::write(&mut self.0, &packet::encode(0, head, attachment)).await
    }
}

impl Reader {
    pub async fn greeting<T: DeserializeOwned>(&mut self) -> io::Result<Packet<T>> {
        let refuse = |cause: String| Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        let read = async {
            if self.0.read_u32().await?.to_be_bytes() != MAGIC {
                return refuse("it does not speak keelmq's HA protocol".into());
            }
            match self.0.read_u32().await? {
                PROTOCOL_VERSION => packet::read(&mut self.0, MAX_GREETING_BYTES).await,
                other => refuse(format!(
                    "it speaks HA protocol {other}, not {PROTOCOL_VERSION}"
                )),
            }
        };
        timeout(GREETING_TIMEOUT, read).await?
    }

    pub async fn receive<T: DeserializeOwned>(
        &mut self,
        max_bytes: usize,
        patience: Duration,
    ) -> io::Result<Packet<T>> {
        let silent = |_| {
            io::Error::new(
                io::ErrorKind::TimedOut,
                format!("nothing came for {patience:?} (haHousekeepingInterval)"),
            )
        };
        timeout(patience, packet::read(&mut self.0, max_bytes))
            .await
            .map_err(silent)?
    }
}
