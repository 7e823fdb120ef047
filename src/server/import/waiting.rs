//! Finding what RocketMQ still owed: delayed messages, timers and open transactions.
//!
//! Its progress files are seconds old after a kill, and it copies a timer or a half message
//! forward as it goes. So the files only rule out what is certainly over. The rest waits here
//! until the log shows its delivery, decision, recall or a newer copy.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use xxhash_rust::xxh3::Xxh3Default;

use super::source::{Place, Source, unsupported};
use crate::config::BrokerConfig;
use crate::protocol::message::names::{
    ABANDONED_TOPIC, CHECKER_GROUP, HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC,
};
use crate::protocol::message::properties::{
    self, CHECK_IMMUNITY, PGROUP, REAL_TOPIC, TIMER_OUT_MS, UNIQ_KEY,
};
use crate::protocol::message::record::{Record, sys_flag};
use crate::state::Wait;

const DECISIONS_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
const FIRST_HALF_OFFSET: &str = "TRAN_PREPARED_QUEUE_OFFSET";
const TIMER_ENGINE: &str = "E_T";
const TIMES_ROLLED: &str = "TIMER_ROLL_TIMES";
const RECALLED_KEY: &str = "TIMER_DEL_UNIQKEY";
/// RocketMQ notes a timer's time rounded down to `timerPrecisionMs`, which is at most this.
const MAX_TIMER_ROUNDING_MILLIS: i64 = 1000;
/// How many more than the new broker's limits may seem to wait until their ends are read.
const MAX_IN_PASSING: usize = 1 << 20;

/// The same for a waiting message, its copies and its delivery.
type Identity = u128;

#[derive(Clone, Copy)]
enum Kind {
    Delay,
    Timer,
    Half,
}

pub struct Waiting<'a> {
    source: &'a Source,
    config: &'a BrokerConfig,
    now_millis: i64,
    halves_checked: u64,
    /// By identity and position.
    open: BTreeMap<(Identity, u64), (usize, Wait)>,
    /// Decisions name half messages by their offsets.
    halves: HashMap<u64, Identity>,
    /// Applied last, since a timer may be copied forward after its recall.
    recalled: HashSet<Identity>,
}

impl<'a> Waiting<'a> {
    pub fn new(source: &'a Source, config: &'a BrokerConfig, now_millis: i64) -> Self {
        Self {
            halves_checked: source.tables.offset(CHECKER_GROUP, HALF_TOPIC, 0),
            source,
            config,
            now_millis,
            open: BTreeMap::new(),
            halves: HashMap::new(),
            recalled: HashSet::new(),
        }
    }

    /// Takes a record of one of RocketMQ's own topics.
    pub fn note(&mut self, place: Place, record: &Record) -> io::Result<()> {
        match record.topic {
            SCHEDULE_TOPIC => self.delay(place, record)?,
            TIMER_TOPIC => self.timer(place, record)?,
            HALF_TOPIC => self.half(place, record),
            DECISIONS_TOPIC => self.decisions(record),
            _ => {}
        }
        let limit = self.config.max_pending_timers + self.config.max_open_transactions;
        let held = self.open.len().max(self.halves.len()) + self.recalled.len();
        if held > limit + MAX_IN_PASSING {
            return Err(io::Error::other(format!(
                "over {limit} messages wait; raise maxPendingTimers or maxOpenTransactions"
            )));
        }
        Ok(())
    }

    /// Takes a message of a consumers' topic, which may be the end of a wait.
    pub fn delivered(&mut self, record: &Record) {
        if self.open.is_empty() {
            return;
        }
        let bound_for = properties::get(record.properties, REAL_TOPIC);
        let mut end = |kind, topic| identify(kind, topic, record).map(|it| self.end_one(it));
        if record.topic == ABANDONED_TOPIC {
            end(Kind::Half, bound_for);
            return;
        }
        let topic = Some(record.topic);
        if record.sys_flag & sys_flag::TRANSACTION == sys_flag::COMMIT {
            end(Kind::Half, topic);
        }
        if bound_for == topic {
            end(Kind::Delay, topic);
        }
        end(Kind::Timer, topic);
    }

    /// In the order of the log.
    pub fn into_open(self) -> Vec<(Place, Wait)> {
        let mut open: Vec<_> = (self.open.into_iter())
            .filter(|((identity, _), _)| !self.recalled.contains(identity))
            .map(|((_, position), (len, wait))| (Place { position, len }, wait))
            .collect();
        open.sort_unstable_by_key(|(place, _)| place.position);
        open
    }

