//! A TCP connection with or without TLS. Without, its halves share no lock.

use tokio::io;
use tokio::net::{TcpStream, tcp};
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

type Encrypted = Box<TlsStream<TcpStream>>;

/// What is written may wait in it until it is flushed.
pub type Socket = Either<TcpStream, Encrypted>;
pub(super) type ReadHalf = Either<tcp::OwnedReadHalf, io::ReadHalf<Encrypted>>;
pub(super) type WriteHalf = Either<tcp::OwnedWriteHalf, io::WriteHalf<Encrypted>>;

pub(super) fn tcp(socket: &Socket) -> &TcpStream {
    match socket {
        Either::Left(plain) => plain,
        Either::Right(encrypted) => encrypted.get_ref().0,
    }
}

pub(super) fn split(socket: Socket) -> (ReadHalf, WriteHalf) {
    match socket {
        Either::Left(plain) => {
            let (reader, writer) = plain.into_split();
            (Either::Left(reader), Either::Left(writer))
        }
        Either::Right(encrypted) => {
            let (reader, writer) = io::split(encrypted);
            (Either::Right(reader), Either::Right(writer))
        }
    }
}
