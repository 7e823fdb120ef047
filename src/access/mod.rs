//! Access control: who is calling, and what they may do.
//!
//! [`Access::identify`] turns a [`Proof`] into a [`Caller`], which answers for each [`Need`].
//! Neither knows a protocol: each server says what its requests prove and need.
//!
//! Names come from three places, and the first that has a name decides: the accounts in
//! `plain_acl.yml`, the user in the settings, and the users in the log.
//!
//! Invariant: nothing here puts a secret into a message, nor a name that was only claimed, since
//! that may be a secret in the wrong place.

mod addresses;
mod caller;
pub mod file;
mod reload;
mod rules;
mod signed;

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

pub use self::caller::{Caller, Need};
pub use self::reload::check_file;

use self::caller::{Identity, Rights};
use self::file::Accounts;
use crate::config::{AccessConfig, Secret};
use crate::state::{Machine, User};

const REPORT_INTERVAL: Duration = Duration::from_secs(60);

pub enum Proof<'a> {
    None,
    Password {
        name: &'a str,
        password: &'a str,
    },
    Signature {
        name: &'a str,
        is_made_with: &'a dyn Fn(&Secret) -> bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Denied(String);

pub struct Access {
    config: AccessConfig,
    accounts: RwLock<Accounts>,
    first_user: Option<(String, Arc<User>)>,
    /// Holds the users. A name server has none.
    machine: OnceLock<Arc<Machine>>,
    /// When denials were last logged, and how many there have been since.
    unreported: Mutex<(Option<Instant>, u64)>,
}

impl Access {
    /// Fails if the accounts' file is bad. From then on it follows that file.
    pub async fn start(config: &AccessConfig) -> std::io::Result<Arc<Self>> {
        let first_user = config.first_user.as_ref().filter(|_| config.users);
        let first_user = first_user.map(|login| {
            let user = User {
                password: login.password.clone(),
                admin: true,
                enabled: true,
                rules: Vec::new(),
            };
            (login.username.clone(), Arc::new(user))
        });
        let access = Arc::new(Self {
            config: config.clone(),
            accounts: RwLock::default(),
            first_user,
            machine: OnceLock::new(),
            unreported: Mutex::default(),
        });
        if config.accounts {
            access.follow_file().await?;
        }
        Ok(access)
    }

    pub fn take_users_from(&self, machine: &Arc<Machine>) {
        if self.config.users {
            self.machine.get_or_init(|| machine.clone());
        }
    }

    pub fn is_on(&self) -> bool {
        self.config.is_on()
    }

    pub fn first_user(&self) -> Option<&(String, Arc<User>)> {
        self.first_user.as_ref()
    }

    /// Whether the name is this node's own, and so hides any user in the log.
    pub fn is_local(&self, name: &str) -> bool {
        self.local_rights(name).is_some()
    }

    /// Asks no other node, so a follower goes by the users that it has applied.
    pub fn identify(&self, proof: Proof<'_>, from: IpAddr) -> Result<Caller, Denied> {
        let from = from.to_canonical();
        let trusted = !self.is_on() || self.accounts.read().trusted.contain(from);
        let identity = match proof {
            _ if !self.is_on() => Ok(None),
            Proof::None => Err(Denied(
                "access control is on, and the request has no access key".into(),
            )),
            Proof::Password { name, password } => {
                self.verify(name, from, &|secret| secret.is(password))
            }
            Proof::Signature { name, is_made_with } => self.verify(name, from, is_made_with),
        };
        Ok(Caller {
            identity: identity.or_else(|denied| trusted.then_some(None).ok_or(denied))?,
            from,
            trusted,
        })
    }

    /// An earlier caller under today's rules.
    pub fn identify_again(&self, caller: &Caller) -> Result<Caller, Denied> {
        let Some(earlier) = &caller.identity else {
            return self.identify(Proof::None, caller.from);
        };
        let proof = Proof::Signature {
            name: &earlier.name,
            is_made_with: &|secret| earlier.proven && secret == earlier.rights.secret(),
        };
        self.identify(proof, caller.from)
    }

    /// Logs the first denial at once, and then one a minute.
    pub fn report(&self, denied: &Denied, from: IpAddr) {
        let mut unreported = self.unreported.lock();
        let (reported, count) = (unreported.0, unreported.1 + 1);
        let is_due = reported.is_none_or(|at| at.elapsed() >= REPORT_INTERVAL);
        *unreported = match is_due {
            true => (Some(Instant::now()), 0),
            false => (reported, count),
        };
        drop(unreported);
        match is_due {
            true => tracing::warn!("refused {count} requests; the last, from {from}: {denied}"),
            false => tracing::debug!("refused a request from {from}: {denied}"),
        }
    }

    fn verify(
        &self,
        name: &str,
        from: IpAddr,
        knows: &dyn Fn(&Secret) -> bool,
    ) -> Result<Option<Identity>, Denied> {
        // One answer for both, so that it does not tell which names exist.
        let wrong = || Denied("the access key is unknown, or the secret key is wrong".into());
        let rights = self.local_rights(name).or_else(|| self.user_rights(name));
        let rights = rights.ok_or_else(wrong)?;
        let proven = knows(rights.secret());
        match &rights {
            Rights::Account(account) if account.trusted.contain(from) => {}
            _ if !proven => return Err(wrong()),
            Rights::User { user, .. } if !user.enabled => {
                return Err(Denied(format!("the user {name:?} is disabled")));
            }
            _ => {}
        }
        Ok(Some(Identity {
            name: name.to_owned(),
            rights,
            proven,
        }))
    }

    fn local_rights(&self, name: &str) -> Option<Rights> {
        let account = self.accounts.read().by_key.get(name).cloned();
        account.map(Rights::Account).or_else(|| {
            let (_, user) = self.first_user().filter(|(first, _)| first == name)?;
            Some(self.rights_of(user))
        })
    }

    fn user_rights(&self, name: &str) -> Option<Rights> {
        let image = self.machine.get()?.view();
        Some(self.rights_of(image.state.users.by_name.get(name)?))
    }

    fn rights_of(&self, user: &Arc<User>) -> Rights {
        Rights::User {
            user: user.clone(),
            ruled: self.config.rules,
        }
    }
}
