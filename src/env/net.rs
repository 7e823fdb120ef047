//! Connections between the nodes of a group.

use std::io;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub struct Stream {
    pub reader: Box<dyn AsyncRead + Send + Unpin>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
}

pub trait Net: Send + Sync {
    /// Resolves `addr` anew on every call, so a peer may come back at another address.
    fn connect<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Stream>>;
    fn listen<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;
}

pub trait Listener: Send {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Stream>>;
}

pub struct TcpNet;

fn split(socket: TcpStream) -> io::Result<Stream> {
    socket.set_nodelay(true)?;
    let (reader, writer) = socket.into_split();
    Ok(Stream {
        reader: Box::new(reader),
        writer: Box::new(writer),
    })
}

impl Net for TcpNet {
    fn connect<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move { split(TcpStream::connect(addr).await?) })
    }

    fn listen<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move { Ok(Box::new(TcpListener::bind(addr).await?) as Box<dyn Listener>) })
    }
}

impl Listener for TcpListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move { split(TcpListener::accept(self).await?.0) })
    }
}
