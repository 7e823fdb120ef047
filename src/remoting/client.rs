//! One connection to a name server or a broker, shared by concurrent calls.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time;
use tokio_util::sync::DropGuard;

use super::Connection;
use super::connection::OversizedFrame;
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

/// Calls that await their response, by opaque.
type Calls = Mutex<HashMap<i32, oneshot::Sender<Command>>>;

/// Never reconnects: once closed, it stays so. Dropping it closes the connection.
#[derive(Debug)]
pub struct Client {
    addr: String,
    connection: Arc<Connection>,
    calls: Arc<Calls>,
    next_opaque: AtomicI32,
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
        let calls = Arc::<Calls>::default();
        tokio::spawn(run_reader(
            reader,
            Arc::clone(&connection),
            Arc::clone(&calls),
        ));
        Ok(Self {
            addr: addr.into(),
            connection,
            calls,
            next_opaque: AtomicI32::new(0),
            _close_on_drop: close_on_drop,
        })
    }

    /// Returns the response, whatever its code. After an error the request's fate is unknown.
    pub async fn call(
        &self,
        mut request: Command,
        timeout: Duration,
    ) -> Result<Command, ClientError> {
        request.opaque = self.next_opaque.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        let (sender, response) = oneshot::channel();
        self.calls.lock().insert(request.opaque, sender);
        let _forget = ForgetCall {
            calls: &self.calls,
            opaque: request.opaque,
        };

        let exchange = async {
            self.connection.writable().await;
            self.connection.enqueue(&request)?;
            tokio::select! {
                biased;
                Ok(response) = response => Ok(response),
                () = self.closed() => Err(ClientError::Closed { addr: self.addr.clone() }),
            }
        };
        let timed_out = |_| ClientError::Timeout {
            addr: self.addr.clone(),
            waited: timeout,
        };
        time::timeout(timeout, exchange).await.map_err(timed_out)?
    }

    pub fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    pub async fn closed(&self) {
        self.connection.closed().await;
    }
}

/// Removes a call's entry however the call ends, cancellation included.
struct ForgetCall<'a> {
    calls: &'a Calls,
    opaque: i32,
}

impl Drop for ForgetCall<'_> {
    fn drop(&mut self) {
        self.calls.lock().remove(&self.opaque);
    }
}

async fn run_reader(mut reader: FrameReader, connection: Arc<Connection>, calls: Arc<Calls>) {
    tokio::select! {
        () = connection.closed() => {}
        Err(error) = deliver_responses(&mut reader, &calls) => {
            tracing::debug!(peer = %connection.peer_addr(), %error, "cannot read");
            connection.close();
        }
    }
}

async fn deliver_responses(reader: &mut FrameReader, calls: &Calls) -> io::Result<()> {
    while reader.fill().await? {
        while let Some(command) = reader.buffered().map_err(io::Error::other)? {
            // A server's own requests are notices for consumers that have joined a group.
            if command.is_response()
                && let Some(caller) = calls.lock().remove(&command.opaque)
            {
                // The caller may have given up this instant.
                let _ = caller.send(command);
            }
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
