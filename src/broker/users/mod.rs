//! RocketMQ 5's requests about users and their rules.
//!
//! `mqadmin -c` sends each change to every node of a group, so one that has been made succeeds again.

mod bodies;

use std::sync::Arc;

use serde::Serialize;

use self::bodies::{AclInfo, UserInfo};
use super::{Broker, Handled, forbidden, invalid};
use crate::access::Caller;
use crate::protocol::codes::{request, response};
use crate::protocol::{Command, Fields, Refusal, clip};
use crate::state::{Operation, Refused, Resource, Rule, User, Users};

const MAX_USERS: usize = 1000;
/// A request's check goes through all of them.
const MAX_RULES_PER_USER: usize = 256;
/// Listed together, they fit one frame.
const MAX_RULES: usize = 10_000;
const MAX_NAME_BYTES: usize = 255;

impl Broker {
    pub(super) async fn manage_users(&self, caller: &Caller, request: &Command) -> Handled {
        if !self.config.access.users {
            return Err(forbidden(
                "this broker has no users (authenticationEnabled); its accounts are in plain_acl.yml",
            ));
        }
        let fields = &request.fields;
        let filter = |key| fields.get(key).unwrap_or_default().trim();
        match request.code {
            request::AUTH_GET_USER => {
                let (name, users) = (username(fields)?, self.all_users().await?);
                let found = users.iter().find(|(own, _)| own == name);
                Ok(if_any(found.map(|(_, user)| UserInfo::of(name, user))))
            }
            request::AUTH_LIST_USER => {
                let users = self.all_users().await?;
                let found = users.iter().filter(|it| it.0.contains(filter("filter")));
                let infos = found.map(|(name, user)| UserInfo::of(name, user));
                Ok(Command::success().with_json(&infos.collect::<Vec<_>>()))
            }
            request::AUTH_GET_ACL => {
                let (name, users) = (subject(fields)?, self.all_users().await?);
                let found = users.iter().find(|(own, _)| own == name);
                let (_, user) = found.ok_or_else(|| no_such_user(name))?;
                Ok(if_any(AclInfo::of(name, &user.rules, "")))
            }
            request::AUTH_LIST_ACL => {
                let users = self.all_users().await?;
                let infos = users
                    .iter()
                    .filter_map(|(name, it)| AclInfo::of(name, &it.rules, filter("resourceFilter")))
                    .filter(|info| info.subject.contains(filter("subjectFilter")));
                Ok(Command::success().with_json(&infos.collect::<Vec<_>>()))
            }
            _ => {
                let (name, change) = Change::decode(request)?;
                self.change_user(caller, name, &change).await?;
                Ok(Command::success())
            }
        }
    }

    async fn all_users(&self) -> Result<Vec<(String, Arc<User>)>, Refusal> {
        let stored = self.latest_users().await?.by_name.into_iter();
        let stored = stored.filter(|(name, _)| !self.access().is_local(name));
        let first = self.access().first_user().cloned();
        Ok(first.into_iter().chain(stored).collect())
    }

    async fn latest_users(&self) -> Result<Users, Refusal> {
        self.look_up_latest(|image| Ok(image.state.users.clone()))
            .await
    }

    async fn change_user(
        &self,
        caller: &Caller,
        name: &str,
        change: &Change,
    ) -> Result<(), Refusal> {
        if self.access().is_local(name) {
            return Err(forbidden(format!(
                "{name:?} comes from initAuthenticationUser or plain_acl.yml; change it there"
            )));
        }
        let _turn = self.user_changes.lock().await;
        // Goes round again only because another node's change was made.
        loop {
            let users = self.latest_users().await?;
            let before = users.by_name.get(name).map(Arc::as_ref);
            let after = change.applied_to(name, before.cloned())?;
            if after.as_ref() == before {
                return Ok(());
            }
            check_room(&users, before, after.as_ref())?;
            let put = Operation::PutUser {
                name: name.to_owned(),
                user: after.map(Box::new),
                serial: users.serial,
            };
            match self.batcher.write(put).await? {
                Err(Refused::Overtaken) => continue,
                outcome => outcome?,
            };
            tracing::info!("{:?} {} {name:?}", caller.name(), change.verb());
            return Ok(());
        }
    }
}

enum Change {
    Create(User),
    Update(UserInfo),
    Delete,
    PutRules(Vec<Rule>),
    /// `None` stands for all.
    DeleteRules(Option<(bool, Resource)>),
}

