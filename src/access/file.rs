//! RocketMQ's `plain_acl.yml`.
//!
//! Invariant: a fault is named by its place and never quoted. One slip in the layout can make a
//! secret part of any other key or value.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::addresses::{self, Addresses};
use crate::config::Secret;
use crate::protocol::message::names;
use crate::state::{Action, ResourceKind};

/// The YAML reader takes time in the square of the depth.
const MAX_NESTING: usize = 1000;
const PERMISSIONS: &str = "PUB, SUB, PUB|SUB or DENY";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Accounts {
    /// Exempt from every check.
    pub trusted: Addresses,
    pub by_key: BTreeMap<String, Arc<Account>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Account {
    pub secret: Secret,
    /// From these, the access key alone will do.
    pub trusted: Addresses,
    pub admin: bool,
    topics: Permissions,
    groups: Permissions,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Permissions {
    listed: BTreeMap<String, Permission>,
    otherwise: Permission,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Permission {
    publish: bool,
    subscribe: bool,
}

impl Account {
    /// `None` if the account's lists do not have the name.
    pub fn listed(&self, kind: ResourceKind, name: &str, action: Action) -> Option<bool> {
        Some(self.of(kind).listed.get(name)?.allows(action))
    }

    /// As in RocketMQ, an admin that has lists is bound by them and by its defaults.
    pub fn unlisted(&self, kind: ResourceKind, action: Action) -> bool {
        let is_unbound = self.admin && self.topics.listed.len() + self.groups.listed.len() == 0;
        is_unbound || self.of(kind).otherwise.allows(action)
    }

    fn of(&self, kind: ResourceKind) -> &Permissions {
        match kind {
            ResourceKind::Topic => &self.topics,
            ResourceKind::Group => &self.groups,
        }
    }
}

impl Permission {
    fn parse(text: &str) -> Option<Self> {
        let words: Vec<_> = text.split('|').map(str::trim).collect();
        let has = |wanted| words.iter().any(|word| word.eq_ignore_ascii_case(wanted));
        let (publish, subscribe) = (has("PUB"), has("SUB"));
        let granted = usize::from(publish) + usize::from(subscribe);
        (granted == words.len() || (has("DENY") && words.len() == 1))
            .then_some(Self { publish, subscribe })
    }

    fn allows(self, action: Action) -> bool {
        (action == Action::Pub && self.publish) || (action == Action::Sub && self.subscribe)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenFile {
    global_white_remote_addresses: Option<Vec<String>>,
    accounts: Option<Vec<WrittenAccount>>,
    /// RocketMQ adds it when it rewrites the file.
    #[serde(rename = "dataVersion")]
    _data_version: Option<IgnoredAny>,
}

/// Every value is taken as written, so a secret of digits stays those digits.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenAccount {
    access_key: Option<String>,
    secret_key: Option<Secret>,
    white_remote_address: Option<String>,
    admin: Option<String>,
    default_topic_perm: Option<String>,
    default_group_perm: Option<String>,
    topic_perms: Option<Vec<String>>,
    group_perms: Option<Vec<String>>,
}

pub fn parse(text: &str) -> Result<Accounts, String> {
    check_nesting(text)?;
    let written: Option<WrittenFile> = serde_norway::from_str(text).map_err(describe)?;
    let written = written.unwrap_or_default();
    // A file that is being rewritten may be empty for a moment, so having no accounts must be said.
    let says_so = written.accounts.is_some();
    let mut accounts = Accounts::default();
    let patterns = written.global_white_remote_addresses.unwrap_or_default();
    for (number, pattern) in (1..).zip(patterns) {
        accounts.trusted.add(&pattern).ok_or_else(|| {
            let forms = addresses::FORMS;
            format!("globalWhiteRemoteAddresses, item {number}: expected {forms}")
        })?;
    }
    for (number, written) in (1..).zip(written.accounts.unwrap_or_default()) {
        let (key, account) = account(written).map_err(|at| format!("account {number}, {at}"))?;
        if accounts.by_key.insert(key, Arc::new(account)).is_some() {
            return Err(format!(
                "account {number}, accessKey: an earlier account has the same one"
            ));
        }
    }
    if accounts == Accounts::default() && !says_so {
        return Err("lists no accounts; to have none, write `accounts: []`".into());
    }
    Ok(accounts)
}

fn check_nesting(text: &str) -> Result<(), String> {
    let mut depth = 0_usize;
    for byte in text.bytes() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_NESTING {
            return Err(format!("has brackets nested over {MAX_NESTING} deep"));
        }
    }
    Ok(())
}

/// The reader's own message would quote the file.
fn describe(error: serde_norway::Error) -> String {
    let message = error.to_string();
    let cause = if message.contains("unknown field") {
        "unknown key. The file has globalWhiteRemoteAddresses and accounts; an account has accessKey, secretKey, \
         whiteRemoteAddress, admin, defaultTopicPerm, defaultGroupPerm, topicPerms and groupPerms"
    } else if message.contains("duplicate field") {
        "a key is given twice; an account starts with a dash"
    } else {
        "not the YAML expected. Indent with spaces, put one after each colon and dash, \
         and quote a value that starts with punctuation"
    };
    match error.location() {
        Some(place) => format!("line {}: {cause}", place.line()),
        None => cause.into(),
    }
}

fn account(written: WrittenAccount) -> Result<(String, Account), String> {
    let is_plain = |text: &str| !text.is_empty() && !text.contains(char::REPLACEMENT_CHARACTER);
    let key = written
        .access_key
        .filter(|key| is_plain(key) && !key.contains(char::is_whitespace))
        .ok_or("accessKey: expected a name without blanks")?;
    let secret = written
        .secret_key
        .filter(|secret| is_plain(secret.expose()))
        .ok_or("secretKey: expected UTF-8 text, in quotes if it starts with punctuation")?;
    let mut trusted = Addresses::default();
    trusted
        .add(&written.white_remote_address.unwrap_or_default())
        .ok_or_else(|| format!("whiteRemoteAddress: expected {}", addresses::FORMS))?;
    let admin = written.admin.map_or(Ok(false), |flag| {
        let flag = flag.trim().to_ascii_lowercase().parse();
        flag.map_err(|_| "admin: expected true or false")
    })?;

    let permissions = |key: &str, otherwise: Option<String>| {
        let otherwise = Permission::parse(otherwise.as_deref().unwrap_or("DENY"));
        otherwise
            .map(|otherwise| Permissions {
                listed: BTreeMap::new(),
                otherwise,
            })
            .ok_or_else(|| format!("{key}: expected {PERMISSIONS}"))
    };
    let mut account = Account {
        secret,
        trusted,
        admin,
        topics: permissions("defaultTopicPerm", written.default_topic_perm)?,
        groups: permissions("defaultGroupPerm", written.default_group_perm)?,
    };
    for (key, kind, items) in [
        ("topicPerms", ResourceKind::Topic, written.topic_perms),
        ("groupPerms", ResourceKind::Group, written.group_perms),
    ] {
        for (number, item) in (1..).zip(items.unwrap_or_default()) {
            list(&mut account, kind, &item)
                .map_err(|cause| format!("{key}, item {number}: {cause}"))?;
        }
    }
    Ok((key, account))
}

fn list(account: &mut Account, kind: ResourceKind, item: &str) -> Result<(), String> {
    let (name, permission) = item
        .rsplit_once('=')
        .and_then(|(name, permission)| Some((name.trim(), Permission::parse(permission)?)))
        .ok_or_else(|| format!("expected a name, =, and {PERMISSIONS}"))?;
    let (permissions, name, checked) = match (kind, names::group_of_retry_topic(name)) {
        (ResourceKind::Topic, None) => (&mut account.topics, name, names::check_topic(name)),
        (_, group) => {
            let name = group.unwrap_or(name);
            (&mut account.groups, name, names::check_group(name))
        }
    };
    // A name that nothing can have would make a DENY protect nothing.
    checked.map_err(|_| "the name may have letters, digits, _, -, % and |, and no wildcard")?;
    match permissions.listed.insert(name.to_owned(), permission) {
        Some(earlier) if earlier != permission => {
            Err("an earlier item gives this name another permission".into())
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FILE: &str = "\
accounts:
  - accessKey: app
    secretKey: 0070e100
    whiteRemoteAddress:
    admin: false
    defaultGroupPerm: SUB
    topicPerms:
      - orders=PUB|SUB
      - '%RETRY%audit=DENY'
";

    #[test]
    fn values_are_read_as_written() {
        use {Action::*, ResourceKind::*};
        let app = &parse(FILE).unwrap().by_key["app"];
        assert!(app.secret.is("0070e100") && !app.admin);
        assert_eq!(app.listed(Topic, "orders", Pub), Some(true));
        assert_eq!(app.listed(Topic, "Orders", Pub), None);
        assert_eq!(app.listed(Group, "audit", Sub), Some(false));
        assert!(app.unlisted(Group, Sub) && !app.unlisted(Topic, Sub));
        assert!(!format!("{app:?}").contains("0070e100"));
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for variant in [
            FILE.replace('\n', " \r\n"),
            FILE.replace("PUB|SUB", " sub | Pub")
                .replace("false", "FALSE"),
            FILE.replace("0070e100", "\"0070e100\" # rotated"),
            format!("---\n{FILE}dataVersion:\n- {{counter: 1, timestamp: 2}}\n"),
        ] {
            assert_eq!(parse(&variant), parse(FILE), "{variant}");
        }
    }

    #[test]
    fn a_fault_is_named_by_its_place() {
        for (from, to, fault) in [
            ("secretKey", "secretkey", "line 3: unknown key"),
            ("    admin", "\tadmin", "line 5: not the YAML"),
            ("admin: false", "secretKey: x", "given twice"),
            ("false", "no", "account 1, admin: "),
            ("0070e100", "", "account 1, secretKey: "),
            ("0070e100", "!0070e100", "account 1, secretKey: "),
            ("Perm: SUB", "Perm: ALL", "account 1, defaultGroupPerm: "),
            ("PUB|SUB", "PUB|DENY", "topicPerms, item 1: expected"),
            ("orders", "orders*", "topicPerms, item 1: the name"),
            ("%RETRY%audit", "orders", "topicPerms, item 2: an earlier"),
            ("Address:", "Address: 10.*.0.1", "whiteRemoteAddress: "),
            (
                "accounts:",
                "accounts:\n  - {accessKey: app, secretKey: x}",
                "account 2, accessKey: an earlier",
            ),
            (FILE, "# nothing", "lists no accounts"),
            (FILE, &"[".repeat(200_000), "nested"),
        ] {
            let message = parse(&FILE.replace(from, to)).unwrap_err();
            assert!(message.contains(fault), "{to:.20}: {message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_slip_puts_the_secret_in_a_message(
            at in 0..60_usize, removed in 0..12_usize, added in "[ :\n\t'*&!{\\[-]{0,3}",
        ) {
            let mut text = FILE.to_owned();
            text.replace_range(at..at + removed, &added);
            let message = parse(&text).err().unwrap_or_default();
            prop_assert!(!message.contains("70e1"), "{message}");
        }
    }
}
