//! The load: clients that each pick a node for every request and tell the model what they hear.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::model::{Fate, Message, Place, Queue, Register};
use super::world::{Process, World, millis};
use crate::env::sim::eventually;
use crate::protocol::message::record::Record;
use crate::protocol::perm;
use crate::replication::{Replicator, WriteError};
use crate::state::tests::send;
use crate::state::{
    DEDUPLICATE_ATTRIBUTE, Done, Fetch, Filter, GroupSettings, OffsetCommit, Operation, Outcome,
    State, TopicSettings, Write,
};
use crate::store::log::Reach;
use crate::store::queue::QueueKey;

const PLAIN: &str = "plain";
const DEDUPLICATED: &str = "deduplicated";
/// Resized, and at times read-only.
const SHIFTING: &str = "shifting";
/// Deleted and created again.
const FLEETING: &str = "fleeting";
/// In the order of their ids.
const LASTING: [&str; 3] = [PLAIN, DEDUPLICATED, SHIFTING];
const GROUP: &str = "group";

type Answer = Option<Result<Outcome, WriteError>>;

pub fn is_lasting((topic_id, _): Queue) -> bool {
    topic_id < LASTING.len() as u64
}

fn key((topic_id, queue_id): Queue) -> QueueKey {
    QueueKey { topic_id, queue_id }
}

fn fate(answer: Answer) -> Fate {
    match answer {
        Some(Ok(Ok(Done::Stored(place) | Done::Duplicate(place)))) => Fate::Acknowledged(Place {
            queue_id: place.queue_id,
            offset: place.queue_offset,
            position: place.position.0,
        }),
        Some(Ok(Ok(Done::Changed | Done::Locked(_) | Done::Lent(_) | Done::Settled(_)))) => {
            panic!("a send was answered with no place")
        }
        Some(Ok(Err(_)) | Err(WriteError::Busy(_) | WriteError::Unavailable(_))) => Fate::Refused,
        Some(Err(WriteError::Unknown(_) | WriteError::Unsynced(_))) | None => Fate::Unknown,
    }
}

fn append(topic: &str, queue_id: u32, bodies: &[String]) -> Write {
    let bodies: Vec<_> = bodies.iter().map(String::as_str).collect();
    send(topic, queue_id, &bodies)
}

impl Process {
    async fn write(&self, write: impl Into<Write>) -> Answer {
        self.answer(self.node.batcher.write(write)).await
    }

    pub async fn catch_up(&self) -> Option<()> {
        self.answer(self.node.raft.read_barrier()).await?.ok()
    }

    /// The offsets that the node offers of each queue.
    pub fn bounds(&self) -> BTreeMap<Queue, Range<u64>> {
        let image = self.node.machine.view();
        let bounds =
            |(key, end): (QueueKey, u64)| ((key.topic_id, key.queue_id), image.floor(key)..end);
        image.state.queue_ends().map(bounds).collect()
    }
}

impl World {
    pub async fn create_topics(&self) {
        let topics = LASTING.map(|name| {
            let mut settings = TopicSettings::plain(2, perm::READ_WRITE);
            let deduplicate = (name == DEDUPLICATED).to_string();
            settings.attributes = [(DEDUPLICATE_ATTRIBUTE.into(), deduplicate)].into();
            let name = name.into();
            Operation::EnsureTopic { name, settings }
        });
        let group = Operation::EnsureGroup {
            name: GROUP.into(),
            settings: GroupSettings {
                consume: true,
                consume_from_min: true,
                broadcast: false,
                orderly: false,
                notify_changes: true,
                retry_queues: 1,
                max_retries: 16,
                broker_id: 0,
                broker_id_when_slow: 1,
                sys_flag: 0,
                consume_timeout_minutes: 15,
                attributes: BTreeMap::new(),
            },
        };
        for operation in topics.into_iter().chain([group]) {
            let write = async || {
                self.any_process()
                    .await
                    .write(operation.clone())
                    .await?
                    .ok()
            };
            eventually("the topics exist", write).await.unwrap();
        }
    }

    /// The clients stop when the set is dropped.
    pub fn start_clients(self: &Rc<Self>) -> JoinSet<()> {
        let mut clients = JoinSet::new();
        for _ in 0..3 {
            clients.spawn_local(self.clone().send_bursts());
        }
        clients.spawn_local(self.clone().send_with_retries());
        clients.spawn_local(self.clone().read_at_random());
        clients.spawn_local(self.clone().commit_offsets());
        clients.spawn_local(self.clone().change_topic(SHIFTING));
        clients.spawn_local(self.clone().change_topic(FLEETING));
        clients.spawn_local(self.clone().anchor_and_trim());
        clients
    }

