//! The remoting transport: a server and a client that carry commands over TCP or TLS.
//!
//! A connection has one task that reads and one that writes. Whoever has something to send encodes
//! it into the connection's outbound buffer, and the writer hands the kernel all that has gathered
//! there, so a burst of responses costs one system call.

mod budget;
mod calls;
mod capacity;
mod client;
mod connection;
mod descriptors;
mod options;
mod outbox;
mod reader;
mod reply;
mod server;
mod session;
mod socket;
#[cfg(test)]
mod tests;
mod throttle;
pub mod tls;

pub use budget::{Budget, Share, Turn};
pub use capacity::Capacity;
pub use client::{Client, ClientError, ClientOptions};
pub use connection::{Connection, ConnectionId};
pub use options::ServerOptions;
pub use reply::Reply;
pub use server::{Handler, serve};
