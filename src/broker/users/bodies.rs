//! Users and rules as requests and responses spell them.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::MAX_RULES_PER_USER;
use crate::broker::{bad_name, invalid};
use crate::config::Secret;
use crate::protocol::message::names;
use crate::protocol::{Refusal, clip, json};
use crate::state::{Action, Resource, ResourceKind, Rule, User};

const MAX_BODY_BYTES: usize = 512 << 10;
const MAX_PASSWORD_BYTES: usize = 255;
const MAX_SOURCES: usize = 16;

/// A value's spellings, which are read in any letter case.
struct Words<T: 'static>(&'static str, &'static [(&'static str, T)]);

const IS_ADMIN: Words<bool> = Words("user type", &[("Normal", false), ("Super", true)]);
const IS_ENABLED: Words<bool> = Words("user status", &[("enable", true), ("disable", false)]);
const IS_FALLBACK: Words<bool> = Words("policy type", &[("Custom", false), ("Default", true)]);
const ALLOWS: Words<bool> = Words("decision", &[("Allow", true), ("Deny", false)]);
const KINDS: Words<ResourceKind> = Words(
    "kind of resource",
    &[
        ("Topic", ResourceKind::Topic),
        ("Group", ResourceKind::Group),
    ],
);
const ACTIONS: Words<Action> = Words(
    "action",
    &[
        ("Pub", Action::Pub),
        ("Sub", Action::Sub),
        ("Get", Action::Get),
        ("All", Action::All),
    ],
);