impl Change {
    fn decode(request: &Command) -> Result<(&str, Self), Refusal> {
        let (fields, body) = (&request.fields, &request.body);
        Ok(match request.code {
            request::AUTH_CREATE_USER => (
                username(fields)?,
                Self::Create(UserInfo::parse(body)?.new_user()?),
            ),
            request::AUTH_UPDATE_USER => (username(fields)?, Self::Update(UserInfo::parse(body)?)),
            request::AUTH_DELETE_USER => (username(fields)?, Self::Delete),
            request::AUTH_CREATE_ACL | request::AUTH_UPDATE_ACL => {
                (subject(fields)?, Self::PutRules(bodies::rules(body)?))
            }
            request::AUTH_DELETE_ACL => {
                let fallback = bodies::is_fallback(fields.get("policyType"))?;
                let resource = fields.get("resource").filter(|it| !it.is_empty());
                let resource = resource.map(bodies::resource).transpose()?;
                let which = resource.map(|resource| (fallback, resource));
                (subject(fields)?, Self::DeleteRules(which))
            }
            code => return Err(invalid(format!("request code {code} changes no user"))),
        })
    }

    fn applied_to(&self, name: &str, user: Option<User>) -> Result<Option<User>, Refusal> {
        let mut user = match (self, user) {
            (Self::Delete, _) => return Ok(None),
            (Self::Create(new), None) => return Ok(Some(new.clone())),
            (_, user) => user.ok_or_else(|| no_such_user(name))?,
        };
        match self {
            Self::Create(new)
                if (&new.password, new.admin, new.enabled)
                    != (&user.password, user.admin, user.enabled) =>
            {
                return Err(forbidden(format!("the user {name:?} exists; update it")));
            }
            Self::Create(_) | Self::Delete => {}
            Self::Update(info) => info.update(&mut user)?,
            Self::PutRules(rules) => {
                for rule in rules {
                    let is_same = |it: &&mut Rule| {
                        (it.fallback, &it.resource) == (rule.fallback, &rule.resource)
                    };
                    match user.rules.iter_mut().find(is_same) {
                        Some(earlier) => *earlier = rule.clone(),
                        None => user.rules.push(rule.clone()),
                    }
                }
            }
            Self::DeleteRules(None) => user.rules.clear(),
            Self::DeleteRules(Some((fallback, resource))) => user
                .rules
                .retain(|rule| (&rule.fallback, &rule.resource) != (fallback, resource)),
        }
        Ok(Some(user))
    }

    fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "created the user",
            Self::Update(_) => "changed the user",
            Self::Delete => "deleted the user",
            Self::PutRules(_) | Self::DeleteRules(_) => "changed the rules of",
        }
    }
}

fn check_room(users: &Users, before: Option<&User>, after: Option<&User>) -> Result<(), Refusal> {
    let rules = |user: Option<&User>| user.map_or(0, |user| user.rules.len());
    let all_rules: usize = users.by_name.values().map(|user| user.rules.len()).sum();
    let (limit, what) = if before.is_none() && users.by_name.len() >= MAX_USERS {
        (MAX_USERS, "users")
    } else if rules(after) <= rules(before) {
        return Ok(());
    } else if rules(after) > MAX_RULES_PER_USER {
        (MAX_RULES_PER_USER, "rules for one user")
    } else if all_rules - rules(before) + rules(after) > MAX_RULES {
        (MAX_RULES, "rules")
    } else {
        return Ok(());
    };
    Err(forbidden(format!(
        "the broker would pass its limit of {limit} {what}"
    )))
}

fn username(fields: &Fields) -> Result<&str, Refusal> {
    checked_name(fields.require("username")?)
}

fn subject(fields: &Fields) -> Result<&str, Refusal> {
    let subject = fields.require("subject")?;
    match subject.split_once(':') {
        Some((kind, name)) if kind.eq_ignore_ascii_case("User") => checked_name(name),
        _ => Err(invalid(format!(
            "the subject {:?} is not User:NAME",
            clip(subject)
        ))),
    }
}

/// HTTP's Basic authentication ends a name at a colon, and gRPC's credential at a slash or comma.
fn checked_name(name: &str) -> Result<&str, Refusal> {
    let is_unfit = |c: char| c.is_whitespace() || c.is_control() || ":/,".contains(c);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(is_unfit) {
        return Err(invalid(format!(
            "a user's name has 1 to {MAX_NAME_BYTES} bytes, and no blank, colon, slash or comma"
        )));
    }
    Ok(name)
}

fn no_such_user(name: &str) -> Refusal {
    let remark = format!("the user {name:?} does not exist");
    Refusal::new(response::USER_NOT_EXIST, remark)
}

/// Clients take a success without a body for "there is none".
fn if_any(found: Option<impl Serialize>) -> Command {
    found.map_or_else(Command::success, |it| Command::success().with_json(&it))
}
