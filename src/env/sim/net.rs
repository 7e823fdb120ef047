//! A network in memory. A host is known by its port. A cut link holds bytes back in silence,
//! as a partition does, and delivers them if it heals. A host that has halted sends nothing more.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::runtime::{closing_delay, network_delay};
use crate::env::{Listener, Net, Stream};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub struct SimNet {
    listeners: Arc<Mutex<BTreeMap<String, Port>>>,
    /// From, to.
    cut: watch::Sender<BTreeSet<(String, String)>>,
}

struct Host {
    net: SimNet,
    name: String,
    halted: CancellationToken,
}

struct Port {
    accepted: mpsc::Sender<Stream>,
    halted: CancellationToken,
}

impl SimNet {
    pub fn host(&self, name: &str, halted: CancellationToken) -> impl Net + use<> {
        Host {
            net: self.clone(),
            name: name.to_owned(),
            halted,
        }
    }

    /// One direction only.
    pub fn cut(&self, from: &str, to: &str) {
        self.cut
            .send_modify(|cut| cut.extend([(from.into(), to.into())]));
    }

    pub fn heal(&self) {
        self.cut.send_modify(BTreeSet::clear);
    }

    fn wire(
        &self,
        from: &str,
        to: &str,
        sender_halted: CancellationToken,
    ) -> (
        Box<dyn AsyncWrite + Send + Unpin>,
        Box<dyn AsyncRead + Send + Unpin>,
    ) {
        let ((writer, mut entry), (mut exit, reader)) =
            (duplex(BUFFER_BYTES), duplex(BUFFER_BYTES));
        let (link, mut cut) = ((from.to_owned(), to.to_owned()), self.cut.subscribe());
        tokio::spawn(async move {
            let mut buffer = vec![0; 8192];
            while let Ok(read) = entry.read(&mut buffer).await {
                if sender_halted.is_cancelled() {
                    return closing_delay().await;
                }
                network_delay().await;
                let open = cut.wait_for(|cut| !cut.contains(&link)).await.is_ok();
                if !open || read == 0 || exit.write_all(&buffer[..read]).await.is_err() {
                    return;
                }
            }
        });
        (Box::new(writer), Box::new(reader))
    }
}

fn port(addr: &str) -> &str {
    addr.rsplit(':').next().unwrap_or(addr)
}

impl Net for Host {
    fn connect<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        let listeners = self.net.listeners.lock();
        let Some(Port { accepted, halted }) = listeners.get(port(addr)) else {
            return Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) });
        };
        let (writer, their_reader) = self.net.wire(&self.name, port(addr), self.halted.clone());
        let (their_writer, reader) = self.net.wire(port(addr), &self.name, halted.clone());
        let theirs = Stream {
            reader: their_reader,
            writer: their_writer,
        };
        let accepted = accepted.try_send(theirs).is_ok();
        let ours = accepted.then_some(Stream { reader, writer });
        Box::pin(async { ours.ok_or_else(|| io::ErrorKind::ConnectionRefused.into()) })
    }

    fn listen<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        let (sender, accepted) = mpsc::channel(64);
        self.net.listeners.lock().insert(
            port(addr).to_owned(),
            Port {
                accepted: sender,
                halted: self.halted.clone(),
            },
        );
        Box::pin(async { Ok(Box::new(accepted) as Box<dyn Listener>) })
    }
}

impl Listener for mpsc::Receiver<Stream> {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async {
            self.recv()
                .await
                .ok_or_else(|| io::ErrorKind::NotConnected.into())
        })
    }
}
