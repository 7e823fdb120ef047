//! The start of every peer connection: both ends send `KPER`, their protocol version and a
//! [`Hello`].

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::time::timeout;

use super::roster::{Hello, Roster};
use crate::env::{Net, Stream};
use crate::replication::packet;

const MAGIC: [u8; 4] = *b"KPER";
const PROTOCOL_VERSION: u32 = 1;
const MAX_HELLO_BYTES: usize = 64 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Greeted {
    pub hello: Hello,
    pub reader: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
}

pub async fn dial(net: &dyn Net, addr: &str, roster: &Roster) -> io::Result<Greeted> {
    greet(
        timeout(HANDSHAKE_TIMEOUT, net.connect(addr)).await??,
        roster,
    )
    .await
}

pub async fn greet(stream: Stream, roster: &Roster) -> io::Result<Greeted> {
    let (mut reader, mut writer) = (BufReader::new(stream.reader), stream.writer);
    let refuse = |cause: String| Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
    let exchange = async {
        let mut parts = vec![Bytes::from(
            [MAGIC, PROTOCOL_VERSION.to_be_bytes()].concat(),
        )];
        parts.extend(packet::encode(0, &roster.hello(), Vec::new()));
        packet::write(&mut writer, &parts).await?;

        if reader.read_u32().await?.to_be_bytes() != MAGIC {
            return refuse("it does not speak keelmq's peer protocol".into());
        }
        match reader.read_u32().await? {
            PROTOCOL_VERSION => Ok(packet::read(&mut reader, MAX_HELLO_BYTES).await?.head),
            other => refuse(format!(
                "it speaks peer protocol {other}, not {PROTOCOL_VERSION}"
            )),
        }
    };
    let hello = timeout(HANDSHAKE_TIMEOUT, exchange).await??;
    Ok(Greeted {
        hello,
        reader,
        writer,
    })
}
