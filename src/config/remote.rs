//! The few settings that a request may change in a running server.
//!
//! Invariant: the keys are listed, not excluded, so a new setting is out of reach until it is added
//! here. None names a path, an address or a protection. A change is never written to a file.

use std::collections::BTreeMap;

use super::kinds::{FLAG, Hours, HoursOfDay, Kind, Number};
use super::report::quote;
use super::{BrokerConfig, NamesrvConfig};

const MAX_REQUEST_BYTES: usize = 4096;

type Setter<C> = fn(&mut C, &str) -> Result<(), String>;

/// The broker reads these through `Broker::settings` or `Broker::permission`.
const BROKER_KEYS: [(&str, Setter<BrokerConfig>); 6] = [
    ("autoCreateSubscriptionGroup", |config, text| {
        set(&mut config.auto_create_groups, FLAG, text)
    }),
    ("autoCreateTopicEnable", |config, text| {
        set(&mut config.auto_create_topics, FLAG, text)
    }),
    ("brokerPermission", |config, text| {
        set(&mut config.permission, Number(0, 7), text)
    }),
    ("deleteWhen", |config, text| {
        set(&mut config.delete_hours, HoursOfDay, text)
    }),
    ("fileReservedTime", |config, text| {
        set(&mut config.retention, Hours, text)
    }),
    ("rejectTransactionMessage", |config, text| {
        set(&mut config.reject_transactions, FLAG, text)
    }),
];

const NAMESRV_KEYS: [(&str, Setter<NamesrvConfig>); 1] =
    [("orderMessageEnable", |config, text| {
        set(&mut config.order_message_enable, FLAG, text)
    })];

pub struct Changed<C> {
    pub config: C,
    /// Only listed keys, with values that they take.
    pub lines: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadChange {
    #[error(
        "{key} cannot be changed by a request; edit the settings and restart. These can: {listed}"
    )]
    Unlisted { key: String, listed: String },
    #[error("{0}")]
    Invalid(String),
}

impl BrokerConfig {
    /// These settings with all of the `key=value` lines applied, or none.
    pub fn changed(&self, lines: &[u8]) -> Result<Changed<Self>, BadChange> {
        change(self.clone(), &BROKER_KEYS, lines)
    }
}

impl NamesrvConfig {
    pub fn changed(&self, lines: &[u8]) -> Result<Changed<Self>, BadChange> {
        change(self.clone(), &NAMESRV_KEYS, lines)
    }
}

/// Settings as the text of a file.
pub fn as_lines(settings: &[(&str, String)]) -> String {
    let line = |(key, value): &(&str, String)| format!("{key}={value}\n");
    settings.iter().map(line).collect()
}

fn set<T>(field: &mut T, kind: impl Kind<T>, text: &str) -> Result<(), String> {
    *field = kind.parse(text)?;
    Ok(())
}

fn change<C>(
    mut config: C,
    keys: &[(&str, Setter<C>)],
    lines: &[u8],
) -> Result<Changed<C>, BadChange> {
    let lines = (lines.len() <= MAX_REQUEST_BYTES)
        .then(|| java_properties::read(lines).ok())
        .flatten()
        .filter(|lines| !lines.is_empty());
    let lines = BTreeMap::from_iter(lines.ok_or_else(|| {
        BadChange::Invalid(format!(
            "expected key=value lines, of up to {MAX_REQUEST_BYTES} bytes"
        ))
    })?);
    for (key, value) in &lines {
        let Some((_, set)) = keys.iter().find(|(listed, _)| listed == key) else {
            let listed: Vec<_> = keys.iter().map(|&(listed, _)| listed).collect();
            return Err(BadChange::Unlisted {
                key: quote(key),
                listed: listed.join(", "),
            });
        };
        set(&mut config, value.trim())
            .map_err(|cause| BadChange::Invalid(format!("{key}: {cause}")))?;
    }
    Ok(Changed { config, lines })
}
