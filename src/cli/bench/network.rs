//! Non-blocking connections to the groups' leaders, on one poll.
//!
//! A link connects when it is first wanted, and again after it breaks. Whatever is queued on it in
//! one turn of the loop goes out in one write.

use std::io::{self, ErrorKind, Write};

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::buffer::spare_capacity;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::guard::Guard;
use super::layout::{Leader, Leaders};
use super::response::Response;
use super::tally::{Clock, Nanos};

/// The poll's own timeout counts whole milliseconds, which would show in latencies.
const ALARM: Token = Token(usize::MAX);
/// A link takes no more requests while it has this much unsent.
const HIGH_WATER_BYTES: usize = 128 << 10;
/// Room for a read starts small, as most links of a large run are idle.
const MIN_READ_BYTES: usize = 512;
const MAX_READ_BYTES: usize = 256 << 10;

pub type LinkId = usize;

#[derive(Default)]
struct Link {
    group: usize,
    stream: Option<TcpStream>,
    guard: Option<Box<Guard>>,
    connected: bool,
    was_connected: bool,
    writable: bool,
    /// Set when it breaks, until the next tick.
    resting: bool,
    inbox: Vec<u8>,
    read_bytes: usize,
    outbox: BytesMut,
}

pub struct Network {
    pub clock: Clock,
    pub reconnects: u64,
    pub leader_changes: u64,
    /// The latest thing to go wrong, for the message of a run that gives up.
    pub trouble: Option<String>,
    poll: Poll,
    events: Option<Events>,
    alarm: OwnedFd,
    alarm_at: Option<Nanos>,
    leaders: Leaders,
    addrs: Vec<Leader>,
    links: Vec<Link>,
    unflushed: Vec<LinkId>,
    broken: Vec<LinkId>,
}

impl Network {
    pub fn new(leaders: Leaders) -> io::Result<Self> {
        let poll = Poll::new()?;
        let alarm = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let mut source = SourceFd(&alarm.as_raw_fd());
        poll.registry()
            .register(&mut source, ALARM, Interest::READABLE)?;
        let addrs = leaders.addrs.borrow().clone();
        Ok(Self {
            clock: Clock::start(),
            reconnects: 0,
            leader_changes: 0,
            trouble: None,
            poll,
            events: None,
            alarm,
            alarm_at: None,
            leaders,
            addrs,
            links: Vec::new(),
            unflushed: Vec::new(),
            broken: Vec::new(),
        })
    }

    pub fn add_link(&mut self, group: usize) -> LinkId {
        self.links.push(Link {
            group,
            read_bytes: MIN_READ_BYTES,
            ..Link::default()
        });
        self.links.len() - 1
    }

    /// Closes and forgets every link.
    pub fn close_links(&mut self) {
        self.links.clear();
        self.unflushed.clear();
        self.broken.clear();
        self.trouble = None;
    }

    /// Starts to connect if need be. Returns whether the link is connected or on its way.
    pub fn open(&mut self, id: LinkId) -> bool {
        let link = &mut self.links[id];
        if link.stream.is_none() && !link.resting {
            let leader = &self.addrs[link.group];
            let opened = TcpStream::connect(leader.resolved).and_then(|mut stream| {
                link.guard = Guard::new(&self.leaders.options, &leader.advertised)?;
                stream.set_nodelay(true)?;
                let both = Interest::READABLE | Interest::WRITABLE;
                self.poll
                    .registry()
                    .register(&mut stream, Token(id), both)?;
                Ok(stream)
            });
            match opened {
                Ok(stream) => link.stream = Some(stream),
                Err(error) => self.fail(id, &error.to_string()),
            }
        }
        self.links[id].stream.is_some()
    }

    /// Whether a request queued now would be written without delay.
    pub fn has_room(&mut self, id: LinkId) -> bool {
        if self.links[id].outbox.len() >= HIGH_WATER_BYTES {
            self.write(id);
        }
        self.open(id) && self.links[id].connected && self.links[id].outbox.len() < HIGH_WATER_BYTES
    }

    /// Where to append requests for an open link.
    pub fn outbox(&mut self, id: LinkId) -> &mut BytesMut {
        if self.links[id].outbox.is_empty() {
            self.unflushed.push(id);
        }
        &mut self.links[id].outbox
    }

    /// Notes what went wrong on a link, and has the leaders looked up afresh.
    pub fn complain(&mut self, id: LinkId, cause: &str) {
        self.trouble = Some(format!(
            "{}: {cause}",
            self.addrs[self.links[id].group].resolved
        ));
        self.leaders.doubt.notify_one();
    }

    /// Closes the link, so that no answer to an earlier request can come.
    pub fn fail(&mut self, id: LinkId, cause: &str) {
        self.complain(id, cause);
        let link = &mut self.links[id];
        if link.stream.take().is_some() {
            self.broken.push(id);
        }
        (link.connected, link.writable, link.resting) = (false, false, true);
        link.inbox.clear();
        link.outbox.clear();
    }

