//! The store's files: their formats one by one, and recovery from damage to any of them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{fs, io};

use bytes::Bytes;
use tokio::runtime::{Builder, Runtime};

use super::Target;
use super::messages::sample;
use crate::codec;
use crate::env::{Fatal, OsDisk};
use crate::protocol::message::record;
use crate::server::backup::{Backup, Header};
use crate::state::entry::Entry;
use crate::state::{Fetch, Filter, Image, Machine, Members, Operation, TopicSettings, Write, seal};
use crate::store::log::{EntryId, Flush, Frame, LogOptions, NewEntry, Reach};
use crate::store::small_file::SmallFile;
use crate::store::{Directory, Identity, Layout};

const MESSAGES: usize = 12;
const BODY_BYTES: usize = 500;

/// Checksums would stop nearly every input, so it is also read as what they enclose.
pub const ENTRIES: Target = Target {
    name: "entries",
    run: |input| {
        let frame = Frame::decode(&mut Bytes::copy_from_slice(input));
        if let Ok(frame) = &frame {
            assert!(input.starts_with(&frame_bytes(frame)));
        }
        let entry = Entry::parse(input);
        for (_, place) in entry.iter().flat_map(|entry| &entry.operations) {
            record::split(&input[place.clone()]).for_each(drop);
        }
        let image = codec::decode::<Image>(input);
        if let Ok(image) = &image {
            assert_eq!(&Image::from_bytes(&image.to_bytes()).unwrap(), image);
        }
        let _ = (Image::from_bytes(input), codec::decode::<Members>(input));
        let backup = Backup::read(input, input.len() as u64).and_then(|it| it.verify(drop));
        frame.is_ok() || entry.is_ok() || image.is_ok() || backup.is_ok()
    },
    seeds: || {
        let payload = seal(&[put_topic(), send(0)], 1).unwrap();
        let frame = Frame {
            id: EntryId { term: 1, index: 0 },
            position: Default::default(),
            payload: payload.clone(),
        };
        let image = codec::encode(&ORIGINAL.image);
        let mut replayed = Image::default();
        replayed.replay(&frame).unwrap();
        let header = Header {
            broker_name: "b".into(),
            taken_millis: 1,
            base_bytes: 0,
            log_bytes: frame.len(),
            digest: replayed.state.digest,
        };
        let backup = [header.framed(), frame_bytes(&frame)].concat();
        vec![frame_bytes(&frame), payload.bytes().to_vec(), image, backup]
    },
};

/// The input is a list of edits to the files of a synced store. Whatever they are, the store
/// refuses to open, fails the read, or serves messages as they were sent.
pub const STORE: Target = Target {
    name: "store",
    run: |input| {
        let mut files = ORIGINAL.files.clone();
        let (edits, _) = input.as_chunks();
        for &[file, kind, high, low, value] in edits {
            let count = files.len();
            let content = &mut files[usize::from(file) % count].1;
            edit(content, kind, u16::from_be_bytes([high, low]).into(), value);
        }
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if let Some(content) = content {
                fs::write(path, content).unwrap();
            }
        }
        let Ok(bodies) = RUNTIME.block_on(recover(root.path())) else {
            return false;
        };
        let sent: Vec<_> = (0..MESSAGES).map(body).collect();
        assert!(sent.starts_with(&bodies), "the store serves other messages");
        bodies.len() == MESSAGES
    },
    // One for each file, which changes nothing.
    seeds: || {
        let numbers = 0..ORIGINAL.files.len() as u8;
        numbers.map(|file| vec![file, 0, 0, 70, 0]).collect()
    },
};

fn edit(file: &mut Option<Vec<u8>>, kind: u8, at: usize, value: u8) {
    let Some(content) = file.as_mut().filter(|content| !content.is_empty()) else {
        return;
    };
    let at = at % content.len();
    let span = at..content.len().min(at + usize::from(value));
    match kind % 8 {
        0..3 => content[at] ^= value,
        3 => content[span].fill(0),
        4 => content.truncate(at),
        5 => content.extend_from_within(span),
        6 => drop(content.drain(span)),
        _ => *file = None,
    }
}

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

