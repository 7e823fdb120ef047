//! The directory of a local cluster: a lock, and each process's settings, log and store.
//!
//! Ports and paths follow the command line, so their lines are rewritten at each start and the
//! directory can be moved. Every other line of a settings file is the user's, and is kept.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use crate::cli::daemon::show_warnings;
use crate::config::{BrokerConfig, NamesrvConfig, variable_for};

const HOST: &str = "127.0.0.1";
const NODE_COUNT: u16 = 3;
const PORT_STEP: u16 = 10;
const RAFT_PORT_OFFSET: u16 = 2;
const HTTP_PORT_OFFSET: u16 = 3;
const GRPC_PORT_OFFSET: u16 = 4;
/// Besides the keys that follow the command line, those that no two nodes can share.
const PER_NODE_KEYS: [&str; 7] = [
    "advertisedGrpcPort",
    "advertisedListenPort",
    "dLegerSelfId",
    "embeddedNamesrvPort",
    "raftListenPort",
    "storePathCommitLog",
    "storePathDLedgerCommitLog",
];

pub struct Layout {
    pub dir: PathBuf,
    pub namesrv: NamesrvConfig,
    pub namesrv_addr: String,
    pub nodes: Vec<Node>,
    _lock: File,
}

pub struct Node {
    pub name: String,
    pub config: BrokerConfig,
    pub config_file: PathBuf,
    pub log_file: PathBuf,
}

impl Layout {
    /// Locks the directory, brings its settings files up to date and loads them.
    /// Without a `first_grpc_port`, each broker's lies beside its other ports.
    pub fn prepare(
        dir: &Path,
        namesrv_port: u16,
        base_port: u16,
        first_grpc_port: Option<u16>,
    ) -> anyhow::Result<Self> {
        refuse_variables(&PER_NODE_KEYS)?;
        let dir = fs::create_dir_all(dir)
            .and_then(|()| fs::canonicalize(dir))
            .with_context(|| format!("cannot use the directory {}", dir.display()))?;
        let _lock = lock(&dir)?;

        let namesrv_addr = format!("{HOST}:{namesrv_port}");
        let namesrv_file = dir.join("namesrv.conf");
        let managed = [
            ("listenPort", namesrv_port.to_string()),
            ("kvConfigPath", path_value(&dir.join("kvConfig.json"))?),
        ];
        update_settings(&namesrv_file, &format!("bindAddress={HOST}\n"), &managed)?;
        let namesrv = show_warnings(NamesrvConfig::load_beside_brokers(&namesrv_file)?);

        let members =
            (0..NODE_COUNT).map(|number| (format!("n{number}"), base_port + number * PORT_STEP));
        let peers = members
            .clone()
            .map(|(name, port)| format!("{name}-{HOST}:{}", port + RAFT_PORT_OFFSET));
        let peers = peers.collect::<Vec<_>>().join(";");
        let mut nodes = Vec::new();
        for (number, (name, port)) in (0..).zip(members) {
            let grpc_port = first_grpc_port.map_or(port + GRPC_PORT_OFFSET, |first| first + number);
            let config_file = dir.join(format!("broker-{name}.conf"));
            let initial = format!(
                "brokerClusterName=DefaultCluster\nbrokerName=broker-a\n\
                 bindAddress={HOST}\nbrokerIP1={HOST}\n\
                 enableDLegerCommitLog=true\ndLegerGroup=broker-a\ndLegerSelfId={name}\n\
                 standbyRoutes=true\nhttpMessageLookup=true\n"
            );
            let managed = [
                ("listenPort", port.to_string()),
                ("httpPort", (port + HTTP_PORT_OFFSET).to_string()),
                ("grpcPort", grpc_port.to_string()),
                ("namesrvAddr", namesrv_addr.clone()),
                ("dLegerPeers", peers.clone()),
                ("storePathRootDir", path_value(&dir.join(&name))?),
            ];
            update_settings(&config_file, &initial, &managed)?;
            let config = show_warnings(BrokerConfig::load(&config_file)?);
            let log_file = dir.join(format!("broker-{name}.log"));
            nodes.push(Node {
                name,
                config,
                config_file,
                log_file,
            });
        }
        Ok(Self {
            dir,
            namesrv,
            namesrv_addr,
            nodes,
            _lock,
        })
    }
}

