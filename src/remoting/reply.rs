//! The duty to answer one request.

use std::sync::Arc;

use super::Connection;
use crate::protocol::codes::response;
use crate::protocol::{Command, Encoding};

/// Answers a request exactly once: with what is passed to [`Reply::send`], or with SYSTEM_ERROR if
/// it is dropped first. A one-way request gets neither.
#[derive(Debug)]
pub struct Reply {
    connection: Arc<Connection>,
    opaque: i32,
    encoding: Encoding,
    awaited: bool,
}

impl Reply {
    pub(super) fn new(
        connection: &Arc<Connection>,
        opaque: i32,
        flag: i32,
        encoding: Encoding,
    ) -> Self {
        connection.begin_request();
        Self {
            connection: Arc::clone(connection),
            opaque,
            encoding,
            awaited: flag & (Command::ONEWAY_FLAG | Command::RESPONSE_FLAG) == 0,
        }
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    /// Queues the response. Never waits, and needs no runtime.
    pub fn send(mut self, response: Command) {
        if self.awaited {
            self.awaited = false;
            self.enqueue(response);
        }
    }

    /// Leaves the request to time out.
    pub fn withhold(mut self) {
        self.awaited = false;
    }

    fn enqueue(&self, mut command: Command) {
        command.opaque = self.opaque;
        command.flag = Command::RESPONSE_FLAG;
        command.encoding = self.encoding;
        if let Err(error) = self.connection.enqueue(&command) {
            let remark = format!("the response cannot be sent: {error}");
            self.enqueue(Command::error(response::SYSTEM_ERROR, remark));
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.awaited {
            let remark = "the server gave up on the request; it may or may not have taken effect";
            self.enqueue(Command::error(response::SYSTEM_ERROR, remark));
        }
        self.connection.end_request();
    }
}
