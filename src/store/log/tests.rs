use std::path::PathBuf;

use bytes::Bytes;

use super::*;
use crate::env::sim::SimDisk;
use crate::store::{Identity, Layout};

const OPTIONS: LogOptions = LogOptions::plain(4096, Flush::ON_REQUEST);

fn open_as(
    disk: &SimDisk,
    layout: Layout,
    options: LogOptions,
    fatal: Fatal,
) -> io::Result<Arc<CommitLog>> {
    let dir = Directory::open(Arc::new(disk.mount()), layout, Identity::Single)?;
    CommitLog::open(Arc::new(dir), options, Position::default(), fatal)
}

fn open_with(disk: &SimDisk, fatal: Fatal) -> io::Result<Arc<CommitLog>> {
    open_as(disk, Layout::under("/s"), OPTIONS, fatal)
}

fn two_disks() -> Layout {
    Layout {
        log_dirs: vec!["/a".into(), "/b".into()],
        ..Layout::under("/s")
    }
}

fn open(disk: &SimDisk) -> io::Result<Arc<CommitLog>> {
    open_with(disk, Fatal::default())
}

fn entry(term: u64, index: u64, len: usize) -> NewEntry {
    let bytes: Bytes = (0..len)
        .map(|at| (at as u64 * 7 + index + term) as u8 | 1)
        .collect();
    NewEntry {
        id: EntryId { term, index },
        position: None,
        payload: Payload::new(Kind::Data, bytes),
    }
}

async fn append(log: &CommitLog, term: u64, len: usize) -> io::Result<Frame> {
    let appended = log.append([entry(term, log.end().next_index(), len)], None);
    Ok(appended.await?.unwrap())
}

async fn read_all(log: &CommitLog) -> io::Result<Vec<Frame>> {
    let mut frames: Vec<Frame> = Vec::new();
    loop {
        let next = frames.last().map_or(0, |last| last.id.index + 1);
        match log.read(next..u64::MAX, 3000).await? {
            more if more.is_empty() => return Ok(frames),
            more => frames.extend(more),
        }
    }
}

/// Twelve frames of 1,044 bytes, three to a segment, synced and marked.
async fn closed_log() -> (SimDisk, Vec<Frame>, Vec<PathBuf>) {
    let disk = SimDisk::default();
    let log = open(&disk).unwrap();
    let mut frames = Vec::new();
    for index in 0..12 {
        frames.push(append(&log, 1 + index / 5, 1000).await.unwrap());
    }
    log.close().await;
    let segments = disk.find(".log");
    (disk, frames, segments)
}

fn refusal(disk: &SimDisk) -> String {
    open(disk).err().expect("the log opened").to_string()
}

#[test]
fn frame_header_layout_is_fixed() {
    let frame = Frame {
        id: EntryId { term: 2, index: 3 },
        position: Position(4),
        payload: Payload::new(Kind::Data, Bytes::from_static(b"123456789")),
    };
    let header = frame.header();
    let expected = b"KFRM\x01\x02\0\0\0\0\0\x09\xcb\xf4\x39\x26\
        \0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x04";
    assert_eq!(&header[..40], expected);
    assert_eq!(header[40..], crc32fast::hash(expected).to_be_bytes());

    let stored = [&header[..], b"123456789"].concat();
    assert_eq!(Frame::decode(&mut stored.clone().into()).unwrap(), frame);
    for bit in 0..stored.len() * 8 {
        let mut damaged = stored.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(Frame::decode(&mut damaged.into()).is_err(), "bit {bit}");
    }
}

#[tokio::test]
async fn positions_run_on_across_segments_and_restarts() {
    let (disk, mut frames, segments) = closed_log().await;
    assert_eq!(segments.len(), 4);
    let log = open(&disk).unwrap();
    frames.push(append(&log, 3, 10_000).await.unwrap());
    frames.push(append(&log, 3, 0).await.unwrap());
    assert_eq!(frames[12].position, Position(12 * 1044));
    assert_eq!(read_all(&log).await.unwrap(), frames);
    assert_eq!(log.term_ends(), [frames[4].id, frames[9].id]);
}

