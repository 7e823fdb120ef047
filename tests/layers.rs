//! Dependencies point one way, as docs/architecture.md shows.

use std::fs;
use std::path::{Path, PathBuf};

/// Top to bottom. A module may use those in later rows only.
const LAYERS: [&[&str]; 12] = [
    &["cli", "embed"],
    &["server"],
    &["http", "grpc"],
    &["broker", "namesrv"],
    &["access"],
    &["replication"],
    &["state"],
    &["store"],
    &["remoting", "hook"],
    &["protocol"],
    &["config", "env"],
    &["codec", "planted"],
];

/// Each product file's path under `src`, and its text up to its tests.
fn sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut pending) = (Vec::new(), vec![root.clone()]);
    while let Some(path) = pending.pop() {
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        }
        if path.is_dir() {
            pending.extend(
                fs::read_dir(path)
                    .unwrap()
                    .map(|entry| entry.unwrap().path()),
            );
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            found.push((
                path.strip_prefix(&root).unwrap().to_owned(),
                product.to_owned(),
            ));
        }
    }
    found
}

fn layer(module: &str) -> usize {
    let found = LAYERS.iter().position(|row| row.contains(&module));
    found.unwrap_or_else(|| panic!("{module} is in no layer"))
}

/// The modules named by `crate::a` and `crate::{a, b}`.
fn used_modules(text: &str) -> Vec<&str> {
    let names = text
        .split("crate::")
        .skip(1)
        .flat_map(|rest| match rest.strip_prefix('{') {
            Some(list) => list.split('}').next().unwrap().split(',').collect(),
            None => vec![rest],
        });
    names
        .filter_map(|name| {
            name.trim_start()
                .split(|c: char| !c.is_ascii_lowercase())
                .next()
        })
        .collect()
}

#[test]
fn a_module_uses_only_those_below_it() {
    let mut checked = 0;
    for (path, text) in sources() {
        let top = Path::new(path.iter().next().unwrap())
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap();
        if ["lib", "main"].contains(&top) {
            continue;
        }
        for used in used_modules(&text).into_iter().filter(|&used| used != top) {
            assert!(layer(used) > layer(top), "{} uses {used}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 100, "only {checked} uses were found");
}

#[test]
fn modes_are_known_only_to_the_server() {
    for (path, text) in sources() {
        let in_raft = path.starts_with("replication/raft");
        assert!(
            in_raft || !text.contains("openraft::"),
            "{} names openraft",
            path.display()
        );
        for mode in ["raft", "single", "classic"] {
            let own = path
                .with_extension("")
                .starts_with(Path::new("replication").join(mode));
            let named = ["replication", "super"]
                .iter()
                .any(|parent| text.contains(&format!("{parent}::{mode}")));
            let allowed = own || path.starts_with("server") || path.starts_with("config");
            assert!(
                allowed || !named,
                "{} names the mode {mode}",
                path.display()
            );
        }
    }
}
