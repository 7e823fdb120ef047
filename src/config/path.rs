//! Paths in settings. A misread one would start the node on an empty store, so doubt is a fault.

use std::path::PathBuf;

use super::kinds::{Kind, expected, items};
use super::report::quote;

const MAX_PATHS: usize = 64;

/// A path on this machine, made absolute without looking at the disk.
pub struct LocalPath;

impl Kind<PathBuf> for LocalPath {
    fn parse(&self, text: &str) -> Result<PathBuf, String> {
        if text.contains([',', ';', '，', '；']) {
            return Err(format!(
                "{} is a list, which is unsupported; give one path",
                quote(text)
            ));
        }
        if text
            .split('/')
            .next()
            .is_some_and(|first| first.contains(':'))
        {
            return Err(expected(
                "a path without a drive letter or URL scheme",
                text,
            ));
        }
        if text.contains(char::is_control) {
            return Err(expected("a path without control characters", text));
        }
        let path = match text.strip_prefix('~') {
            None => PathBuf::from(text),
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                let home = std::env::home_dir().ok_or("~ has no meaning, as HOME is not set")?;
                home.join(rest.trim_start_matches('/'))
            }
            Some(_) => return Err(expected("~/ or a full path", text)),
        };
        let absolute = std::path::absolute(path).map_err(|_| expected("a path", text))?;
        Ok(absolute.components().collect())
    }

    fn show(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }
}

/// Any number of paths, each once.
pub struct LocalPaths;

impl Kind<Vec<PathBuf>> for LocalPaths {
    fn parse(&self, text: &str) -> Result<Vec<PathBuf>, String> {
        let mut paths = Vec::new();
        for item in items(text) {
            if paths.len() == MAX_PATHS {
                return Err(format!("the list has over {MAX_PATHS} paths"));
            }
            paths.extend(Some(LocalPath.parse(item)?).filter(|path| !paths.contains(path)));
        }
        Ok(paths)
    }

    fn show(&self, value: &Vec<PathBuf>) -> String {
        let paths: Vec<_> = value.iter().map(|path| LocalPath.show(path)).collect();
        paths.join(",")
    }
}

/// A default location: under the home directory, or the working directory for a user without one.
pub fn under_home(relative: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(relative)
}
