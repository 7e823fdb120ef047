//! The shared, writing half of a connection, and its flow control.

use std::io::{self, IoSlice};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::budget::{Budget, STEP_BYTES, Share, Turn};
use super::calls::Calls;
use super::outbox::{Outbox, OversizedFrame};
use super::socket::{self, ReadHalf, Socket, WriteHalf};
use crate::protocol::Command;

/// With this much unsent, no more requests are read.
const HIGH_WATER_BYTES: usize = 1 << 20;
/// With this many requests unanswered, no more are read.
pub(super) const MAX_UNANSWERED: usize = 65_536;

/// Unique within the process. A later connection has a higher id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(u64);

impl ConnectionId {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl From<ConnectionId> for u64 {
    fn from(id: ConnectionId) -> Self {
        id.0
    }
}

#[derive(Debug)]
pub struct Connection {
    id: ConnectionId,
    peer_addr: SocketAddr,
    flow: Mutex<Flow>,
    budget: Arc<Budget>,
    pub(super) calls: Calls,
    /// Wakes the writer.
    frames_queued: Notify,
    /// Wakes those who wait for a count in `flow` to fall.
    flow_eased: Notify,
    closed: CancellationToken,
    reading_ended: CancellationToken,
}

#[derive(Debug)]
struct Flow {
    /// Frames that the writer has yet to take.
    outbound: Outbox,
    /// Those, and what the writer has taken but the kernel has not.
    unsent_bytes: usize,
    /// Those, and the rest of what the writer has taken, which is freed as a whole.
    held_bytes: usize,
    share: Share,
    /// Live [`super::Reply`] values.
    unanswered: usize,
    closed: bool,
}

impl Connection {
    /// Starts the writer, which gives up on a peer that takes nothing for `stall_timeout`.
    /// Dropping the guard closes the connection.
    pub(super) fn open(
        socket: Socket,
        stall_timeout: Duration,
        budget: &Arc<Budget>,
    ) -> io::Result<(Arc<Self>, ReadHalf, DropGuard)> {
        socket::tcp(&socket).set_nodelay(true)?;
        let peer_addr = socket::tcp(&socket).peer_addr()?;
        let closed = CancellationToken::new();
        let flow = Flow {
            outbound: Outbox::default(),
            unsent_bytes: 0,
            held_bytes: 0,
            share: budget.share(closed.clone()),
            unanswered: 0,
            closed: false,
        };
        let connection = Arc::new(Self {
            id: ConnectionId::next(),
            // A dual-stack listener reports IPv4 peers as mapped IPv6 addresses.
            peer_addr: SocketAddr::new(peer_addr.ip().to_canonical(), peer_addr.port()),
            flow: Mutex::new(flow),
            budget: budget.clone(),
            calls: Calls::default(),
            frames_queued: Notify::new(),
            flow_eased: Notify::new(),
            reading_ended: closed.child_token(),
            closed,
        });
        let (read_half, write_half) = socket::split(socket);
        tokio::spawn(Arc::clone(&connection).run_writer(write_half, stall_timeout));
        let guard = connection.closed.clone().drop_guard();
        Ok((connection, read_half, guard))
    }

    pub fn id(&self) -> ConnectionId {
        self.id
    }

    pub fn peer_addr(&self) -> SocketAddr {
        self.peer_addr
    }

    /// Sends a request that the peer does not answer. Nothing tells whether it arrived.
    pub fn send_oneway(&self, mut request: Command) {
        request.flag = Command::ONEWAY_FLAG;
        if let Err(error) = self.enqueue(&request) {
            tracing::error!(code = request.code, %error, "dropped a one-way request");
        }
    }

    /// Resolves once nothing more can be sent. A peer that has only stopped writing is still
    /// owed its responses, so this may come well after [`super::Handler::disconnected`].
    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Resolves once no more requests will be read, after which nothing is worth holding back.
    pub async fn reading_ended(&self) {
        self.reading_ended.cancelled().await;
    }

    pub(super) fn end_reading(&self) {
        self.reading_ended.cancel();
    }

    /// Resolves when little is waiting to be sent, or the connection is closed. Await it before
    /// building a large response.
    pub async fn writable(&self) {
        self.wait_until(Flow::is_writable).await;
    }

    /// Whether so much waits for the server's clients that a large response should take its turn.
    pub fn is_crowded(&self) -> bool {
        self.budget.is_crowded()
    }

    /// That turn, which lasts until it is dropped. `None` if by then the connection is closed, or
    /// is not [`Self::writable`].
    pub async fn turn(&self) -> Option<Turn<'_>> {
        let turn = self.closed.run_until_cancelled(self.budget.room()).await?;
        self.flow.lock().is_writable().then_some(turn)
    }