struct Original {
    /// By relative path. A file with no content has been deleted.
    files: Vec<(PathBuf, Option<Vec<u8>>)>,
    image: Image,
}

/// Several segments, with a checkpoint half way.
static ORIGINAL: LazyLock<Original> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    let image = RUNTIME.block_on(fill(root.path())).unwrap();
    let (mut files, mut pending) = (Vec::new(), vec![root.path().to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|it| it.unwrap().path()));
        } else if !path.ends_with("reserve") {
            let relative = path.strip_prefix(&root).unwrap().to_owned();
            files.push((relative, Some(fs::read(path).unwrap())));
        }
    }
    files.sort();
    Original { files, image }
});

async fn open(root: &Path) -> io::Result<Arc<Machine>> {
    let layout = Layout {
        root: root.to_owned(),
        log_dirs: vec![root.join("commitlog")],
        read_only_dirs: Vec::new(),
        full_percent: 100,
    };
    // An empty reserve file spares the making of a real one.
    fs::create_dir_all(&layout.log_dirs[0])?;
    fs::write(layout.log_dirs[0].join("reserve"), "")?;
    let options = LogOptions {
        segment_bytes: 4096,
        flush: Flush::InWriter,
        pool: None,
        warm_step_bytes: None,
        read_ahead: true,
    };
    let dir = Directory::open(Arc::new(OsDisk), layout, Identity::Single)?;
    Machine::open(Arc::new(dir), options, Fatal::default()).await
}

async fn fill(root: &Path) -> io::Result<Image> {
    let machine = open(root).await?;
    let writes = [put_topic()].into_iter().chain((0..MESSAGES).map(send));
    for (index, write) in (0..).zip(writes) {
        let entry = NewEntry {
            id: EntryId { term: 1, index },
            position: None,
            payload: seal(&[write], 1)?,
        };
        let frame = machine.log().append([entry], None).await?.unwrap();
        machine.apply(&frame).await?;
        if index == MESSAGES as u64 / 2 {
            machine.checkpoint().await?;
        }
    }
    machine.log().close().await;
    Ok(machine.view().clone())
}

async fn recover(root: &Path) -> io::Result<Vec<Vec<u8>>> {
    let machine = open(root).await?;
    let bodies = read_bodies(&machine).await;
    machine.log().close().await;
    bodies
}

async fn read_bodies(machine: &Arc<Machine>) -> io::Result<Vec<Vec<u8>>> {
    machine.replay_to(machine.log().end().position).await?;
    let image = machine.view().clone();
    let Some(topic) = image.state.topics.get("T") else {
        return Ok(Vec::new());
    };
    let (mut offsets, mut bodies) = (image.bounds(topic, 0), Vec::new());
    while !offsets.is_empty() {
        let fetch = Fetch {
            queue: topic.key(0),
            offsets: offsets.clone(),
            filter: &Filter::Everything,
            max_count: MESSAGES,
            max_bytes: 1 << 20,
            reach: Reach::Disk,
        };
        let fetched = machine.fetch(fetch).await?;
        offsets.start = fetched.next_offset;
        bodies.extend(record::split(&fetched.records).map(|it| it.unwrap().0.body.to_vec()));
    }
    Ok(bodies)
}

fn frame_bytes(frame: &Frame) -> Vec<u8> {
    [&frame.header()[..], frame.payload.bytes()].concat()
}

fn put_topic() -> Write {
    let (name, settings) = ("T".into(), TopicSettings::plain(1, 6));
    Operation::PutTopic { name, settings }.into()
}

fn body(number: usize) -> Vec<u8> {
    vec![b'a' + number as u8; BODY_BYTES]
}

fn send(number: usize) -> Write {
    Write {
        operation: Operation::Append,
        records: sample("T", "127.0.0.1:1", &body(number)).into(),
    }
}
