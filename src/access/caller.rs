//! What a caller may do.

use std::net::IpAddr;
use std::sync::Arc;

use super::file::Account;
use super::{Denied, rules};
use crate::config::Secret;
use crate::protocol::clip;
use crate::protocol::message::record::Record;
use crate::protocol::message::{names, properties};
use crate::state::{Action, ResourceKind, User};

#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    Admin,
    /// To change settings, or to reach users: an admin who has shown the secret. An address is not enough.
    Reconfigure,
    Publish(&'a str),
    /// To publish to a topic that all clients share, which only a rule against it prevents.
    Contribute(&'a str),
    /// To read a topic's messages.
    Subscribe(&'a str),
    /// To learn a topic's settings and offsets.
    SeeTopic(&'a str),
    /// To act as a member of a group.
    Consume(&'a str),
    SeeGroup(&'a str),
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub(super) identity: Option<Identity>,
    pub(super) from: IpAddr,
    /// Access control is off, or exempts this address.
    pub(super) trusted: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Identity {
    pub name: String,
    pub rights: Rights,
    /// By the secret, and not only by the address.
    pub proven: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Rights {
    Account(Arc<Account>),
    User { user: Arc<User>, ruled: bool },
}

impl Rights {
    pub fn secret(&self) -> &Secret {
        match self {
            Self::Account(account) => &account.secret,
            Self::User { user, .. } => &user.password,
        }
    }

    fn is_admin(&self) -> bool {
        match self {
            Self::Account(account) => account.admin,
            Self::User { user, .. } => user.admin,
        }
    }
}

impl Caller {
    /// Empty for a caller who gave none.
    pub fn name(&self) -> &str {
        self.identity.as_ref().map_or("", |identity| &identity.name)
    }

    /// Whether every need but [`Need::Reconfigure`] is met, so that working them out can be skipped.
    pub fn is_exempt(&self) -> bool {
        self.trusted
    }

    pub fn may(&self, need: Need<'_>) -> Result<(), Denied> {
        use ResourceKind::{Group, Topic};
        const ANY: &[Action] = &[Action::Pub, Action::Sub, Action::Get];
        let identity = self.identity.as_ref();
        let is_admin = identity.is_some_and(|it| it.rights.is_admin());
        let (kind, name, actions, verb): (_, _, &[_], _) = match need {
            Need::Reconfigure if is_admin && identity.is_some_and(|it| it.proven) => return Ok(()),
            Need::Reconfigure => {
                return Err(Denied(
                    "this needs a request signed by an admin, to a server that has aclEnable or authenticationEnabled".into(),
                ));
            }
            _ if self.trusted => return Ok(()),
            Need::Admin if is_admin => return Ok(()),
            Need::Admin => {
                return Err(Denied(format!(
                    "this is for admins, and {:?} is not one",
                    self.name()
                )));
            }
            // They hold the waiting messages of every topic.
            Need::Subscribe(topic) if names::is_reserved_topic(topic) => {
                return self.may(Need::Admin);
            }
            Need::Publish(topic) | Need::Contribute(topic) | Need::Subscribe(topic)
                if let Some(group) = names::group_of_retry_topic(topic) =>
            {
                return self.may(Need::Consume(group));
            }
            Need::SeeTopic(topic) if let Some(group) = names::group_of_retry_topic(topic) => {
                return self.may(Need::SeeGroup(group));
            }
            Need::Publish(topic) | Need::Contribute(topic) => {
                (Topic, topic, &[Action::Pub], "publish to the topic")
            }
            Need::Subscribe(topic) => (Topic, topic, &[Action::Sub], "read the topic"),
            Need::SeeTopic(topic) => (Topic, topic, ANY, "see the topic"),
            Need::Consume(group) => (Group, group, &[Action::Sub], "consume as the group"),
            Need::SeeGroup(group) => (Group, group, ANY, "see the group"),
        };
        let is_shared = matches!(need, Need::Contribute(_));
        let is_allowed = |&action: &Action| match identity.map(|it| &it.rights) {
            None => false,
            Some(Rights::Account(account)) => account
                .listed(kind, name, action)
                .unwrap_or_else(|| is_shared || account.unlisted(kind, action)),
            Some(Rights::User { user, ruled }) if user.admin || !ruled => true,
            Some(Rights::User { user, .. }) => {
                rules::verdict(&user.rules, kind, name, action, self.from).unwrap_or(is_shared)
            }
        };
        if actions.iter().any(is_allowed) {
            return Ok(());
        }
        let (who, name) = (self.name(), clip(name));
        Err(Denied(format!("{who:?} may not {verb} {name:?}")))
    }

    /// A message can be read through its topic, or through any light queue that it is in.
    pub fn may_read(&self, record: &Record) -> Result<(), Denied> {
        let may_read = |topic| self.may(Need::Subscribe(topic)).is_ok();
        let mut light_queues = properties::light_queues(record.properties);
        if may_read(record.topic)
            || (!names::is_reserved_topic(record.topic)
                && light_queues.any(|name| names::is_light_queue(name) && may_read(name)))
        {
            return Ok(());
        }
        Err(Denied(format!(
            "{:?} may not read the topic of that message",
            self.name()
        )))
    }
}
