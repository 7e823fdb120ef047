//! The store of an Apache RocketMQ broker, written by hand.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::BufMut;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::record::MAGIC_V1;
use super::requests::{BORN_AT, properties};
use crate::common::scratch_dir;

pub const SEGMENT_BYTES: u64 = 4096;
const QUEUE_FILE_BYTES: u64 = 80;
const ENTRY_HEADER_BYTES: u64 = 48;

pub struct OldStore {
    dir: TempDir,
    /// Where the next record goes.
    pub end: u64,
    /// The next offset of each queue.
    pub ends: BTreeMap<(String, u32), u64>,
    /// The store time of the next record.
    pub millis: i64,
    pub sys_flag: i32,
    /// Whether records get their slots. After a kill, the last have none.
    pub slotted: bool,
    /// Set once the log is DLedger's.
    next_index: Option<u64>,
}

impl OldStore {
    /// It has the topic `T` with two queues, and the group `G`.
    pub fn new() -> Self {
        let store = Self {
            dir: scratch_dir(),
            end: 0,
            ends: BTreeMap::new(),
            millis: BORN_AT + 1,
            sys_flag: 0,
            slotted: true,
            next_index: None,
        };
        store.set_topics(json!({"T": {"readQueueNums": 2, "writeQueueNums": 2}}));
        let groups = json!({"subscriptionGroupTable": {"G": {"retryMaxTimes": 3}}});
        store.write("config/subscriptionGroup.json", 0, groups.to_string());
        store
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn set_topics(&self, topics: Value) {
        fs::create_dir_all(self.path("config")).unwrap();
        let table = json!({"topicConfigTable": topics}).to_string();
        fs::write(self.path("config/topics.json"), table).unwrap();
    }

    pub fn write(&self, name: &str, at: u64, bytes: impl AsRef<[u8]>) -> File {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut options = File::options();
        let file = options.create(true).write(true).open(path).unwrap();
        file.write_all_at(bytes.as_ref(), at).unwrap();
        file
    }

    fn log_dir(&self) -> &'static str {
        self.next_index.map_or("commitlog", |_| "dledger-n0/data")
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.path(&format!(
            "{}/{:020}",
            self.log_dir(),
            number * SEGMENT_BYTES
        ))
    }

    pub fn overwrite_log(&self, position: u64, bytes: &[u8]) {
        self.write_in_row(self.log_dir(), SEGMENT_BYTES, position, bytes);
    }

    fn write_in_row(&self, dir: &str, file_bytes: u64, position: u64, bytes: &[u8]) {
        let at = position % file_bytes;
        let file = self.write(&format!("{dir}/{:020}", position - at), at, bytes);
        file.set_len(file_bytes).unwrap();
    }

    /// Ends the present file of the log.
    pub fn roll(&mut self) {
        let left = SEGMENT_BYTES - self.end % SEGMENT_BYTES;
        let blank = match self.next_index {
            None => [left as u32, 0xCBD4_3194],
            Some(_) => [u32::MAX, left as u32],
        };
        self.overwrite_log(self.end, blank.map(u32::to_be_bytes).as_flattened());
        self.end += left;
    }

    pub fn switch_to_dledger(&mut self) {
        self.roll();
        // The file that was made ahead stays, unused.
        self.overwrite_log(self.end, &[]);
        self.next_index = Some(0);
    }

    /// Returns the record's position. A light queue that it names gets a slot too.
    pub fn put(&mut self, topic: &str, queue: u32, body: &str, pairs: &[(&str, &str)]) -> u64 {
        let light = pairs.iter().find(|it| it.0 == "INNER_MULTI_DISPATCH");
        let light = light.map(|it| (it.1, self.take_offset(it.1, 0)));
        let mut list = properties(pairs);
        if let Some((_, offset)) = light {
            list += &properties(&[("INNER_MULTI_QUEUE_OFFSET", &offset.to_string())]);
        }
        let size = (91 + body.len() + topic.len() + list.len()) as u64;
        let header = self.next_index.map_or(0, |_| ENTRY_HEADER_BYTES);
        if self.end % SEGMENT_BYTES + header + size + 8 > SEGMENT_BYTES {
            self.roll();
        }
        let (offset, position) = (self.take_offset(topic, queue), self.end + header);

        let mut bytes = Vec::new();
        if let Some(index) = &mut self.next_index {
            bytes.put_u64(1 << 32 | (header + size));
            for word in [*index, 1, self.end, 0, size] {
                bytes.put_u64(word);
            }
            *index += 1;
        }
        let crc = crc32fast::hash(body.as_bytes()) & 0x7FFF_FFFF;
        for word in [size as u32, MAGIC_V1, crc, queue, 0] {
            bytes.put_u32(word);
        }
        bytes.put_u64(offset);
        bytes.put_u64(position);
        bytes.put_i32(self.sys_flag);
        for millis in [BORN_AT, self.millis] {
            bytes.put_i64(millis);
            bytes.put_slice(&[127, 0, 0, 9, 0, 0, 0, 9]);
        }
        bytes.put_bytes(0, 12);
        for (width, text) in [(4, body), (1, topic), (2, &list)] {
            bytes.put_uint(text.len() as u64, width);
            bytes.put_slice(text.as_bytes());
        }
        self.overwrite_log(self.end, &bytes);
        (self.end, self.millis) = (position + size, self.millis + 1);

        let slot = [&position.to_be_bytes()[..], &(size as u32).to_be_bytes()].concat();
        let light = light.map(|(name, offset)| (name, 0, offset));
        for (topic, queue, offset) in light.into_iter().chain([(topic, queue, offset)]) {
            if self.slotted {
                let dir = format!("consumequeue/{topic}/{queue}");
                self.write_in_row(&dir, QUEUE_FILE_BYTES, offset * 20, &slot);
            }
        }
        position
    }

    fn take_offset(&mut self, topic: &str, queue: u32) -> u64 {
        let next = self.ends.entry((topic.into(), queue)).or_default();
        std::mem::replace(next, *next + 1)
    }
}