    fn delay(&mut self, place: Place, record: &Record) -> io::Result<()> {
        let (queue_id, offset) = (record.queue_id, record.queue_offset);
        if offset >= self.source.tables.next_delayed(queue_id) {
            let slotted = (self.source.queues).due_millis(queue_id, offset, place.position)?;
            let levels = &self.config.delay_levels;
            let delay = levels.get(queue_id as usize).or(levels.last());
            let delay_millis = delay.map_or(0, |it| it.as_millis() as i64);
            let due_millis = slotted.unwrap_or(record.store_timestamp.saturating_add(delay_millis));
            let identity = identify_parked(Kind::Delay, place, record);
            self.begin(identity, place, Wait::Time { due_millis });
        }
        Ok(())
    }

    fn timer(&mut self, place: Place, record: &Record) -> io::Result<()> {
        let (tables, list) = (&self.source.tables, record.properties);
        if properties::get(list, TIMER_ENGINE) == Some("R") {
            return Err(unsupported("timers in RocksDB (timerRocksDBEnable)".into()));
        }
        let Some(millis) = number(list, TIMER_OUT_MS) else {
            return Err(place.fault(format_args!("it lacks {TIMER_OUT_MS}")));
        };
        if millis < tables.timers_done_millis && record.queue_offset < tables.timers_taken {
            return Ok(());
        }
        if let Some(recalled) = properties::get(list, RECALLED_KEY) {
            let topic = properties::get(list, REAL_TOPIC).unwrap_or_default();
            let key = recalled.strip_prefix(topic);
            let key = key.and_then(|it| it.strip_prefix('+')).unwrap_or(recalled);
            self.recalled
                .insert(hash(Kind::Timer, topic, key, [millis, 0]));
            return Ok(());
        }
        let identity = identify_parked(Kind::Timer, place, record);
        let due_millis = millis.saturating_add(MAX_TIMER_ROUNDING_MILLIS);
        // Otherwise it is a second send of the same `Message` object, which keeps its key.
        if properties::get(list, TIMES_ROLLED).is_some() {
            self.end_one(identity);
        }
        self.begin(identity, place, Wait::Time { due_millis });
        Ok(())
    }

    fn half(&mut self, place: Place, record: &Record) {
        if record.queue_offset < self.halves_checked {
            return;
        }
        let (list, identity) = (
            record.properties,
            identify_parked(Kind::Half, place, record),
        );
        self.halves.insert(record.queue_offset, identity);
        (self.halves).extend(number(list, FIRST_HALF_OFFSET).map(|it| (it as u64, identity)));
        let longest = self.config.max_timer_delay.as_secs() as i64;
        let immunity_millis =
            number(list, CHECK_IMMUNITY).map_or(0, |it| it.clamp(0, longest) * 1000);
        let immune_until = record.store_timestamp.saturating_add(immunity_millis);
        let wait = Wait::Decision {
            group: properties::get(list, PGROUP).unwrap_or_default().into(),
            check_millis: immune_until.max(self.now_millis),
        };
        self.end_one(identity);
        self.begin(identity, place, wait);
    }

    fn decisions(&mut self, record: &Record) {
        let offsets = String::from_utf8_lossy(record.body);
        for offset in offsets.split(',').filter_map(|it| it.parse().ok()) {
            if let Some(identity) = self.halves.remove(&offset) {
                self.end_one(identity);
            }
        }
    }

    fn begin(&mut self, identity: Identity, place: Place, wait: Wait) {
        self.open
            .insert((identity, place.position), (place.len, wait));
    }

    fn end_one(&mut self, identity: Identity) {
        let oldest = self.open.range((identity, 0)..=(identity, u64::MAX)).next();
        if let Some((&key, _)) = oldest {
            self.open.remove(&key);
        }
    }
}

fn number(list: &str, name: &str) -> Option<i64> {
    properties::get(list, name)?.parse().ok()
}

/// One with no unique key is like no other.
fn identify_parked(kind: Kind, place: Place, record: &Record) -> Identity {
    let topic = properties::get(record.properties, REAL_TOPIC);
    identify(kind, topic, record).unwrap_or(place.position.into())
}

/// `topic` is where consumers get it.
fn identify(kind: Kind, topic: Option<&str>, record: &Record) -> Option<Identity> {
    let numbers = match kind {
        Kind::Delay => [record.born_timestamp, record.reconsume_times.into()],
        Kind::Timer => [number(record.properties, TIMER_OUT_MS)?, 0],
        Kind::Half => [record.born_timestamp, 0],
    };
    let key = properties::get(record.properties, UNIQ_KEY)?;
    Some(hash(kind, topic?, key, numbers))
}

fn hash(kind: Kind, topic: &str, key: &str, numbers: [i64; 2]) -> Identity {
    let mut hasher = Xxh3Default::new();
    hasher.update(numbers.map(i64::to_be_bytes).as_flattened());
    for part in [topic.as_bytes(), &[kind as u8], key.as_bytes()] {
        hasher.update(part);
    }
    hasher.digest128()
}
