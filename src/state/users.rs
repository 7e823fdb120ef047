//! The users that requests create, and their rules. These types are stored.
//!
//! A node works a change out from the table as it sees it, and apply takes the result only if the
//! table is still the same. So two admins never undo each other, and apply knows nothing of rules.

use std::net::IpAddr;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Done, Outcome, Refused};
use crate::config::Secret;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Users {
    #[serde(deserialize_with = "super::stored_map::one_by_one")]
    pub by_name: OrdMap<String, Arc<User>>,
    /// Rises with every change.
    pub serial: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// Not a hash of it: checking a signature takes the password itself.
    pub password: Secret,
    pub admin: bool,
    pub enabled: bool,
    /// At most one for each `fallback` and `resource`.
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// Counts only where none of the other rules applies.
    pub fallback: bool,
    pub resource: Resource,
    pub actions: Vec<Action>,
    /// Networks, each with the length of its prefix. None means any.
    pub sources: Vec<(IpAddr, u8)>,
    pub allows: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// `None` is either.
    pub kind: Option<ResourceKind>,
    pub name: String,
    pub is_prefix: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResourceKind {
    Topic,
    Group,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    All,
    Pub,
    Sub,
    Get,
}

impl Users {
    pub(super) fn put(&mut self, name: String, user: Option<Box<User>>, serial: u64) -> Outcome {
        if serial != self.serial {
            return Err(Refused::Overtaken);
        }
        match user {
            Some(user) => self.by_name.insert(name, user.into()),
            None => self.by_name.remove(&name),
        };
        self.serial += 1;
        Ok(Done::Changed)
    }
}