    /// The links that have broken since the last call, in order. Call it before each tick.
    pub fn take_broken(&mut self) -> Vec<LinkId> {
        self.broken.sort_unstable();
        std::mem::take(&mut self.broken)
    }

    /// Lets broken links connect again, and leaves those who lead no more.
    pub fn tick(&mut self) {
        let addrs = self.leaders.addrs.borrow().clone();
        let moved: Vec<bool> = addrs.iter().zip(&self.addrs).map(|(a, b)| a != b).collect();
        self.leader_changes += moved.iter().filter(|&&moved| moved).count() as u64;
        for id in 0..self.links.len() {
            self.links[id].resting = false;
            if moved[self.links[id].group] && self.links[id].stream.is_some() {
                self.fail(id, "it leads no more");
            }
        }
        self.addrs = addrs;
    }

    /// Writes what is queued, waits for a socket or the deadline, and hands over each response
    /// with the time at which it was read.
    pub fn exchange(
        &mut self,
        deadline: Nanos,
        mut receive: impl FnMut(LinkId, &Response, Nanos) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        while let Some(id) = self.unflushed.pop() {
            self.write(id);
        }
        self.set_alarm(deadline)?;
        let events = self.events.take();
        let mut events = events.unwrap_or_else(|| Events::with_capacity(1024));
        match self.poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            other => other?,
        }
        for event in &events {
            if event.token() == ALARM {
                self.alarm_at = None;
                continue;
            }
            let (id, ending) = (event.token().0, event.is_read_closed() || event.is_error());
            if event.is_readable() || ending {
                self.read(id, ending, &mut receive)?;
            }
            if self.links[id].guard.is_some() {
                // What was read may call for the next step of a handshake.
                self.write(id);
            }
            let link = &mut self.links[id];
            if event.is_writable() && link.stream.is_some() {
                self.reconnects += u64::from(link.was_connected && !link.connected);
                (link.connected, link.was_connected, link.writable) = (true, true, true);
                self.write(id);
            }
        }
        self.events = Some(events);
        Ok(())
    }

    /// An alarm that is set for earlier stays: waking early is harmless.
    fn set_alarm(&mut self, deadline: Nanos) -> anyhow::Result<()> {
        if self.alarm_at.is_none_or(|at| deadline < at) {
            // Zero would switch it off.
            let wait = deadline.saturating_sub(self.clock.now()).max(1);
            let setting = Itimerspec {
                it_interval: Duration::ZERO.try_into()?,
                it_value: Duration::from_nanos(wait).try_into()?,
            };
            timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &setting)?;
            self.alarm_at = Some(deadline);
        }
        Ok(())
    }

    fn write(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        while link.writable
            && let Some(stream) = &mut link.stream
        {
            let unsent = match &mut link.guard {
                None => &mut link.outbox,
                Some(guard) => {
                    if guard.sealed.is_empty()
                        && let Err(error) = guard.seal(&mut link.outbox)
                    {
                        return self.fail(id, &error.to_string());
                    }
                    &mut guard.sealed
                }
            };
            if unsent.is_empty() {
                return;
            }
            match stream.write(unsent) {
                Ok(written) => unsent.advance(written),
                Err(error) if error.kind() == ErrorKind::WouldBlock => link.writable = false,
                Err(error) => return self.fail(id, &error.to_string()),
            }
        }
    }

    fn read(
        &mut self,
        id: LinkId,
        ending: bool,
        receive: &mut impl FnMut(LinkId, &Response, Nanos) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let link = &mut self.links[id];
        let cause = 'reading: loop {
            let Some(stream) = &link.stream else {
                return Ok(());
            };
            link.inbox.reserve(link.read_bytes);
            let read = match &mut link.guard {
                Some(guard) => guard.read(stream, &mut link.inbox),
                None => {
                    rustix::io::read(stream, spare_capacity(&mut link.inbox)).map_err(Into::into)
                }
            };
            match read {
                Ok(0) => break "it closed the connection".into(),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => break error.to_string(),
            }
            let (now, mut rest) = (self.clock.now(), &link.inbox[..]);
            loop {
                match Response::take(&mut rest) {
                    // It answers no request: the broker is turning the connection away.
                    Ok(Some(response)) if response.opaque < 0 => {
                        break 'reading response.describe();
                    }
                    Ok(Some(response)) => receive(id, &response, now)?,
                    Ok(None) => break,
                    Err(fault) => break 'reading fault.to_string(),
                }
            }
            let filled = link.inbox.len() == link.inbox.capacity();
            link.inbox.drain(..link.inbox.len() - rest.len());
            if filled {
                link.read_bytes = MAX_READ_BYTES.min(link.read_bytes * 4);
            } else if !ending && link.guard.is_none() {
                // A short read has emptied the socket, which saves asking again.
                return Ok(());
            }
        };
        self.fail(id, &cause);
        Ok(())
    }
}
