//! The one place that maps a file.

use std::fs::File;
use std::io;

use memmap2::Mmap;

/// Keeps a file's pages in memory until it is dropped.
pub struct PageLock {
    _mapping: Mmap,
}

#[allow(unsafe_code)]
pub fn lock_pages(file: &File) -> io::Result<PageLock> {
    // SAFETY: a mapping is unsound if the file changes under a reference into it. `PageLock` gives
    // out none and reads nothing, so later writes and cuts cannot be observed through it.
    let mapping = unsafe { Mmap::map(file) }?;
    mapping.lock()?;
    Ok(PageLock { _mapping: mapping })
}
