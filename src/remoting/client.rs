//! One connection to a name server or a broker, shared by concurrent calls.

use std::io;
use std::sync::Arc;

use std::time::Duration;

use tokio::net::TcpStream;

use tokio::time;
use tokio_util::sync::DropGuard;

use super::Connection;
use super::outbox::OversizedFrame;
use super::reader::FrameReader;
use crate::protocol::Command;

const WRITE_STALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {addr}: {cause}")]
    Connect { addr: String, cause: io::Error },
    #[error("the connection to {addr} closed before the answer came")]
    Closed { addr: String },
    #[error("{addr} did not answer within {waited:.1?}")]
    Timeout { addr: String, waited: Duration },
    #[error(transparent)]
    Oversized(#[from] OversizedFrame),
}

/// Never reconnects: once closed, it stays so. Dropping it closes the connection.
#[derive(Debug)]
pub struct Client {
    addr: String,
    connection: Arc<Connection>,

    _close_on_drop: DropGuard,
}

impl Client {
    pub async fn connect(addr: &str, timeout: Duration) -> Result<Self, ClientError> {
        let open = async {
            let socket = time::timeout(timeout, TcpStream::connect(addr)).await??;
            Connection::open(socket, WRITE_STALL_TIMEOUT)
        };
        let (connection, reader, close_on_drop) =
            open.await.map_err(|cause| ClientError::Connect {
                addr: addr.into(),
                cause,
            })?;
        tokio::spawn(run_reader(reader, Arc::clone(&connection)));
        Ok(Self {
            addr: addr.into(),
            connection,

            _close_on_drop: close_on_drop,
        })
    }

    /// Returns the response, whatever its code. After an error the request's fate is unknown.
    pub async fn call(&self, request: Command, timeout: Duration) -> Result<Command, ClientError> {
        let addr = || self.addr.clone();
        match time::timeout(timeout, self.connection.call(request)).await {
            Ok(response) => response?.ok_or_else(|| ClientError::Closed { addr: addr() }),
            Err(_) => Err(ClientError::Timeout {
                addr: addr(),
                waited: timeout,
            }),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    pub async fn closed(&self) {
        self.connection.closed().await;
    }
}

async fn run_reader(mut reader: FrameReader, connection: Arc<Connection>) {
    tokio::select! {
        () = connection.closed() => {}
        Err(error) = deliver_responses(&mut reader, &connection) => {
            tracing::debug!(peer = %connection.peer_addr(), %error, "cannot read");
            connection.close();
        }
    }
}

async fn deliver_responses(reader: &mut FrameReader, connection: &Connection) -> io::Result<()> {
    while reader.fill().await? {
        while let Some(command) = reader.buffered().map_err(io::Error::other)? {
            // A server's own requests are notices for consumers that have joined a group.
            if command.is_response() {
                connection.take_response(command);
            }
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
