//! What the tests of the state machine, and of the layers above it, share.

mod applying;
mod files;
mod formats;

use std::io;
use std::sync::Arc;

use super::*;
use crate::codec;
use crate::env::Env;
use crate::env::sim::{self, SimDisk, SimNet, eventually};
use crate::protocol::message::record::Record;
use crate::store::log::{EntryId, Flush, LogOptions, NewEntry, Position, Reach};
use crate::store::queue::QueueKey;
use crate::store::small_file::SmallFile;
use crate::store::{Directory, Identity, Layout};

pub const LOG_OPTIONS: LogOptions = LogOptions::plain(4096, Flush::InWriter);

pub fn directory(env: &Env, identity: Identity) -> io::Result<Arc<Directory>> {
    let layout = Layout::under("/s");
    Directory::open(env.disk.clone(), layout, identity).map(Arc::new)
}

pub fn put_topic(name: &str, queues: u32) -> Write {
    let (name, settings) = (name.into(), TopicSettings::plain(queues, 6));
    Operation::PutTopic { name, settings }.into()
}

/// A body is its own tag and unique key.
pub fn send(topic: &str, queue_id: u32, bodies: &[&str]) -> Write {
    let mut records = Vec::new();
    let host = "127.0.0.1:1".parse().unwrap();
    for body in bodies {
        let record = Record {
            queue_id,
            flag: 0,
            queue_offset: 0,
            physical_offset: 0,
            sys_flag: 0,
            born_timestamp: 0,
            born_host: host,
            store_timestamp: 0,
            store_host: host,
            reconsume_times: 0,
            prepared_offset: 0,
            body: body.as_bytes(),
            topic,
            properties: &format!("TAGS\u{1}{body:.32}\u{2}UNIQ_KEY\u{1}{body:.32}\u{2}"),
        };
        record.encode(&mut records);
    }
    Write {
        operation: Operation::Append,
        records: records.into(),
    }
}

pub fn with_properties(send: &Write, properties: &str) -> bytes::Bytes {
    let (record, _) = Record::parse(&send.records).unwrap();
    let mut bytes = Vec::new();
    Record {
        properties,
        ..record
    }
    .encode(&mut bytes);
    bytes.into()
}

/// The offsets and bodies that a node serves from a queue.
pub async fn read(
    machine: &Machine,
    topic: &str,
    queue_id: u32,
    tags: &str,
) -> io::Result<Vec<(u64, String)>> {
    let found = {
        let image = machine.view();
        image
            .state
            .topics
            .get(topic)
            .map(|topic| (topic.key(queue_id), image.bounds(topic, queue_id)))
    };
    let (queue, mut offsets) = found.unwrap_or_default();
    let (filter, mut messages) = (&Filter::tags(tags), Vec::new());
    while !offsets.is_empty() {
        let (max_count, max_bytes) = (7, 500);
        let fetched = machine
            .fetch(Fetch {
                reach: Reach::Disk,
                queue,
                offsets: offsets.clone(),
                filter,
                max_count,
                max_bytes,
            })
            .await?;
        offsets.start = fetched.next_offset;
        let mut rest = &fetched.records[..];
        while !rest.is_empty() {
            let record;
            (record, rest) = Record::parse(rest).unwrap();
            messages.push((
                record.queue_offset,
                String::from_utf8(record.body.into()).unwrap(),
            ));
        }
    }
    Ok(messages)
}

pub async fn bodies(machine: &Machine, topic: &str) -> Vec<String> {
    let messages = read(machine, topic, 0, "*").await.unwrap();
    messages.into_iter().map(|(_, body)| body).collect()
}

pub async fn start(disk: &SimDisk) -> io::Result<Arc<Machine>> {
    let env = sim::env(disk, &SimNet::default(), "");
    let machine = Machine::open(directory(&env, Identity::Single)?, LOG_OPTIONS, env.fatal).await?;
    machine.replay_to(machine.log().end().position).await?;
    Ok(machine)
}

pub async fn commit(machine: &Arc<Machine>, millis: i64, writes: &[Write]) -> Vec<Outcome> {
    let entry = NewEntry {
        id: EntryId {
            term: 1,
            index: machine.log().end().next_index(),
        },
        position: None,
        payload: seal(writes, millis).unwrap(),
    };
    let frame = machine.log().append([entry], None).await.unwrap().unwrap();
    machine.apply(&frame).await.unwrap()
}

pub async fn stop(machine: Arc<Machine>, disk: &SimDisk) -> Image {
    machine.log().close().await;
    disk.cut_power(None);
    machine.view().clone()
}

fn offset(outcome: &Outcome) -> Result<u64, Refused> {
    match outcome.clone()? {
        Done::Stored(place) => Ok(place.queue_offset),
        other => panic!("{other:?}"),
    }
}
