//! One pass over the old log, which yields the entries of the new one.
//!
//! Messages come first, in their old order. Then come those that still wait, which only the end
//! of the log can tell, and last the catalog's closing changes.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io;

use super::batches::{Batch, Batches};
use super::catalog::is_bookkeeping;
use super::rewinds::Rewinds;
use super::sequence::{Claim, Fate, Sequence};
use super::source::{End, Place, unsupported};
use super::waiting::Waiting;
use super::{Import, Report};
use crate::codec::invalid_data;
use crate::protocol::message::names::{self, HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::protocol::message::properties::{self, LIGHT_OFFSETS, LIGHT_QUEUES, REAL_QID};
use crate::protocol::message::record::{Record, sys_flag};
use crate::protocol::{clip, perm};
use crate::state::{Operation, TopicSettings, Wait};

/// Blocks.
pub fn translate(
    import: &Import,
    emit: &mut dyn FnMut(Batch) -> io::Result<()>,
) -> io::Result<Report> {
    let source = &import.source;
    let mut waiting = Waiting::new(source, &import.config, import.now_millis);
    let mut pass = Pass {
        import,
        sequence: Sequence::new(source),
        rewinds: Rewinds::new(&source.tables),
        batches: Batches::new(emit),
        report: import.opening_report.clone(),
        lacking_slots: BTreeSet::new(),
    };
    let end = source
        .log
        .scan(|place, it| pass.take(place, it, &mut waiting))?;
    pass.check_whole(&end)?;
    for topic in &pass.lacking_slots {
        pass.report.warn(format!(
            "records of {topic:?} are in none of its queues, and are left out. That is right if the topic \
             was deleted and made again; otherwise have RocketMQ rebuild consumequeue, and import again"
        ));
    }
    if pass.report.messages > 0 && source.tables.offsets().next().is_none() {
        let text =
            "config/consumerOffset.json is missing or empty, so every group starts as a new one";
        pass.report.warn(text.into());
    }

    let levels = import.config.delay_levels.len() as u32;
    for (name, queues) in [(SCHEDULE_TOPIC, levels), (TIMER_TOPIC, 1), (HALF_TOPIC, 1)] {
        let (name, settings) = (name.into(), TopicSettings::plain(queues, perm::READ));
        (pass.batches).add(Operation::PutTopic { name, settings }, None)?;
    }
    let open = waiting.into_open().into_iter();
    let open = open.map(|(place, wait)| (place, (place, wait)));
    (source.log).revisit(open, |it, (place, wait)| pass.park(place, it, wait))?;

    let retries = pass
        .rewinds
        .pop_retries(&import.catalog.base.state, &pass.sequence);
    for (topic, count) in retries {
        pass.report.warn(format!(
            "{count} messages wait in {topic:?} for a POP retry. They are kept, but keelmq does not \
             deliver them unasked: have the group consume that topic once"
        ));
    }
    for operation in import.catalog.closing(pass.rewinds.finish(&pass.sequence)) {
        pass.report.rewound_offsets +=
            usize::from(matches!(operation, Operation::CommitOffsets(_)));
        pass.batches.add(operation, None)?;
    }
    pass.batches.flush()?;
    Ok(pass.report)
}

struct Pass<'a> {
    import: &'a Import,
    sequence: Sequence<'a>,
    rewinds: Rewinds<'a>,
    batches: Batches<'a>,
    report: Report,
    /// The topics that exist, but have records which are in none of their queues.
    lacking_slots: BTreeSet<String>,
}

