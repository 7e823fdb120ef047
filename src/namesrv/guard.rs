//! Who may ask the name server what, and the requests about its settings.
//!
//! Invariant: a code that is not listed here is for admins.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::access::{Access, Need};
use crate::config::{NamesrvConfig, as_lines};
use crate::protocol::codes::request;
use crate::protocol::{Command, Refusal};

pub struct Guard {
    pub access: Arc<Access>,
    /// As requests have changed them.
    pub settings: RwLock<NamesrvConfig>,
}

impl Guard {
    pub async fn start(config: &NamesrvConfig) -> std::io::Result<Self> {
        Ok(Self {
            access: Access::start(&config.access).await?,
            settings: RwLock::new(config.clone()),
        })
    }

    /// The response, unless the request has passed and is for the handler to answer.
    pub fn intercept(&self, request: &Command, from: IpAddr) -> Option<Command> {
        self.screen(request, from)
            .unwrap_or_else(|refusal| Some(refusal.into()))
    }

    fn screen(&self, request: &Command, from: IpAddr) -> Result<Option<Command>, Refusal> {
        let need = match request.code {
            // Every client asks these, and signs them as a user that only the brokers may know.
            request::GET_ROUTEINFO_BY_TOPIC | request::GET_BROKER_CLUSTER_INFO => return Ok(None),
            // The transport lets only a node with a certificate send these.
            request::REGISTER_BROKER
            | request::UNREGISTER_BROKER
            | request::QUERY_DATA_VERSION
            | request::BROKER_HEARTBEAT => return Ok(None),
            request::UPDATE_NAMESRV_CONFIG => Need::Reconfigure,
            _ => Need::Admin,
        };
        let caller = (self.access.signer_of(request, from))
            .and_then(|caller| caller.may(need).map(|()| caller))
            .map_err(|denied| self.access.refusal(denied, from))?;
        match request.code {
            request::UPDATE_NAMESRV_CONFIG => {
                let mut settings = self.settings.write();
                let changed = settings.changed(&request.body)?;
                *settings = changed.config;
                drop(settings);
                let (who, lines) = (caller.name(), changed.lines);
                tracing::warn!("{who:?} set {lines:?} on this name server, until it restarts");
                Ok(Some(Command::success()))
            }
            request::GET_NAMESRV_CONFIG => {
                let lines = as_lines(&self.settings.read().effective());
                Ok(Some(Command::success().with_body(lines)))
            }
            _ => Ok(None),
        }
    }
}
