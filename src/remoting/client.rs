//! One connection to a name server or a broker, shared by concurrent calls.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Connection;
use super::budget::Budget;
use super::outbox::OversizedFrame;
use super::reader::FrameReader;
use super::session::NO_OPAQUE;
use super::tls::{Connector, Socket};
use crate::protocol::signature::Credentials;
use crate::protocol::{Command, clip};

const WRITE_STALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {addr}: {cause}")]
    Connect { addr: String, cause: io::Error },
    #[error("the connection to {addr} closed before the answer came{}", because(.cause))]
    Closed { addr: String, cause: Option<String> },
    #[error("{addr} did not answer within {waited:.1?}")]
    Timeout { addr: String, waited: Duration },
    #[error(transparent)]
    Oversized(#[from] OversizedFrame),
}

fn because(cause: &Option<String>) -> String {
    cause.iter().map(|cause| format!(": {cause}")).collect()
}

#[derive(Clone, Default)]
pub struct ClientOptions {
    pub tls: Option<Connector>,
    /// Every request is signed with them.
    pub credentials: Option<Credentials>,
}

/// Never reconnects: once closed, it stays so. Dropping it closes the connection.
#[derive(Debug)]
pub struct Client {
    addr: String,
    connection: Arc<Connection>,
    credentials: Option<Credentials>,
    /// Why the server hung up, if it said.
    farewell: Arc<OnceLock<String>>,
    _close_on_drop: DropGuard,
}

impl Client {
    #[cfg(test)]
    pub async fn connect(addr: &str, timeout: Duration) -> Result<Self, ClientError> {
        Self::connect_with(addr, timeout, &ClientOptions::default()).await
    }

    /// `timeout` includes the TLS handshake.
    pub async fn connect_with(
        addr: &str,
        timeout: Duration,
        options: &ClientOptions,
    ) -> Result<Self, ClientError> {
        let dial = async {
            match &options.tls {
                Some(connector) => connector.connect(addr).await,
                None => TcpStream::connect(addr).await.map(Socket::Left),
            }
        };
        let budget = Budget::unlimited();
        let open = async {
            let socket = time::timeout(timeout, dial).await??;
            Connection::open(socket, WRITE_STALL_TIMEOUT, &budget)
        };
        let (connection, read_half, close_on_drop) =
            open.await.map_err(|cause| ClientError::Connect {
                addr: addr.into(),
                cause,
            })?;
        let reader = FrameReader::new(read_half, budget.share(CancellationToken::new()));
        let farewell = Arc::<OnceLock<_>>::default();
        tokio::spawn(run_reader(reader, connection.clone(), farewell.clone()));
        Ok(Self {
            addr: addr.into(),
            connection,
            credentials: options.credentials.clone(),
            farewell,
            _close_on_drop: close_on_drop,
        })
    }

    /// Returns the response, whatever its code. After an error the request's fate is unknown.
    pub async fn call(&self, request: Command, timeout: Duration) -> Result<Command, ClientError> {
        let request = match &self.credentials {
            Some(credentials) => credentials.sign(request),
            None => request,
        };
        let addr = || self.addr.clone();
        match time::timeout(timeout, self.connection.call(request)).await {
            Ok(response) => response?.ok_or_else(|| ClientError::Closed {
                addr: addr(),
                cause: self.farewell.get().cloned(),
            }),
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

async fn run_reader(
    mut reader: FrameReader,
    connection: Arc<Connection>,
    farewell: Arc<OnceLock<String>>,
) {
    let deliver_responses = async {
        while reader.fill().await? {
            while let Some(command) = reader.buffered().map_err(io::Error::other)? {
                match (command.is_response(), command.opaque, &command.remark) {
                    (true, NO_OPAQUE, Some(remark)) => {
                        farewell.get_or_init(|| format!("{:?}", clip(remark)));
                    }
                    (true, ..) => connection.take_response(command),
                    // A server's own requests are notices for consumers that have joined a group.
                    (false, ..) => {}
                }
            }
        }
        io::Result::Ok(())
    };
    tokio::select! {
        () = connection.closed() => {}
        ended = deliver_responses => {
            if let Err(error) = ended {
                farewell.get_or_init(|| error.to_string());
            }
            connection.close();
        }
    }
}