impl Node {
    pub fn listen_addrs(&self) -> impl Iterator<Item = SocketAddr> {
        let config = &self.config;
        let ports = [
            config.listen_port,
            config.vip_port(),
            config.listen_port + RAFT_PORT_OFFSET,
        ];
        let addrs = ports.map(|port| SocketAddr::new(config.bind_address, port));
        addrs.into_iter().chain(config.http.addr())
    }
}

/// Every process of the cluster has the same environment, which overrides their files.
fn refuse_variables(keys: &[&str]) -> anyhow::Result<()> {
    for key in keys {
        if let Some(name) = variable_for(key) {
            bail!("`keelmq cluster` chooses {key} for each of its processes; unset {name}");
        }
    }
    Ok(())
}

fn lock(dir: &Path) -> anyhow::Result<File> {
    let path = dir.join("cluster.lock");
    let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!(
                "another cluster is running in {}; stop it, or choose another --dir",
                dir.display()
            )
        }
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}

fn path_value(path: &Path) -> anyhow::Result<String> {
    match path.to_str() {
        Some(text) if !text.contains(|c: char| c == '\\' || c.is_control()) => {
            Ok(text.replace('#', "\\#"))
        }
        _ => bail!("the path {path:?} cannot be written in a settings file; choose another --dir"),
    }
}

/// Sets the `managed` keys in the file, which starts out as `initial`.
fn update_settings(path: &Path, initial: &str, managed: &[(&str, String)]) -> anyhow::Result<()> {
    let keys: Vec<&str> = managed.iter().map(|(key, _)| *key).collect();
    refuse_variables(&keys)?;
    let old = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => format!(
            "# Your changes here are kept, except to the keys that `keelmq cluster` sets at each start:\n# {}\n{initial}",
            keys.join(", ")
        )
        .into_bytes(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    // Lines are edited as bytes, which suits every encoding that contains ASCII.
    if old.contains(&0) {
        bail!("{} looks like UTF-16; save it as UTF-8", path.display());
    }
    let mut new = Vec::new();
    for line in old.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
        let text = String::from_utf8_lossy(line);
        let mut words = text.split(|c: char| c.is_whitespace() || "=:\u{feff}".contains(c));
        let is_managed = words
            .find(|word| !word.is_empty())
            .is_some_and(|key| keys.contains(&key));
        if !is_managed {
            new.extend_from_slice(line);
        }
    }
    if !new.ends_with(b"\n") {
        new.push(b'\n');
    }
    for (key, value) in managed {
        writeln!(new, "{key}={value}")?;
    }
    if new != old {
        let draft = path.with_added_extension("tmp");
        fs::write(&draft, new)
            .and_then(|()| fs::rename(&draft, path))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_survive_a_move_and_new_ports() {
        let root = tempfile::tempdir().unwrap();
        let (first, second) = (root.path().join("first"), root.path().join("déjà #2"));
        let file = Layout::prepare(&first, 9876, 10911, Some(8081))
            .unwrap()
            .nodes[1]
            .config_file
            .clone();
        let edited = format!(
            "\u{feff}{} maxMessageSize = 1234",
            fs::read_to_string(&file).unwrap()
        );
        fs::write(&file, edited.replace('\n', "\r\n")).unwrap();
        fs::rename(&first, &second).unwrap();

        let layout = Layout::prepare(&second, 19876, 20911, None).unwrap();
        let config = &layout.nodes[1].config;
        assert_eq!(
            (
                config.max_message_bytes,
                config.listen_port,
                config.grpc.port
            ),
            (1234, 20921, 20925)
        );
        assert_eq!(config.store_root, layout.dir.join("n1"));
        assert_eq!(config.namesrv_addrs, ["127.0.0.1:19876"]);
    }

    #[test]
    fn a_directory_holds_one_cluster() {
        let dir = tempfile::tempdir().unwrap();
        let _running = Layout::prepare(dir.path(), 9876, 10911, None).unwrap();
        let error = Layout::prepare(dir.path(), 19876, 20911, None)
            .err()
            .unwrap();
        assert!(
            error.to_string().contains("another cluster is running"),
            "{error}"
        );
    }
}