impl Pass<'_> {
    fn take(&mut self, place: Place, record: Record, waiting: &mut Waiting) -> io::Result<()> {
        self.batches.read_bytes = place.position - self.import.source.log.start();
        if record.sys_flag & sys_flag::INNER_BATCH != 0 {
            let topic = clip(record.topic);
            return Err(unsupported(format!("the inner batches of {topic:?}")));
        }
        if names::is_light_queue(record.topic) {
            let topic = clip(record.topic);
            return Err(unsupported(format!("messages sent straight to {topic:?}")));
        }
        let claim = Claim {
            topic: record.topic,
            queue_id: record.queue_id,
            offset: record.queue_offset,
            position: place.position,
            store_millis: record.store_timestamp,
        };
        let is_message = (self.import.catalog.base.state.topics).contains_key(record.topic);
        let fate = match record.sys_flag & sys_flag::TRANSACTION {
            0 | sys_flag::COMMIT if is_message || is_bookkeeping(record.topic) => {
                self.sequence.admit(claim)?
            }
            // RocketMQ puts a prepared or a rolled-back record in no queue.
            _ => Fate::Deleted,
        };
        match fate {
            Fate::Deleted => {
                self.report.deleted += 1;
                if is_message && !self.lacking_slots.contains(record.topic) {
                    self.lacking_slots.insert(record.topic.into());
                }
            }
            Fate::Repeated => self.report.repeated += 1,
            Fate::Kept if is_message => {
                waiting.delivered(&record);
                self.append(claim, record)?;
            }
            Fate::Kept => {
                waiting.note(place, &record)?;
                self.rewinds.note(place, &record)?;
            }
        }
        Ok(())
    }

    fn append(&mut self, claim: Claim, record: Record) -> io::Result<()> {
        let (mut list, mut operation) = (without_crc(record.properties), Operation::Append);
        let light = self.light_queues_of(claim, record.properties)?;
        if !light.is_empty() {
            operation = Operation::Dispatch;
            if !light.iter().copied().eq(properties::light_queues(&list)) {
                list = properties::edited(&list, &[], &[(LIGHT_QUEUES, &light.join(","))]).into();
            }
        }
        self.report.messages += 1;
        self.report.body_bytes += record.body.len() as u64;
        let record = Record {
            properties: &list,
            store_host: self.import.store_host,
            ..record
        };
        self.batches.append(operation, record)
    }

    /// Those that the message was put in and still is in, which need not be all that it names.
    fn light_queues_of<'a>(&mut self, claim: Claim, list: &'a str) -> io::Result<Vec<&'a str>> {
        let mut kept = Vec::new();
        let offsets = properties::get(list, LIGHT_OFFSETS);
        let Some(offsets) = offsets.filter(|_| !names::is_group_topic(claim.topic)) else {
            return Ok(kept);
        };
        for (topic, offset) in properties::light_queues(list).zip(offsets.split(',')) {
            let offset = offset.parse().ok().filter(|_| names::is_light_queue(topic));
            let claim = offset.map(|offset| Claim {
                topic,
                queue_id: 0,
                offset,
                ..claim
            });
            if claim.map(|it| self.sequence.admit(it)).transpose()? == Some(Fate::Kept) {
                kept.push(topic);
            }
        }
        Ok(kept)
    }

    fn check_whole(&mut self, end: &End) -> io::Result<()> {
        let (place, source) = (&end.place, &self.import.source);
        let fault = end.fault.as_deref().unwrap_or("no record follows");
        let Some((count, topic, queue_id)) = self.sequence.missing() else {
            if end.fault.is_some() {
                (self.report).warn(format!("the log ends in a torn write, at {place}: {fault}"));
            }
            return Ok(());
        };
        let lack = format!(
            "the log lacks {count} records that its queues name, such as the last in queue {queue_id} of {:?}",
            clip(topic)
        );
        if end.position >= source.queues.reach {
            Err(invalid_data(lack))
        } else if source.log.limit() == 0 {
            let text = format!("{lack}: it has no files; give storePathCommitLog with --log-dir");
            Err(io::Error::new(io::ErrorKind::NotFound, text))
        } else if self.import.allow_lost_tail {
            (self.report).warn(format!("{lack}; it ends at {place}: {fault}"));
            Ok(())
        } else {
            Err(invalid_data(format!(
                "{lack}; it ends at {place}: {fault}\n\
                 use another replica's store, or --allow-lost-tail to give up all that follows"
            )))
        }
    }

    fn park(&mut self, place: Place, record: Record, wait: Wait) -> io::Result<()> {
        if self.rewinds.note_waiting(place, &record)? {
            return Ok(());
        }
        let (import, mut list) = (self.import, without_crc(record.properties));
        let bound_for = properties::destination(record.properties);
        let (topic, queue_id) = bound_for.map_err(|cause| place.fault(cause))?;
        let Some(topic) = import.catalog.base.state.topics.get(topic) else {
            self.report.deleted += 1;
            return Ok(());
        };
        if queue_id as usize >= topic.ends.len() {
            list = properties::edited(&list, &[], &[(REAL_QID, "0")]).into();
        }
        let (count, queues) = match record.topic {
            SCHEDULE_TOPIC => (&mut self.report.delayed, import.config.delay_levels.len()),
            TIMER_TOPIC => (&mut self.report.timers, 1),
            _ => (&mut self.report.transactions, 1),
        };
        *count += 1;
        let record = Record {
            queue_id: record.queue_id.min(queues as u32 - 1),
            properties: &list,
            store_host: import.store_host,
            ..record
        };
        self.batches.add(Operation::Park(wait), Some(record))
    }
}

/// That property covers the old position and store host.
fn without_crc(list: &str) -> Cow<'_, str> {
    let start = list.len().checked_sub(properties::CRC_BYTES);
    match start.and_then(|at| list.get(at..)?.strip_prefix(properties::CRC)) {
        Some(_) => properties::edited(list, &[properties::CRC], &[]).into(),
        None => list.into(),
    }
}