    fn begin_send(&self, topic: &str) -> (usize, Vec<String>) {
        let topic_id = LASTING.iter().position(|&name| name == topic);
        let size = |_| fastrand::usize(..if fastrand::u8(..8) == 0 { 2000 } else { 100 });
        let sizes: Vec<_> = (0..fastrand::usize(1..=2)).map(size).collect();
        let mut model = self.model.borrow_mut();
        model.begin_send(topic_id.map(|id| id as u64), &sizes)
    }

    fn end_send(&self, number: usize, fate: Fate) {
        self.model.borrow_mut().end_send(number, fate);
        self.count(match fate {
            Fate::Acknowledged(_) => "sends acknowledged",
            Fate::Refused => "sends refused",
            Fate::Unknown => "sends unanswered",
        });
    }

    pub async fn send_one(&self, process: &Process) -> Option<()> {
        let (number, bodies) = self.begin_send(PLAIN);
        let fate = fate(process.write(append(PLAIN, 0, &bodies)).await);
        self.end_send(number, fate);
        matches!(fate, Fate::Acknowledged(_)).then_some(())
    }

    /// Like a producer with several sends in flight on one connection, whose order must hold.
    async fn send_bursts(self: Rc<Self>) {
        loop {
            let process = self.any_process().await;
            let mut burst = Vec::new();
            for _ in 0..fastrand::usize(1..=3) {
                let topic = [PLAIN, PLAIN, SHIFTING, FLEETING][fastrand::usize(..4)];
                let (number, bodies) = self.begin_send(topic);
                let (done, answer) = oneshot::channel();
                let queue = fastrand::u32(..2);
                let write = append(topic, queue, &bodies);
                let batcher = &process.node.batcher;
                batcher.enqueue_send(write, |it| drop(done.send(it))).await;
                burst.push((number, (topic, queue), answer));
                sleep(millis(0..4)).await;
            }
            let mut latest = std::collections::BTreeMap::new();
            for (number, queue, answer) in burst {
                let fate = fate(process.answer(answer).await.and_then(Result::ok));
                self.end_send(number, fate);
                if let Fate::Acknowledged(Place { position, .. }) = fate {
                    let previous = latest.insert(queue, position);
                    assert!(
                        Some(position) > previous,
                        "send {number} overtook an earlier one"
                    );
                }
            }
            sleep(millis(0..300)).await;
        }
    }

    /// Tries other nodes and queues until it is answered, and sometimes even then.
    async fn send_with_retries(self: Rc<Self>) {
        loop {
            let (number, bodies) = self.begin_send(DEDUPLICATED);
            for _ in 0..10 {
                let write = append(DEDUPLICATED, fastrand::u32(..2), &bodies);
                let answer = self.any_process().await.write(write).await;
                if matches!(answer, Some(Ok(Ok(Done::Duplicate(_))))) {
                    self.count("duplicates recognised");
                }
                sleep(millis(0..200)).await;
                if let fate @ Fate::Acknowledged(_) = fate(answer) {
                    self.end_send(number, fate);
                    if fastrand::u8(..4) > 0 {
                        break;
                    }
                }
            }
        }
    }

    /// Shows the model `offsets`. `None` if the node had a reason not to serve them all.
    pub async fn read(&self, process: &Process, queue: Queue, offsets: Range<u64>) -> Option<()> {
        let (mut next, filter) = (offsets.start, &Filter::Everything);
        while next < offsets.end {
            let fetch = process.node.machine.fetch(Fetch {
                reach: Reach::Disk,
                queue: key(queue),
                offsets: next..offsets.end,
                filter,
                max_count: fastrand::usize(1..32),
                max_bytes: 8000,
            });
            let fetched = process
                .answer(fetch)
                .await?
                .and_then(|it| match it.records[..] {
                    [] => Err(io::Error::other("nothing came")),
                    _ => Ok(it),
                });
            let fetched = fetched.inspect_err(|error| {
                let offered = process
                    .bounds()
                    .get(&queue)
                    .is_some_and(|it| it.contains(&next));
                let number = process.number;
                assert!(
                    !offered || self.hosts[number].damaged.get(),
                    "node {number} cannot read {queue:?} at {next}: {error}"
                );
            });
            let fetched = fetched.ok()?;
            let mut rest = &fetched.records[..];
            while !rest.is_empty() {
                let record;
                (record, rest) = Record::parse(rest).expect("a read returns whole records");
                assert_eq!((record.queue_id, record.queue_offset), (queue.1, next));
                let message = Message {
                    body: String::from_utf8_lossy(record.body).into(),
                    position: record.physical_offset,
                };
                self.model.borrow_mut().saw_message(queue, next, message);
                self.count("messages read");
                next += 1;
            }
            assert_eq!(fetched.next_offset, next);
        }
        Some(())
    }