#[tokio::test]
async fn an_entry_that_does_not_continue_the_log_is_refused() {
    let log = open(&closed_log().await.0).unwrap();
    let misplaced = NewEntry {
        position: Some(Position(5)),
        ..entry(3, 12, 1)
    };
    for wrong in [misplaced, entry(3, 13, 1), entry(2, 12, 1)] {
        let error = log.append([wrong], None).await.unwrap_err();
        assert!(error.to_string().contains("does not continue"), "{error}");
    }
    assert_eq!(log.end().next_index(), 12);
}

#[tokio::test]
async fn a_torn_tail_is_cut_even_if_valid_frames_follow() {
    let (disk, frames, _) = closed_log().await;
    let log = open(&disk).unwrap();
    append(&log, 3, 100).await.unwrap();
    let last = append(&log, 3, 100).await.unwrap();
    log.wait_written(last.end().position).await.unwrap();
    disk.edit(disk.find(".log").last().unwrap(), |bytes| {
        let in_first_new_frame = bytes.len() - 200;
        bytes[in_first_new_frame] ^= 1;
    });
    disk.cut_power(None);
    assert_eq!(read_all(&open(&disk).unwrap()).await.unwrap(), frames);
}

#[tokio::test]
async fn damage_to_synced_data_is_named_and_never_cut() {
    let (disk, frames, segments) = closed_log().await;
    for (segment, at) in [(0, 10), (1, 64 + 1044 + 3), (3, 64 + 2 * 1044 + 500)] {
        disk.edit(&segments[segment], |bytes| bytes[at] ^= 4);
        let error = refusal(&disk);
        assert!(
            error.contains(segments[segment].to_str().unwrap()),
            "{error}"
        );
        disk.edit(&segments[segment], |bytes| bytes[at] ^= 4);
    }
    let lost = disk.edit(&segments[3], |bytes| bytes.split_off(64 + 1044));
    assert!(refusal(&disk).contains("damaged at position 10440"));
    disk.edit(&segments[3], |bytes| bytes.extend(lost));
    let log = open(&disk).unwrap();
    assert_eq!(read_all(&log).await.unwrap(), frames);
    log.close().await;

    disk.delete(&segments[1]);
    assert!(refusal(&disk).contains("damaged at position 3132"));
}

#[tokio::test]
async fn without_marks_a_whole_log_opens_and_a_doubtful_one_does_not() {
    let (disk, frames, segments) = closed_log().await;
    disk.delete(&disk.find("marks")[0]);
    disk.edit(&segments[3], |bytes| bytes[100] ^= 1);
    assert!(refusal(&disk).contains("damaged"));
    disk.edit(&segments[3], |bytes| bytes[100] ^= 1);
    assert_eq!(read_all(&open(&disk).unwrap()).await.unwrap(), frames);
}

#[tokio::test]
async fn indexes_spare_the_scan_and_reads_still_verify() {
    let (disk, frames, segments) = closed_log().await;
    let log = open(&disk).unwrap();
    log.save_indexes(frames[4].end()).unwrap();
    log.save_indexes(frames[10].end()).unwrap();
    log.close().await;
    disk.edit(&disk.find(".idx")[2], |bytes| bytes[9] ^= 1);
    disk.edit(&segments[0], |bytes| bytes[200] ^= 1);

    let log = open(&disk).unwrap();
    assert_eq!(log.term_ends(), [frames[4].id, frames[9].id]);
    assert_eq!(log.read(10..11, 0).await.unwrap(), frames[10..11]);
    let extent = |frame: &Frame| Extent {
        position: frame.payload_position(),
        len: 1000,
        crc: frame.payload.crc(),
    };
    let read = log
        .read_extents(&[extent(&frames[1]), extent(&frames[7])])
        .await
        .unwrap();
    assert_eq!(
        read,
        [&frames[1].payload.bytes()[..], frames[7].payload.bytes()].concat()
    );
    assert!(log.read(0..1, 0).await.is_err());
    let error = log.read_extents(&[extent(&frames[0])]).await.unwrap_err();
    assert!(error.to_string().contains("0.log, offset 64"), "{error}");
}

