//! Offline changes to a classic store.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::seat::Seat;
use crate::env::{Fatal, blocking};
use crate::replication::packet::frame_parts;
use crate::state::{Machine, give_up_log_after};
use crate::store::Directory;
use crate::store::log::{Boundary, CommitLog, LogOptions, Position};
use crate::store::small_file::numbered;

const COPY_BYTES: u64 = 4 << 20;

/// For a store that is new to this mode. Blocks.
pub fn forget_role(dir: &Directory) -> io::Result<()> {
    dir.disk.remove(&dir.path(Seat::FILE))
}

/// Moves the entries that the master does not have out of the log. Returns their file and count,
/// or `None` if there are none. Safe to repeat after a crash.
///
/// `offsets_file` goes too: its offsets may count messages that the master never had.
pub async fn set_fork_aside(
    dir: Arc<Directory>,
    options: LogOptions,
    offsets_file: &'static str,
) -> io::Result<Option<(PathBuf, u64)>> {
    let store = dir.clone();
    let Some(
        seat @ Seat {
            fork: Some(index), ..
        },
    ) = blocking(move || Seat::load(&store)).await?
    else {
        return Ok(None);
    };
    let machine = Machine::open(dir.clone(), options, Fatal::default()).await?;
    if machine.base().next_index() > index {
        return Err(io::Error::other(
            "the logs parted before the oldest state that this store keeps; move the whole store away, and start the node empty as a SLAVE",
        ));
    }
    let (fork, end) = (
        machine.log().boundary_before(index).await?,
        machine.log().end(),
    );
    let name = format!(
        "{}-{}",
        end.after.map_or(0, |last| last.term),
        numbered(end.position.0, "frames")
    );
    let path = dir.path("forked").join(name);
    copy_out(&machine, fork, path.clone()).await?;
    machine.log().close().await;

    // The state cannot go back, so its checkpoints go, and the next start replays the rest.
    give_up_log_after(dir.clone(), fork.position).await?;
    let store = dir.clone();
    let log =
        blocking(move || CommitLog::open(store, options, Position::default(), Fatal::default()))
            .await?;
    log.truncate(index).await?;
    log.close().await;
    let mut rejoined = seat;
    rejoined.fork = None;
    blocking(move || {
        dir.disk
            .remove(&dir.path(offsets_file))
            .and_then(|()| rejoined.save(&dir))
    })
    .await?;
    Ok(Some((path, end.next_index() - fork.next_index())))
}

async fn copy_out(machine: &Machine, from: Boundary, path: PathBuf) -> io::Result<()> {
    let (dir, folder) = (machine.dir().clone(), machine.dir().path("forked"));
    let create = move || {
        dir.disk.create_dir(&folder)?;
        let file = dir.disk.open_writable(&path)?;
        dir.disk.sync_dir(&folder).map(|()| file)
    };
    let (mut file, mut copied) = (blocking(create).await?, from);
    loop {
        let frames = machine
            .log()
            .read(copied.next_index()..u64::MAX, COPY_BYTES)
            .await?;
        let Some(last) = frames.last() else {
            return blocking(move || file.sync()).await;
        };
        let at = copied.position - from.position;
        copied = last.end();
        let bytes = frames
            .iter()
            .flat_map(frame_parts)
            .collect::<Vec<_>>()
            .concat();
        file = blocking(move || file.write_at(&[&bytes], at).map(|()| file)).await?;
    }
}
