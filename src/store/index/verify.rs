//! Checking the key index's files, and changing none.

use std::io;
use std::path::PathBuf;

use super::Index;
use super::run::Run;
use crate::store::Directory;
use crate::store::small_file::{list_numbered, numbered};

const BLOCKS_PER_READ: u64 = 256;

/// The first fault of each run that has one. Blocks.
pub fn verify(store: &Directory) -> io::Result<Vec<io::Error>> {
    let dir = Index::dir(store);
    let numbers = match list_numbered(&*store.disk, &dir, "run") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => other?,
    };
    let fault = |number| read_run(store, dir.join(numbered(number, "run"))).err();
    Ok(numbers.into_iter().filter_map(fault).collect())
}

fn read_run(store: &Directory, path: PathBuf) -> io::Result<()> {
    let run = Run::load(&*store.disk, path.clone(), store.store_id)
        .map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))?;
    let file = run.open(&*store.disk)?;
    for first in (0..run.blocks()).step_by(BLOCKS_PER_READ as usize) {
        run.read(&*file, first..run.blocks().min(first + BLOCKS_PER_READ))?;
    }
    Ok(())
}
