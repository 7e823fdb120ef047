//! Producers that keep sending to `T` through any fault, and remember what was acknowledged.
//!
//! They never send a body twice, so a repeat in a queue is the broker's doing.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::record::Record;
use super::requests::{batch_item, send, send_batch};
use crate::common::wait_until;
use crate::common::wire::Peer;

const SENDS_IN_FLIGHT: usize = 8;
const RECONNECT_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Shape {
    pub queues: u32,
    /// Sends take turns at each size up to this. One message goes as a plain send.
    pub largest_batch: usize,
    pub body_bytes: usize,
}

impl Shape {
    pub const SMALL: Self = Self {
        queues: 1,
        largest_batch: 3,
        body_bytes: 100,
    };
}

#[derive(Debug)]
struct Ack {
    queue: u32,
    offset: usize,
    ids: String,
    bodies: Vec<String>,
}

#[derive(Default)]
struct Shared {
    acks: Mutex<Vec<Ack>>,
    stop: AtomicBool,
}

pub struct Load {
    shared: Arc<Shared>,
    producers: Vec<JoinHandle<()>>,
}

impl Load {
    /// One producer for each address.
    pub fn start(addrs: impl IntoIterator<Item = SocketAddr>, shape: Shape) -> Self {
        let shared = Arc::<Shared>::default();
        let spawn = |(name, addr)| {
            let shared = shared.clone();
            thread::spawn(move || {
                let mut sent = 0;
                while produce(name, addr, shape, &mut sent, &shared).is_err() {
                    thread::sleep(RECONNECT_PAUSE);
                }
            })
        };
        let producers = addrs.into_iter().enumerate().map(spawn).collect();
        Self { shared, producers }
    }

    #[track_caller]
    pub fn wait_for_more(&self, acks: usize) {
        let count = || self.shared.acks.lock().unwrap().len();
        let goal = count() + acks;
        wait_until("more acknowledgements", || count() >= goal);
    }

    pub fn finish(mut self) -> Acks {
        self.shared.stop.store(true, Ordering::Relaxed);
        for producer in self.producers.drain(..) {
            producer.join().unwrap();
        }
        Acks(std::mem::take(&mut self.shared.acks.lock().unwrap()))
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
    }
}

/// Bodies read `<producer>.<send> <place in batch>/<batch size> ...`.
fn produce(
    name: usize,
    addr: SocketAddr,
    shape: Shape,
    sent: &mut usize,
    shared: &Shared,
) -> io::Result<()> {
    let stopped = || shared.stop.load(Ordering::Relaxed);
    if stopped() {
        return Ok(());
    }
    let mut peer = Peer::connect(addr)?;
    while !stopped() {
        let mut open = Vec::new();
        for _ in 0..SENDS_IN_FLIGHT {
            *sent += 1;
            let queue = *sent as u32 % shape.queues;
            let size = 1 + *sent % shape.largest_batch;
            let padding = ".".repeat(shape.body_bytes);
            let body = |place| format!("{name}.{sent} {place}/{size} {padding}");
            let bodies: Vec<_> = (0..size).map(body).collect();
            let request = match &bodies[..] {
                [only] => send("T", queue as i32, only.as_str()),
                many => {
                    let items = many.iter().flat_map(|body| batch_item(0, body, ""));
                    send_batch(queue as i32, items.collect())
                }
            };
            open.push((peer.try_post(&request)?, queue, bodies));
        }
        for (opaque, queue, bodies) in open {
            let response = peer.try_receive(opaque)?;
            if !response.asks_for_retry() {
                let response = response.ok();
                shared.acks.lock().unwrap().push(Ack {
                    queue,
                    offset: response.number("queueOffset"),
                    ids: response.text("msgId").into(),
                    bodies,
                });
            }
        }
    }
    Ok(())
}

pub struct Acks(Vec<Ack>);

impl Acks {
    /// Each acknowledged message is where its producer was told. Acknowledged or not, none is
    /// there twice, and each batch is whole and unbroken. Retention took what precedes `records`.
    #[track_caller]
    pub fn check(&self, queue: u32, records: &[Record]) {
        let start = records[0].offset as usize;
        let retained = |ack: &&Ack| ack.queue == queue && ack.offset >= start;
        let acks: Vec<_> = self.0.iter().filter(retained).collect();
        assert!(!acks.is_empty());
        for ack in acks {
            let at = ack.offset - start;
            let stored = records.get(at..at + ack.bodies.len());
            let stored = stored.unwrap_or_else(|| panic!("lost: {ack:?}"));
            let bodies: Vec<_> = stored.iter().map(Record::text).collect();
            let ids: Vec<_> = stored.iter().map(Record::id).collect();
            assert_eq!((&bodies, &ids.join(",")), (&ack.bodies, &ack.ids));
        }

        let bodies: Vec<_> = records.iter().map(Record::text).collect();
        let words: Vec<Vec<_>> = bodies.iter().map(|it| it.split(' ').collect()).collect();
        let mut sends = BTreeSet::new();
        for batch in words.chunk_by(|a, b| a[0] == b[0]) {
            assert!(sends.insert(batch[0][0]), "split or repeated: {batch:?}");
            for (place, words) in batch.iter().enumerate() {
                assert_eq!(words[1], format!("{place}/{}", batch.len()), "{batch:?}");
            }
        }
        assert!(records.is_sorted_by(|a, b| a.physical_offset < b.physical_offset));
    }
}
