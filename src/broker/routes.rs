//! Asking the name servers where a topic is, for clients that ask only brokers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Broker;
use crate::protocol::body::TopicRouteData;
use crate::protocol::codes::{request, response};
use crate::protocol::{Command, Refusal, json};
use crate::remoting::tls::Connector;
use crate::remoting::{Client, ClientOptions};

/// Clients wait 3 s, in which another name server should get its turn.
const TIMEOUT: Duration = Duration::from_secs(1);
/// For so long after a failure, nobody waits for that name server again.
const REST: Duration = Duration::from_secs(1);

pub struct NameServers {
    servers: Vec<(String, Mutex<Contact>)>,
    options: ClientOptions,
}

enum Contact {
    None,
    Open(Arc<Client>),
    Failed { at: Instant, cause: String },
}

impl NameServers {
    pub fn new(addrs: &[String], tls: Option<Connector>) -> Self {
        let server = |addr: &String| (addr.clone(), Mutex::new(Contact::None));
        Self {
            servers: addrs.iter().map(server).collect(),
            options: ClientOptions {
                tls,
                credentials: None,
            },
        }
    }

    async fn ask(
        &self,
        addr: &str,
        contact: &Mutex<Contact>,
        request: Command,
    ) -> Result<Command, String> {
        let fail = |contact: &mut Contact, cause: String| {
            *contact = Contact::Failed {
                at: Instant::now(),
                cause: cause.clone(),
            };
            cause
        };
        let mut known = contact.lock().await;
        let client = match &*known {
            Contact::Open(client) if !client.is_closed() => client.clone(),
            Contact::Failed { at, cause } if at.elapsed() < REST => return Err(cause.clone()),
            _ => match Client::connect_with(addr, TIMEOUT, &self.options).await {
                Ok(client) => Arc::new(client),
                Err(error) => return Err(fail(&mut known, error.to_string())),
            },
        };
        *known = Contact::Open(client.clone());
        drop(known);
        match client.call(request, TIMEOUT).await {
            Ok(response) => Ok(response),
            Err(error) => Err(fail(&mut *contact.lock().await, error.to_string())),
        }
    }
}

impl Broker {
    /// The topic's queues in the whole cluster, from the first name server that has any.
    pub async fn route(&self, topic: &str) -> Result<TopicRouteData, Refusal> {
        let unanswered = |cause: &str| {
            let remark = format!("no name server gives the topic's route: {cause}");
            Refusal::new(response::SERVICE_NOT_AVAILABLE, remark)
        };
        let mut refusal = unanswered("namesrvAddr is not set");
        for (addr, contact) in &self.name_servers.servers {
            let request = Command::request(request::GET_ROUTEINFO_BY_TOPIC).with("topic", topic);
            let answer = self.name_servers.ask(addr, contact, request).await;
            match answer.map(Command::into_success) {
                Ok(Ok(response)) => return Ok(json::parse(&response.body)?),
                Ok(Err(refused)) => refusal = refused,
                Err(_) if refusal.code == response::TOPIC_NOT_EXIST => {}
                Err(cause) => refusal = unanswered(&cause),
            }
        }
        Err(refusal)
    }
}
