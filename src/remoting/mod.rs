//! The remoting transport: a server and a client that carry commands over TCP.
//!
//! A connection has one task that reads and one that writes. Whoever has something to send encodes
//! it into the connection's outbound buffer, and the writer hands the kernel all that has gathered
//! there, so a burst of responses costs one system call.

mod calls;
mod client;
mod connection;
mod outbox;
mod reader;
mod reply;
mod server;
#[cfg(test)]
mod tests;

pub use client::{Client, ClientError};
pub use connection::{Connection, ConnectionId};
pub use reply::Reply;
pub use server::{Handler, ServerOptions, serve};
