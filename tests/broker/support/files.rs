//! Looking into a store from outside.

use std::fs;
use std::path::{Path, PathBuf};

/// Every file under `dir`, sorted.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).unwrap() {
        match entry.unwrap().path() {
            path if path.is_dir() => files.extend(files_under(&path)),
            path => files.push(path),
        }
    }
    files.sort();
    files
}

pub fn with_extension(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let mut files = files_under(dir);
    files.retain(|path| path.extension().is_some_and(|it| it == extension));
    files
}

/// Each file and offset under `dir` at which `text` is stored.
pub fn places_of(dir: &Path, text: &str) -> Vec<(PathBuf, usize)> {
    let mut places = Vec::new();
    // The reserve is large, and holds nothing.
    for path in files_under(dir)
        .into_iter()
        .filter(|it| !it.ends_with("reserve"))
    {
        // A running node renames its drafts.
        let bytes = fs::read(&path).unwrap_or_default();
        let windows = bytes.windows(text.len()).enumerate();
        let found = windows.filter(|(_, window)| *window == text.as_bytes());
        places.extend(found.map(|(at, _)| (path.clone(), at)));
    }
    places
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}
