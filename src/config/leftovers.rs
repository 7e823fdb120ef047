//! Judges the entries that no settings table took.
//!
//! Passing over an entry is a warning when that costs a feature, and a fault when the operator
//! would go on believing that the data is replicated, durable or protected.

use super::reader::Reader;
use super::syntax::{Entry, first_word};
use super::{inert, keys};

/// Each unknown key is compared with every real one; a file with more is some other kind of file.
const MAX_UNKNOWN_KEYS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    NameServer,
    SingleBroker,
    RaftBroker,
    ClassicBroker,
}

/// Keys that ask for something keelmq does not do, unless they have a harmless value.
struct Unsupported {
    keys: &'static [&'static str],
    harmless: &'static [&'static str],
    reason: Reason,
}

#[derive(Clone, Copy)]
enum Reason {
    HiddenTopics,
    Password,
    TlsFile,
    Controller,
    MasterSlave,
    SlaveOption,
    OtherStorage,
}

#[rustfmt::skip]
const UNSUPPORTED: &[Unsupported] = {
    use Reason::{HiddenTopics, Controller, MasterSlave, OtherStorage, Password, SlaveOption, TlsFile};
    const fn rule(reason: Reason, harmless: &'static [&str], keys: &'static [&str]) -> Unsupported {
        Unsupported { keys, harmless, reason }
    }
    &[
        rule(HiddenTopics, &["true"], &["enableAllTopicList", "enableTopicList"]),
        rule(Password, &[""], &["tls.server.keyPassword", "tls.client.keyPassword"]),
        rule(TlsFile, &[""], &["tls.config.file"]),
        rule(Controller, &["false"], &["enableControllerMode", "enableControllerInNamesrv"]),
        rule(MasterSlave, &[""], &["brokerRole"]),
        rule(MasterSlave, &["0", "-1"], &["brokerId"]),
        rule(MasterSlave, &["1", "0"], &["inSyncReplicas", "minInSyncReplicas", "totalReplicas"]),
        rule(SlaveOption, &["false"], &["allAckInSyncStateSet", "enableSlaveActingMaster", "duplicationEnable"]),
        rule(MasterSlave, &[""], &["haMasterAddress"]),
        rule(SlaveOption, &[""], &["controllerAddr"]),
        rule(OtherStorage, &[""], &["messageStorePlugIn"]),
    ]
};

impl Unsupported {
    fn of(key: &str) -> Option<&'static Self> {
        UNSUPPORTED.iter().find(|rule| rule.keys.contains(&key))
    }

    /// Never shows the value, which may be a secret.
    fn refusal(&self) -> String {
        const USE_RAFT: &str = "to replicate, set enableDLegerCommitLog=true, dLegerGroup, dLegerPeers and dLegerSelfId on each broker";
        let (feature, remedy) = match self.reason {
            Reason::HiddenTopics => (
                "hiding the list of topics from everyone",
                "to show it, to admins alone under aclEnable",
            ),
            Reason::Password => ("an encrypted TLS key", "once the key is decrypted"),
            Reason::TlsFile => ("a file of TLS settings", "once its lines are in this one"),
            Reason::Controller => ("controller mode", "to go without it"),
            Reason::MasterSlave => (
                "master-slave replication without brokerRole",
                "to run alone",
            ),
            Reason::SlaveOption => (
                "this option of master-slave replication",
                "to go without it",
            ),
            Reason::OtherStorage => ("a store plug-in", "to go without it"),
        };
        let action = match self.harmless[0] {
            "" => "remove the line".to_owned(),
            harmless => format!("remove the line or set it to {harmless}"),
        };
        let refusal = format!("{feature} is unsupported; {remedy}, {action}");
        match self.reason {
            Reason::Controller | Reason::MasterSlave => format!("{refusal}; {USE_RAFT}"),
            _ => refusal,
        }
    }
}

enum Verdict {
    Warn(String),
    Refuse(String),
}

pub fn judge(file: &mut Reader, role: Role) {
    file.settle_variables();
    let mut unknown_keys = 0;
    let mut verdicts = Vec::new();
    for (key, entry) in &file.entries {
        if file.claimed.contains(&key.as_str()) {
            continue;
        }
        if keys::is_rocketmq_key(key) {
            verdicts.push((key.clone(), judge_real(entry, role)));
            continue;
        }
        unknown_keys += 1;
        if unknown_keys > MAX_UNKNOWN_KEYS {
            let message =
                format!("one of over {MAX_UNKNOWN_KEYS} unknown keys; is this a settings file?");
            verdicts.push((key.clone(), Verdict::Refuse(message)));
            break;
        }
        verdicts.push((key.clone(), judge_unknown(entry, &file.claimed)));
    }
    for (key, verdict) in verdicts {
        match verdict {
            Verdict::Warn(message) => file.warn(&key, message),
            Verdict::Refuse(message) => file.fault(&key, message),
        }
    }
}

fn judge_real(entry: &Entry, role: Role) -> Verdict {
    let inert = |why: &str| Verdict::Warn(format!("inert: {why}"));
    match (Unsupported::of(&entry.key), role) {
        (
            Some(Unsupported {
                reason: Reason::MasterSlave | Reason::SlaveOption,
                ..
            }),
            Role::RaftBroker,
        ) => inert("Raft decides roles and quorums"),
        (
            Some(Unsupported {
                reason: Reason::MasterSlave | Reason::SlaveOption,
                ..
            })
            | None,
            Role::NameServer,
        ) => inert("it has no effect on keelmq's name server"),
        (Some(_), Role::ClassicBroker) if entry.key == "totalReplicas" => {
            inert("inSyncReplicas alone says how many replicas a send waits for")
        }
        (Some(rule), _) => match entry.plain_value() {
            Ok(value)
                if rule
                    .harmless
                    .iter()
                    .any(|harmless| harmless.eq_ignore_ascii_case(value)) =>
            {
                inert("it has no effect at this value")
            }
            Ok(_) => Verdict::Refuse(rule.refusal()),
            Err(message) => Verdict::Refuse(message),
        },
        (None, _) => inert(inert::reason(&entry.key)),
    }
}

fn judge_unknown(entry: &Entry, own_keys: &[&'static str]) -> Verdict {
    let key = entry.key.as_str();
    if key.starts_with([';', '[', '＃']) || key.starts_with("//") {
        return Verdict::Warn("ignored: this is no key, and a comment starts with #".to_owned());
    }
    // Such as `listenPort＝1` or `export listenPort=1`: a setting is there, and would be lost.
    let is_key_shaped = !key.is_empty()
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let next_word = first_word(&entry.value);
    let hides_setting = entry.value.contains('=')
        && (own_keys.contains(&next_word) || keys::is_rocketmq_key(next_word));
    if !is_key_shaped || hides_setting {
        return Verdict::Refuse(
            "the line is not key=value with an ASCII key and separator; a comment starts with #"
                .to_owned(),
        );
    }
    let nearest = keys::nearest(key, own_keys);
    let message = format!("unknown key; the nearest real one is {}", nearest.key);
    let meant_critical = nearest.is_misspelling
        && (keys::is_critical(nearest.key) || Unsupported::of(nearest.key).is_some());
    if meant_critical || keys::is_critical(key) {
        Verdict::Refuse(format!(
            "{message}. Replication, durability or security may depend on it, so correct or remove it"
        ))
    } else {
        Verdict::Warn(message)
    }
}