#[tokio::test]
async fn damage_to_expired_entries_harms_nothing() {
    let (disk, frames, segments) = closed_log().await;
    let log = open(&disk).unwrap();
    log.purge(frames[0].end()).await.unwrap();
    disk.edit(&segments[0], |bytes| bytes[200] ^= 1);
    assert_eq!(read_all(&log).await.unwrap(), frames[1..]);
    log.repair(frames[1].position).await.unwrap();
}

#[tokio::test]
async fn a_purge_to_an_entry_of_another_term_empties_the_log() {
    let (disk, frames, _) = closed_log().await;
    let start = Boundary {
        after: Some(EntryId { term: 4, index: 7 }),
        position: frames[6].position + 5,
    };
    let log = open(&disk).unwrap();
    log.purge(start).await.unwrap();
    assert_eq!(log.end(), start);
    let next = append(&log, 4, 10).await.unwrap();
    log.close().await;
    assert_eq!(read_all(&open(&disk).unwrap()).await.unwrap(), [next]);
}

#[tokio::test]
async fn a_failed_sync_is_fatal_and_confirms_nothing() {
    let (disk, fatal) = (SimDisk::default(), Fatal::default());
    let log = open_with(&disk, fatal.clone()).unwrap();
    let first = append(&log, 1, 10).await.unwrap();
    log.sync_to(first.end().position).await.unwrap();
    disk.fail_syncs();
    let (confirm, confirmed) = oneshot::channel();
    let on_durable = Box::new(|| confirm.send(()).unwrap());
    let _ = log.append([entry(1, 1, 10)], Some(on_durable)).await;
    assert!(confirmed.await.is_err());
    assert!(fatal.raised().await.contains("input/output error"));
}

#[tokio::test]
async fn a_full_disk_is_left_at_once_and_skipped_while_another_has_room() {
    let disk = SimDisk::default();
    let log = open_as(&disk, two_disks(), OPTIONS, Fatal::default()).unwrap();
    let mut frames = Vec::new();
    for (a, b, used, len, homes) in [
        (10, 20, 10, 10, "a"),
        (85, 20, 20, 10, "ab"),
        (85, 20, 20, 4000, "abb"),
        (91, 95, 91, 10, "aabb"),
    ] {
        log.prepare_spare().ok();
        disk.fill_dir_to("/a", a);
        disk.fill_dir_to("/b", b);
        assert_eq!(log.dir.measure_space().unwrap(), used);
        frames.push(append(&log, 1, len).await.unwrap());
        log.sync_to(log.end().position).await.unwrap();
        let files = disk.find(".log");
        let found: String = files.iter().map(|it| &it.to_str().unwrap()[1..2]).collect();
        assert_eq!(found, homes);
    }
    log.close().await;
    let log = open_as(&disk, two_disks(), OPTIONS, Fatal::default()).unwrap();
    assert_eq!(read_all(&log).await.unwrap(), frames);
}

#[tokio::test]
async fn zeros_after_the_last_frame_are_no_fault_but_zeros_in_its_place_are() {
    let (disk, frames, segments) = closed_log().await;
    for segment in &segments {
        disk.edit(segment, |bytes| bytes.resize(4096, 0));
    }
    disk.delete(&disk.find("marks")[0]);
    let log = open(&disk).unwrap();
    assert_eq!(read_all(&log).await.unwrap(), frames);
    log.close().await;
    disk.edit(&segments[3], |bytes| bytes[64 + 2 * 1044..].fill(0));
    assert!(refusal(&disk).contains("damaged at position 11484"));
}

