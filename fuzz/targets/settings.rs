//! Settings files.

use std::io::Write;

use super::{Target, texts};
use crate::config::{BrokerConfig, Secret};

/// What `--check` prints of an accepted file loads to the same settings, unless it hides a secret.
pub const SETTINGS: Target = Target {
    name: "settings",
    run: |input| {
        let Some(printed) = check(input) else {
            return false;
        };
        if !printed.contains(Secret::HIDDEN) {
            assert_eq!(check(printed.as_bytes()).as_ref(), Some(&printed));
        }
        true
    },
    seeds: || {
        texts(&[
            "\u{feff}# note\r\nbrokerName : b\\u00e9\r\nbrokerIP1=[::1]\nfileReservedTime=7d\ndeleteWhen=4;16\n\
             messageDelayLevel=1s \\\n  2m\nstorePathCommitLog=/a\\#1,~/b\nlistenport=1\n",
            "enableDLegerCommitLog=true\ndLegerGroup=g\ndLegerSelfId=mq-0\nbindAddress=127.0.0.1\n\
             dLegerPeers=mq-0-mq-0.example:40911;n1-[::1]:2\nembeddedNamesrvPort=9876\n",
            "brokerRole=SLAVE\nbrokerId=1\nbrokerName=b\nhaMasterAddress=m:1\nnamesrvAddr=a:1;b:2\n",
        ])
    },
};

fn check(text: &[u8]) -> Option<String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text).unwrap();
    let loaded = BrokerConfig::load(file.path());
    let config = loaded.map_err(|faults| faults.to_string()).ok()?.config;
    // A request to change settings has the same syntax.
    let _ = config.changed(text);
    let settings = config.effective();
    let lines = settings
        .iter()
        .map(|(key, value)| format!("{key}={value}\n"));
    Some(lines.collect())
}