    async fn read_at_random(self: Rc<Self>) {
        loop {
            sleep(millis(0..100)).await;
            let process = self.any_process().await;
            let known = self.model.borrow().known_ends();
            let current = fastrand::u8(..4) == 0 && process.catch_up().await.is_some();
            let bounds = process.bounds();
            for (queue, &end) in known.iter().filter(|it| current && is_lasting(*it.0)) {
                assert!(bounds[queue].end >= end, "a stale read of {queue:?}");
            }
            for (&queue, offsets) in bounds.iter().filter(|it| is_lasting(*it.0)) {
                self.model.borrow().saw_floor(queue, offsets.start);
            }
            if let Some((queue, offsets)) = fastrand::choice(bounds) {
                let from = fastrand::u64(offsets.start..=offsets.end);
                self.read(&process, queue, from..offsets.end.min(from + 16))
                    .await;
            }
        }
    }

    /// Writes `value` through one node and reads the register through another.
    async fn write_and_read(
        &self,
        (name, register): (&str, &mut Register),
        (operation, value): (Operation, Option<u64>),
        read: impl Fn(&State) -> Option<u64>,
    ) {
        match self.any_process().await.write(operation).await {
            Some(Ok(outcome)) => {
                assert_eq!(outcome, Ok(Done::Changed));
                register.wrote(value);
            }
            Some(Err(WriteError::Unknown(_))) | None => register.may_have_written(value),
            Some(Err(_)) => {}
        }
        sleep(millis(0..800)).await;
        let process = self.any_process().await;
        if process.catch_up().await.is_some() {
            register.saw(name, read(&process.node.machine.view().state));
            self.count("settings and offsets read");
        }
    }

    async fn commit_offsets(self: Rc<Self>) {
        let (mut register, queue) = (Register::default(), key((0, 0)));
        for offset in 0.. {
            let commit = Operation::CommitOffsets(vec![OffsetCommit {
                reset_serial: 0,
                group: GROUP.into(),
                topic: PLAIN.into(),
                queue,
                offset,
            }]);
            let read = |state: &State| state.offset(GROUP, queue);
            self.write_and_read(("the offset", &mut register), (commit, Some(offset)), read)
                .await;
        }
    }

    /// `sys_flag` tells the versions of the topic apart.
    async fn change_topic(self: Rc<Self>, topic: &'static str) {
        let mut register = Register::default();
        register.wrote(LASTING.contains(&topic).then_some(0));
        for version in 1.. {
            let name = topic.to_owned();
            let change = if topic == FLEETING && version % 2 == 0 {
                (Operation::DeleteTopic { name }, None)
            } else {
                let write = if fastrand::u8(..4) > 0 {
                    perm::WRITE
                } else {
                    0
                };
                let settings = TopicSettings {
                    sys_flag: version,
                    ..TopicSettings::plain(fastrand::u32(1..=3), perm::READ | write)
                };
                (Operation::PutTopic { name, settings }, Some(version as u64))
            };
            let read = |state: &State| Some(state.topics.get(topic)?.settings.sys_flag as u64);
            self.write_and_read((topic, &mut register), change, read)
                .await;
        }
    }

    /// Reads what it is about to trim, so that the model misses no message.
    async fn anchor_and_trim(self: Rc<Self>) {
        let pause = fastrand::u64(300..2000);
        'round: loop {
            sleep(millis(0..pause)).await;
            let process = self.any_process().await;
            process.write(Operation::Anchor { millis: 0 }).await;
            let anchors = process.node.machine.view().state.anchors.clone();
            let Some(anchor) = fastrand::choice(anchors) else {
                continue;
            };
            for (queue, offsets) in process.bounds() {
                let from = self.model.borrow().first_unread(queue).max(offsets.start);
                if self
                    .read(&process, queue, from..offsets.end)
                    .await
                    .is_none()
                {
                    continue 'round;
                }
            }
            self.model.borrow_mut().allow_trim(anchor.end.position.0);
            let index = anchor.end.index();
            if let Some(Ok(_)) = process.write(Operation::Trim { index }).await {
                self.note(format!("the log is trimmed to entry {index}"));
                self.count("trims");
            }
        }
    }
}