/// What the log must hold after a crash, and what it may.
#[derive(Default)]
struct Model {
    frames: Vec<Frame>,
    durable: usize,
    purged: usize,
    term: u64,
    durable_term: u64,
}

impl Model {
    async fn step(&mut self, log: &CommitLog, rng: &mut fastrand::Rng) -> io::Result<()> {
        match rng.u8(..13) {
            12 if log.spare.lock().is_none() => drop(log.prepare_spare()?),
            0..=5 => {
                let (index, len) = (self.frames.len() as u64, rng.usize(..2500));
                let NewEntry { id, payload, .. } = entry(self.term, index, len);
                let position = log.end().position;
                self.frames.push(Frame {
                    id,
                    position,
                    payload,
                });
                append(log, self.term, len).await?;
            }
            6 | 7 => {
                log.sync_to(log.end().position).await?;
                self.durable = self.frames.len();
            }
            8 => {
                self.term += 1;
                log.save_vote(Vote {
                    term: self.term,
                    voted_for: 0,
                    committed: true,
                })
                .await?;
                (self.durable_term, self.durable) = (self.term, self.frames.len());
            }
            9 => {
                let committed = self
                    .frames
                    .partition_point(|frame| frame.position < log.committed());
                let kept = rng.usize(committed.max(self.purged)..=self.frames.len());
                self.durable = self.durable.min(kept);
                log.truncate(kept as u64).await?;
                self.frames.truncate(kept);
                self.term += 1;
            }
            kind if self.durable > self.purged + 1 => {
                let upto = rng.usize(self.purged..self.durable - 1);
                let end = self.frames[upto].end();
                if kind == 10 && end.position > log.committed() {
                    log.mark_committed(end.position);
                    log.wait_written(end.position).await?;
                    log.save_indexes(end)?;
                } else if kind == 11 {
                    self.purged = upto + 1;
                    // The rest of the log is kept here; `Machine` covers a purge of all of it.
                    log.purge(end).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_power_cut_at_any_step_leaves_a_prefix_with_all_that_was_synced() {
    for seed in 0..300 {
        let (disk, mut rng) = (SimDisk::default(), fastrand::Rng::with_seed(seed));
        let (mut model, mut committed) = (Model::default(), Position::default());
        let options = LogOptions {
            warm_step_bytes: (seed % 2 == 0).then_some(2048),
            flush: [Flush::ON_REQUEST, Flush::Promptly, Flush::InWriter][seed as usize % 3],
            ..OPTIONS
        };
        let layout = || {
            if seed % 5 < 2 {
                two_disks()
            } else {
                Layout::under("/s")
            }
        };
        let open = |disk| open_as(disk, layout(), options, Fatal::default());
        for _ in 0..4 {
            // Recovery itself is cut short, too.
            disk.fail_after(rng.u64(..12));
            drop(open(&disk));
            disk.cut_power(Some(rng.u64(..)));

            let log = open(&disk).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            let (start, end) = (
                log.start().next_index() as usize,
                log.end().next_index() as usize,
            );
            assert!(start <= model.purged && end >= model.durable, "seed {seed}");
            assert_eq!(
                read_all(&log).await.unwrap(),
                model.frames[start..end],
                "seed {seed}"
            );
            assert!(
                log.vote().map_or(0, |vote| vote.term) >= model.durable_term,
                "seed {seed}"
            );
            model.frames.truncate(end);
            (model.durable, model.purged) = (end, start);
            model.term += 1;
            log.mark_committed(committed);

            disk.fail_after(rng.u64(..80));
            for _ in 0..40 {
                if model.step(&log, &mut rng).await.is_err() {
                    break;
                }
            }
            committed = log.committed();
            disk.cut_power(Some(rng.u64(..)));
        }
    }
}
