//! Signatures and TLS for one link. A link without them never comes here, and pays nothing.

use std::io::{self, Read, Write};

use bytes::{BufMut, BytesMut};
use mio::net::TcpStream;
use rustls::ClientConnection;

use crate::protocol::frame;
use crate::protocol::signature::Credentials;
use crate::remoting::ClientOptions;

pub struct Guard {
    credentials: Option<Credentials>,
    tls: Option<ClientConnection>,
    /// Ready for the socket.
    pub sealed: BytesMut,
}

impl Guard {
    pub fn new(options: &ClientOptions, addr: &str) -> io::Result<Option<Box<Self>>> {
        let credentials = options.credentials.clone();
        let mut tls = (options.tls.as_ref().map(|it| it.begin(addr))).transpose()?;
        if let Some(tls) = &mut tls {
            // The requests in flight bound it.
            tls.set_buffer_limit(None);
        }
        let is_needed = credentials.is_some() || tls.is_some();
        Ok(is_needed.then(|| {
            Box::new(Self {
                credentials,
                tls,
                sealed: BytesMut::new(),
            })
        }))
    }

    /// Takes all of `requests`, which are whole frames.
    pub fn seal(&mut self, requests: &mut BytesMut) -> io::Result<()> {
        let mut plain = requests.split();
        if let Some(credentials) = &self.credentials {
            let mut unsigned = plain.split();
            while let Some(request) = frame::decode(&mut unsigned).map_err(io::Error::other)? {
                credentials.sign(request).encode(&mut plain);
            }
        }
        let Some(tls) = &mut self.tls else {
            self.sealed.unsplit(plain);
            return Ok(());
        };
        tls.writer().write_all(&plain)?;
        while tls.wants_write() {
            tls.write_tls(&mut (&mut self.sealed).writer())?;
        }
        Ok(())
    }

    /// Reads once, adds what that gives to `inbox`, and returns how much the socket had.
    pub fn read(&mut self, mut stream: &TcpStream, inbox: &mut Vec<u8>) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            let mut buffer = [0; 16 << 10];
            let read = stream.read(&mut buffer)?;
            inbox.extend_from_slice(&buffer[..read]);
            return Ok(read);
        };
        let read = tls.read_tls(&mut stream)?;
        let state = tls.process_new_packets().map_err(io::Error::other)?;
        let plain = state.plaintext_bytes_to_read() as u64;
        tls.reader().take(plain).read_to_end(inbox)?;
        Ok(read)
    }
}
