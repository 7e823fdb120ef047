//! The settings in force, of which an admin's request may change a few on this node until it stops.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::sync::watch;

use super::{Broker, Handled};
use crate::access::Caller;
use crate::config::{BrokerConfig, Mode, as_lines};
use crate::protocol::body::DataVersion;
use crate::protocol::{Command, json};

pub struct Settings {
    current: watch::Sender<Arc<BrokerConfig>>,
    /// Every send and pull reads it, so it has a copy that takes no lock.
    permission: AtomicU32,
}

impl Settings {
    pub fn new(config: &BrokerConfig) -> Self {
        Self {
            current: watch::Sender::new(Arc::new(config.clone())),
            permission: AtomicU32::new(config.permission),
        }
    }

    pub fn watch(&self) -> watch::Receiver<Arc<BrokerConfig>> {
        self.current.subscribe()
    }
}

impl Broker {
    /// For the keys that a request can change. `config` keeps their values at start.
    pub(super) fn settings(&self) -> Arc<BrokerConfig> {
        self.settings.current.borrow().clone()
    }

    pub(super) fn permission(&self) -> u32 {
        self.settings.permission.load(Ordering::Relaxed)
    }

    pub(super) fn settings_report(&self) -> Command {
        let mut rows = self.settings().effective();
        // `mqadmin exportConfigs` 4.9 fails without these. A Raft node's are as DLedger shows them.
        let (role, id) = match &self.config.mode {
            Mode::Raft(_) if self.role.borrow().leads() => ("SYNC_MASTER", 0),
            Mode::Raft(raft) => ("SLAVE", u64::from(raft.own().number) + 1),
            Mode::Single | Mode::Classic(_) => ("ASYNC_MASTER", 0),
        };
        for (key, value) in [
            ("brokerId", &*id.to_string()),
            ("brokerRole", role),
            ("filterServerNums", "0"),
            ("useTLS", "false"),
        ] {
            if rows.iter().all(|&(known, _)| known != key) {
                rows.push((key, value.into()));
            }
        }
        Command::success()
            .with("version", json::to_string(&DataVersion::default()))
            .with_body(as_lines(&rows))
    }

    pub(super) async fn change_settings(&self, caller: &Caller, request: &Command) -> Handled {
        let mut outcome = Ok(Default::default());
        self.settings.current.send_if_modified(|current| {
            outcome = current.changed(&request.body).map(|changed| {
                let permission = &self.settings.permission;
                permission.store(changed.config.permission, Ordering::Relaxed);
                *current = Arc::new(changed.config);
                changed.lines
            });
            outcome.is_ok()
        });
        let (who, lines) = (caller.name(), outcome?);
        tracing::warn!("{who:?} set {lines:?} on this node, until it restarts");
        // The default topic exists only while topics are created on first use.
        if self.role.borrow().leads() {
            self.set_up_own_topics().await?;
            self.wait_for_routes().await;
        }
        Ok(Command::success())
    }
}