    /// That of all the server's responses.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// Closes at once, dropping whatever is unsent.
    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    /// Resolves when another request may be read.
    pub(super) async fn has_room(&self) {
        self.wait_until(Flow::has_room).await;
    }

    pub(super) fn has_room_now(&self) -> bool {
        let flow = self.flow.lock();
        flow.closed || flow.has_room()
    }

    /// Resolves when every request is answered and every answer is with the kernel.
    pub(super) async fn settled(&self) {
        self.wait_until(Flow::is_settled).await;
    }

    pub(super) fn is_settled(&self) -> bool {
        self.flow.lock().is_settled()
    }

    pub(super) fn begin_request(&self) {
        self.flow.lock().unanswered += 1;
    }

    pub(super) fn end_request(&self) {
        let mut flow = self.flow.lock();
        flow.unanswered -= 1;
        let eased = flow.unanswered == MAX_UNANSWERED - 1 || flow.is_settled();
        drop(flow);
        if eased {
            self.flow_eased.notify_waiters();
        }
    }

    /// Queues a frame for the writer. On a closed connection it goes nowhere.
    pub(super) fn enqueue(&self, command: &Command) -> Result<(), OversizedFrame> {
        let mut flow = self.flow.lock();
        if flow.closed {
            return Ok(());
        }
        let was_empty = flow.outbound.is_empty();
        let frame_bytes = flow.outbound.push(command)?;
        flow.unsent_bytes += frame_bytes;
        let held_bytes = flow.held_bytes + frame_bytes;
        flow.hold(held_bytes);
        if flow.share.is_evicted() {
            // At once: the writer may be behind many more tasks that each add a response.
            flow.discard();
        }
        drop(flow);
        if was_empty {
            self.frames_queued.notify_one();
        }
        Ok(())
    }

    async fn wait_until(&self, condition: impl Fn(&Flow) -> bool) {
        let is_met = || {
            let flow = self.flow.lock();
            flow.closed || condition(&flow)
        };
        while !is_met() {
            // Look again once registered, or a wake-up in between would be missed.
            let eased = self.flow_eased.notified();
            if is_met() {
                return;
            }
            eased.await;
        }
    }

    async fn run_writer(self: Arc<Self>, mut socket: WriteHalf, stall_timeout: Duration) {
        let writing = self.write_frames(&mut socket, stall_timeout);
        if let Some(Err(error)) = self.closed.run_until_cancelled(writing).await {
            tracing::debug!(peer = %self.peer_addr, %error, "cannot write");
        }
        self.close();
        // Dropping one half of a TLS stream tells the peer nothing.
        let _ = socket.shutdown().now_or_never();
        let mut flow = self.flow.lock();
        flow.discard();
        flow.hold(0);
        drop(flow);
        self.flow_eased.notify_waiters();
    }

    async fn write_frames(
        &self,
        socket: &mut WriteHalf,
        stall_timeout: Duration,
    ) -> io::Result<()> {
        loop {
            self.frames_queued.notified().await;
            let frames = mem::take(&mut self.flow.lock().outbound);
            let mut slices = frames.slices();
            let mut rest = slices.as_mut_slice();
            let taken_bytes: usize = rest.iter().map(|slice| slice.len()).sum();
            while !rest.is_empty() {
                let write = async {
                    let written = socket.write_vectored(rest).await?;
                    socket.flush().await.map(|()| written)
                };
                let written = timeout(stall_timeout, write).await??;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                IoSlice::advance_slices(&mut rest, written);
                let mut flow = self.flow.lock();
                flow.unsent_bytes -= written;
                if rest.is_empty() {
                    let held_bytes = flow.held_bytes - taken_bytes;
                    flow.hold(held_bytes);
                    flow.share.restart_clock();
                }
                let eased = flow.unsent_bytes < HIGH_WATER_BYTES;
                drop(flow);
                if eased {
                    self.flow_eased.notify_waiters();
                }
            }
        }
    }
}

impl Flow {
    /// In a crowd, a peer gets more only once it has taken what it has.
    fn is_writable(&self) -> bool {
        self.unsent_bytes < STEP_BYTES
            || (self.unsent_bytes < HIGH_WATER_BYTES && !self.share.budget().is_crowded())
    }

    fn has_room(&self) -> bool {
        self.is_writable() && self.unanswered < MAX_UNANSWERED
    }

    fn hold(&mut self, bytes: usize) {
        self.held_bytes = bytes;
        self.share.set(bytes);
    }

    /// Drops what the writer has not taken, and whatever is queued later.
    fn discard(&mut self) {
        let dropped = mem::take(&mut self.outbound);
        let bytes: usize = dropped.slices().iter().map(|slice| slice.len()).sum();
        self.hold(self.held_bytes - bytes);
        self.closed = true;
    }

    fn is_settled(&self) -> bool {
        self.unanswered == 0 && self.unsent_bytes == 0
    }
}
