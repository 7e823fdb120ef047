//! The settings of access control, which a broker and a name server share.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Secret;
use super::kinds::{FLAG, Kind, Name};
use super::path::LocalPath;
use super::reader::Reader;
use super::table::settings;

settings! {
    pub struct AccessConfig {
        /// Whether the accounts in `file` count.
        accounts: bool = "aclEnable", FLAG, false;
        file: PathBuf = "aclFile", LocalPath, usual_file();
        /// Whether `first_user` and the users in the log count.
        users: bool = "authenticationEnabled", FLAG, false;
        /// Whether those users are bound by their rules.
        rules: bool = "authorizationEnabled", FLAG, false;
        first_user: Option<Login> = "initAuthenticationUser", LoginJson, None;
    }
}

impl AccessConfig {
    pub(super) fn read_checked(file: &mut Reader) -> Self {
        let config = Self::read(file);
        if !config.users && file.are_sound(&["authenticationEnabled"]) {
            if config.rules {
                file.fault(
                    "authorizationEnabled",
                    "needs authenticationEnabled=true, or a client could claim any name",
                );
            }
            if config.first_user.is_some() {
                file.warn(
                    "initAuthenticationUser",
                    "inert: it needs authenticationEnabled=true",
                );
            }
        }
        if file.has("aclFile") && !file.has("aclEnable") {
            file.fault("aclFile", "needs aclEnable=true to protect anything");
        }
        config
    }

    pub fn is_on(&self) -> bool {
        self.accounts || self.users
    }
}

/// Where RocketMQ keeps it.
fn usual_file() -> PathBuf {
    let home = PathBuf::from(std::env::var_os("ROCKETMQ_HOME").unwrap_or_default());
    let file = home.join("conf/plain_acl.yml");
    std::path::absolute(&file).unwrap_or(file)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}

/// Does not read back what it shows, and never quotes what it reads.
struct LoginJson;

impl Kind<Option<Login>> for LoginJson {
    fn parse(&self, text: &str) -> Result<Option<Login>, String> {
        if text.is_empty() {
            return Ok(None);
        }
        let login = serde_json::from_str::<Login>(text)
            .ok()
            .filter(|login| Name.parse(&login.username).is_ok() && !login.password.is(""))
            .ok_or(r#"expected {"username":"NAME","password":"PASSWORD"}, both in quotes"#)?;
        if login.password.is(Secret::HIDDEN) {
            return Err(format!("put the password in place of {}", Secret::HIDDEN));
        }
        Ok(Some(login))
    }

    fn show(&self, login: &Option<Login>) -> String {
        let json = |login| serde_json::to_string(login).ok();
        login.as_ref().and_then(json).unwrap_or_default()
    }
}
