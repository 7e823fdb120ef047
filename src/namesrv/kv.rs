//! The name server's key-value settings, in namespaces, such as each topic's order configuration.
//!
//! Invariant: a change is on disk before anyone can read it or is told that it was made. The file
//! is RocketMQ's `kvConfig.json` plus a version, and one written by RocketMQ is read as it is.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::protocol::codes::response;
use crate::protocol::{Refusal, json};

const FORMAT_VERSION: u32 = 1;
/// Every change rewrites the whole file.
const MAX_FILE_BYTES: usize = 4 << 20;

type Namespace = BTreeMap<String, String>;
type Table = BTreeMap<String, Namespace>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KvFile {
    format_version: Option<u32>,
    config_table: Table,
}

pub struct KvStore {
    path: PathBuf,
    table: RwLock<Table>,
    /// Held across a write to disk, which readers do not wait for.
    writing: tokio::sync::Mutex<()>,
}

impl KvStore {
    pub async fn open(path: PathBuf) -> anyhow::Result<Self> {
        let table = read_table(&path)
            .await
            .with_context(|| format!("cannot read {} (kvConfigPath)", path.display()))?;
        Ok(Self {
            path,
            table: RwLock::new(table),
            writing: tokio::sync::Mutex::default(),
        })
    }

    pub fn get(&self, namespace: &str, key: &str) -> Option<String> {
        self.table.read().get(namespace)?.get(key).cloned()
    }

    pub fn namespace(&self, namespace: &str) -> Option<Namespace> {
        self.table.read().get(namespace).cloned()
    }

    pub async fn put(&self, namespace: &str, key: &str, value: &str) -> Result<(), Refusal> {
        self.change(|table| {
            table
                .entry(namespace.into())
                .or_default()
                .insert(key.into(), value.into());
        })
        .await
    }

    pub async fn delete(&self, namespace: &str, key: &str) -> Result<(), Refusal> {
        self.change(|table| {
            if let Some(entries) = table.get_mut(namespace) {
                entries.remove(key);
            }
            table.retain(|_, entries| !entries.is_empty());
        })
        .await
    }

    async fn change(&self, edit: impl FnOnce(&mut Table)) -> Result<(), Refusal> {
        let _writing = self.writing.lock().await;
        let mut config_table = self.table.read().clone();
        edit(&mut config_table);
        let file = KvFile {
            format_version: Some(FORMAT_VERSION),
            config_table,
        };
        let text = json::to_string(&file);
        if text.len() > MAX_FILE_BYTES {
            let remark = format!("the key-value settings would exceed {MAX_FILE_BYTES} bytes");
            return Err(Refusal::new(response::INVALID_PARAMETER, remark));
        }

        let path = self.path.clone();
        let written = tokio::task::spawn_blocking(move || replace_file(&path, text.as_bytes()));
        written
            .await
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| {
                let remark = format!("cannot write {}: {error}", self.path.display());
                Refusal::new(response::SYSTEM_ERROR, remark)
            })?;
        *self.table.write() = file.config_table;
        Ok(())
    }
}

async fn read_table(path: &Path) -> anyhow::Result<Table> {
    let bytes = match tokio::fs::read(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Table::new()),
        read => read?,
    };
    let file: KvFile =
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))?;
    let version = file.format_version.unwrap_or(FORMAT_VERSION);
    ensure!(
        version == FORMAT_VERSION,
        "its format version is {version}, and this release reads {FORMAT_VERSION}"
    );
    Ok(file.config_table)
}

fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    fs::create_dir_all(directory)?;
    let draft = path.with_added_extension("tmp");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, &path)?;
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn reads_rocketmqs_file_and_refuses_a_newer_or_damaged_one() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("kvConfig.json");
        fs::write(&path, "\u{feff}{\"configTable\":{\"n\":{\"k\":\"v\"}}}\r\n").unwrap();
        let store = KvStore::open(path.clone()).await.unwrap();
        assert_eq!(store.get("n", "k").as_deref(), Some("v"));

        for (text, cause) in [
            (
                r#"{"formatVersion":2,"configTable":{}}"#,
                "format version is 2",
            ),
            (r#"{"configTable":{"#, "EOF while parsing"),
        ] {
            fs::write(&path, text).unwrap();
            let error = format!("{:#}", KvStore::open(path.clone()).await.err().unwrap());
            assert!(
                error.contains(cause) && error.contains("kvConfig.json"),
                "{error}"
            );
        }
    }

    #[tokio::test]
    async fn a_refused_change_leaves_no_trace() {
        let dir = tempfile::tempdir().unwrap();
        let store = KvStore::open(dir.path().join("kv")).await.unwrap();
        store.put("n", "k", "old").await.unwrap();

        let too_large = store
            .put("n", "k", &"x".repeat(MAX_FILE_BYTES))
            .await
            .unwrap_err();
        assert!(too_large.remark.contains("would exceed"), "{too_large}");
        fs::create_dir(dir.path().join("kv.tmp")).unwrap();
        let unwritable = store.put("n", "k", "new").await.unwrap_err();
        assert!(unwritable.remark.contains("cannot write"), "{unwritable}");

        let reopened = KvStore::open(dir.path().join("kv")).await.unwrap();
        for store in [store, reopened] {
            assert_eq!(store.get("n", "k").as_deref(), Some("old"));
        }
    }
}
