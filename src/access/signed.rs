//! How the remoting protocol proves a name, and words a denial.

use std::net::IpAddr;

use super::{Access, Caller, Denied, Proof};
use crate::config::BadChange;
use crate::protocol::codes::response;
use crate::protocol::{Command, Refusal, signature};

impl Access {
    pub fn signer_of(&self, request: &Command, from: IpAddr) -> Result<Caller, Denied> {
        let is_made_with = &|secret: &_| signature::is_signed_with(request, secret);
        let name = self.is_on().then(|| signature::access_key(request));
        let proof = match name.flatten() {
            Some(name) => Proof::Signature { name, is_made_with },
            None => Proof::None,
        };
        self.identify(proof, from)
    }

    /// Reports the denial too.
    pub fn refusal(&self, denied: Denied, from: IpAddr) -> Refusal {
        self.report(&denied, from);
        denied.into()
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self::new(response::NO_PERMISSION, denied.0)
    }
}

impl From<BadChange> for Refusal {
    fn from(bad: BadChange) -> Self {
        let code = match bad {
            BadChange::Unlisted { .. } => response::NO_PERMISSION,
            BadChange::Invalid(_) => response::INVALID_PARAMETER,
        };
        Self::new(code, bad.to_string())
    }
}