impl<T: Copy + PartialEq> Words<T> {
    fn parse(&self, text: &str) -> Result<T, Refusal> {
        let Self(what, words) = self;
        let found = words
            .iter()
            .find(|it| it.0.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let known: Vec<_> = words.iter().map(|&(word, _)| word).collect();
            let (text, known) = (clip(text), known.join(", "));
            invalid(format!("the {what} {text:?} is not one of {known}"))
        })
    }

    fn parse_or(&self, text: Option<&str>, otherwise: T) -> Result<T, Refusal> {
        let text = text.filter(|text| !text.is_empty());
        text.map_or(Ok(otherwise), |text| self.parse(text))
    }

    fn show(&self, value: T) -> String {
        let words = self.1.iter().filter(|it| it.1 == value);
        words.map(|&(word, _)| word).collect()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UserInfo {
    username: Option<String>,
    /// Left out rather than masked: `mqadmin copyUser` would make the mask a password.
    #[serde(skip_serializing)]
    password: Option<Secret>,
    user_type: Option<String>,
    user_status: Option<String>,
}

impl UserInfo {
    pub fn of(name: &str, user: &User) -> Self {
        Self {
            username: Some(name.to_owned()),
            password: None,
            user_type: Some(IS_ADMIN.show(user.admin)),
            user_status: Some(IS_ENABLED.show(user.enabled)),
        }
    }

    pub fn parse(body: &[u8]) -> Result<Self, Refusal> {
        check_size(body)?;
        // The parser's message could quote the password.
        let mut info: Self = json::parse(body)
            .map_err(|_| invalid("the body is not a user in JSON, with strings as values"))?;
        info.password.take_if(|password| password.is(""));
        if info.password.as_ref().map(|it| it.expose().len()) > Some(MAX_PASSWORD_BYTES) {
            return Err(invalid(format!(
                "the password is over the limit of {MAX_PASSWORD_BYTES} bytes"
            )));
        }
        Ok(info)
    }

    pub fn new_user(&self) -> Result<User, Refusal> {
        let password = self.password.clone();
        let mut user = User {
            password: password.ok_or_else(|| invalid("a new user needs a password"))?,
            admin: false,
            enabled: true,
            rules: Vec::new(),
        };
        self.update(&mut user)?;
        Ok(user)
    }

    pub fn update(&self, user: &mut User) -> Result<(), Refusal> {
        if let Some(password) = &self.password {
            user.password = password.clone();
        }
        user.admin = IS_ADMIN.parse_or(self.user_type.as_deref(), user.admin)?;
        user.enabled = IS_ENABLED.parse_or(self.user_status.as_deref(), user.enabled)?;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct AclInfo {
    /// A request's header has it too, and that one counts.
    #[serde(skip_deserializing)]
    pub subject: String,
    policies: Vec<Policy>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Policy {
    policy_type: Option<String>,
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    resource: String,
    actions: Vec<String>,
    source_ips: Option<Vec<String>>,
    decision: String,
}

impl AclInfo {
    /// `None` if no rule's resource contains `filter`.
    pub fn of(name: &str, rules: &[Rule], filter: &str) -> Option<Self> {
        let policy = |fallback| {
            let rules = rules.iter().filter(|rule| rule.fallback == fallback);
            let entries = rules
                .map(Entry::of)
                .filter(|it| it.resource.contains(filter));
            let policy = Policy {
                policy_type: Some(IS_FALLBACK.show(fallback)),
                entries: entries.collect(),
            };
            (!policy.entries.is_empty()).then_some(policy)
        };
        let policies: Vec<_> = [false, true].into_iter().filter_map(policy).collect();
        let subject = format!("User:{name}");
        (!policies.is_empty()).then_some(Self { subject, policies })
    }
}

impl Entry {
    fn of(rule: &Rule) -> Self {
        let Resource {
            kind,
            name,
            is_prefix,
        } = &rule.resource;
        let kind = kind.map(|kind| KINDS.show(kind) + ":").unwrap_or_default();
        let source = |&(ip, bits): &(IpAddr, u8)| match bits == IpNet::from(ip).prefix_len() {
            true => ip.to_string(),
            false => format!("{ip}/{bits}"),
        };
        Self {
            resource: format!("{kind}{name}{}", if *is_prefix { "*" } else { "" }),
            actions: rule.actions.iter().map(|&it| ACTIONS.show(it)).collect(),
            source_ips: Some(rule.sources.iter().map(source).collect()),
            decision: ALLOWS.show(rule.allows),
        }
    }

    fn rule(&self, fallback: bool) -> Result<Rule, Refusal> {
        let sources = self.source_ips.as_deref().unwrap_or_default();
        if !(1..=ACTIONS.1.len()).contains(&self.actions.len()) || sources.len() > MAX_SOURCES {
            return Err(invalid(format!(
                "a rule takes actions from Pub, Sub, Get and All, and up to {MAX_SOURCES} sources"
            )));
        }
        let actions = self.actions.iter().map(|action| ACTIONS.parse(action));
        Ok(Rule {
            fallback,
            resource: resource(&self.resource)?,
            actions: actions.collect::<Result<_, _>>().map_err(for_admins)?,
            sources: sources
                .iter()
                .map(|it| source(it))
                .collect::<Result<_, _>>()?,
            allows: ALLOWS.parse(&self.decision)?,
        })
    }
}

pub fn rules(body: &[u8]) -> Result<Vec<Rule>, Refusal> {
    check_size(body)?;
    let mut rules = Vec::new();
    for policy in json::parse::<AclInfo>(body)?.policies {
        let fallback = is_fallback(policy.policy_type.as_deref())?;
        for entry in policy.entries {
            rules.push(entry.rule(fallback)?);
        }
    }
    if !(1..=MAX_RULES_PER_USER).contains(&rules.len()) {
        return Err(invalid(format!(
            "a request takes from 1 to {MAX_RULES_PER_USER} rules"
        )));
    }
    Ok(rules)
}

pub fn is_fallback(policy_type: Option<&str>) -> Result<bool, Refusal> {
    IS_FALLBACK.parse_or(policy_type, false)
}

/// `*`, or a kind, a colon and a name that may end in `*`.
pub fn resource(text: &str) -> Result<Resource, Refusal> {
    let (kind, pattern) = match text.trim() {
        "*" => (None, "*"),
        text => {
            let (kind, pattern) = text.split_once(':').unwrap_or((text, ""));
            (Some(KINDS.parse(kind).map_err(for_admins)?), pattern)
        }
    };
    let name = pattern.strip_suffix('*').unwrap_or(pattern);
    match kind {
        _ if pattern == "*" => {}
        Some(ResourceKind::Topic) if names::group_of_retry_topic(name).is_some() => {
            return Err(invalid(
                "a retry topic goes by the rules of its group; name Group:NAME",
            ));
        }
        Some(ResourceKind::Topic) => names::check_topic(name).map_err(bad_name)?,
        _ => names::check_group(name).map_err(bad_name)?,
    }
    Ok(Resource {
        kind,
        name: name.to_owned(),
        is_prefix: name != pattern,
    })
}

fn source(text: &str) -> Result<(IpAddr, u8), Refusal> {
    let text = text.trim();
    let single = text
        .parse()
        .map(|ip: IpAddr| IpNet::from(ip.to_canonical()));
    let net = single.or_else(|_| text.parse()).map_err(|_| {
        invalid(format!(
            "the source {:?} is not an address or a network such as 10.0.0.0/8",
            clip(text)
        ))
    })?;
    Ok((net.addr(), net.prefix_len()))
}

/// RocketMQ has further actions and resources, which delegate its admin requests.
fn for_admins(refusal: Refusal) -> Refusal {
    invalid(refusal.remark + "; admin requests are for Super users alone")
}

fn check_size(body: &[u8]) -> Result<(), Refusal> {
    match body.len() > MAX_BODY_BYTES {
        true => Err(invalid(format!(
            "the request is over the limit of {MAX_BODY_BYTES} bytes"
        ))),
        false => Ok(()),
    }
}
