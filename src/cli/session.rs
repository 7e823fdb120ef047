//! What the client commands share: connections, a topic's route, and retries.
//!
//! RocketMQ's clients keep a route for 30 s whatever happens. These commands forget it at the first
//! failure, which is how they follow a leader change at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::exit::Exit;
use super::notice;
use super::security::SecurityArgs;
use crate::protocol::body::{ClusterInfo, LEADER_ID, TopicRouteData};
use crate::protocol::codes::{request, response};
use crate::protocol::json::{self, JsonError};
use crate::protocol::{Command, FieldError, Refusal};
use crate::remoting::{Client, ClientError, ClientOptions};

/// For one request. A broker holds a write for less than this during an election.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct SessionArgs {
    /// Name servers as host:port, separated by ";"
    #[arg(short, long, value_name = "ADDRS", env = "NAMESRV_ADDR", default_value = "127.0.0.1:9876", value_parser = parse_addrs)]
    namesrv: Addrs,
    /// How long to keep retrying one operation
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    timeout: Duration,
    #[command(flatten)]
    security: SecurityArgs,
}

/// An alias, so that clap takes the list as one value.
type Addrs = Vec<String>;

fn parse_addrs(text: &str) -> Result<Addrs, String> {
    let addrs = text
        .split(';')
        .map(str::trim)
        .filter(|addr| !addr.is_empty());
    let addrs: Addrs = addrs.map(String::from).collect();
    let has_port = |addr: &String| {
        addr.rsplit_once(':')
            .is_some_and(|(_, port)| port.parse::<u16>().is_ok())
    };
    if addrs.is_empty() || !addrs.iter().all(has_port) || text.contains(',') {
        return Err("expected host:port, or several separated by \";\"".into());
    }
    Ok(addrs)
}

pub fn parse_seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// A failover or a restart may cure it.
    #[error("{0}")]
    Passing(String),
    #[error("{0}")]
    Lasting(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

pub struct Session {
    namesrvs: Vec<String>,
    timeout: Duration,
    pub options: ClientOptions,
    clients: Mutex<HashMap<String, Arc<Client>>>,
    routes: Mutex<HashMap<String, Arc<TopicRouteData>>>,
    /// One outage fails every pending pull alike, and is worth one line.
    last_notice: Mutex<String>,
}

impl Session {
    pub async fn open(args: &SessionArgs) -> anyhow::Result<Self> {
        Ok(Self {
            options: args.security.load().await?,
            ..Self::new(args.namesrv.clone(), args.timeout)
        })
    }

    pub fn new(namesrvs: Vec<String>, timeout: Duration) -> Self {
        Self {
            namesrvs,
            timeout,
            options: ClientOptions::default(),
            clients: Mutex::default(),
            routes: Mutex::default(),
            last_notice: Mutex::default(),
        }
    }

    /// Repeats `attempt`, with fresh routes, until it succeeds, fails for good or time is up.
    pub async fn retrying<T>(
        &self,
        mut attempt: impl AsyncFnMut() -> Result<T, Failure>,
    ) -> anyhow::Result<T> {
        let mut failing_since = None;
        loop {
            let cause = match attempt().await {
                Ok(value) => return Ok(value),
                Err(Failure::Passing(cause)) => cause,
                Err(Failure::Refused(refusal)) => return Err(refusal.into()),
                Err(lasting) => return Err(lasting.into()),
            };
            self.forget_routes();
            match failing_since {
                None => {
                    if std::mem::replace(&mut *self.last_notice.lock(), cause.clone()) != cause {
                        notice(format_args!("retrying: {cause}"));
                    }
                    failing_since = Some(Instant::now());
                }
                Some(since) if since.elapsed() < self.timeout => {
                    tokio::time::sleep(RETRY_PAUSE).await
                }
                Some(_) => {
                    let cause = format!("gave up after {:?}: {cause}", self.timeout);
                    return Err(Exit::Unavailable.because(cause));
                }
            }
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn forget_routes(&self) {
        self.routes.lock().clear();
    }

    /// `None` if the topic does not exist.
    pub async fn route(&self, topic: &str) -> Result<Option<Arc<TopicRouteData>>, Failure> {
        if let Some(route) = self.routes.lock().get(topic) {
            return Ok(Some(Arc::clone(route)));
        }
        let request = Command::request(request::GET_ROUTEINFO_BY_TOPIC).with("topic", topic);
        let response = self.ask_namesrvs(&request).await?;
        if response.code == response::TOPIC_NOT_EXIST {
            return Ok(None);
        }
        let route = Arc::new(json::parse(&response.into_success()?.body)?);
        self.routes.lock().insert(topic.into(), Arc::clone(&route));
        Ok(Some(route))
    }

    pub async fn cluster_info(&self) -> Result<ClusterInfo, Failure> {
        let response = self
            .ask_namesrvs(&Command::request(request::GET_BROKER_CLUSTER_INFO))
            .await?;
        Ok(json::parse(&response.into_success()?.body)?)
    }

    /// One request to one server. A response that means "try again" is a failure.
    pub async fn call(
        &self,
        addr: &str,
        request: Command,
        timeout: Duration,
    ) -> Result<Command, Failure> {
        self.call_expecting(addr, request, timeout, |_| false).await
    }

    /// The same, but a response that is `expected` is returned whatever its code.
    pub async fn call_expecting(
        &self,
        addr: &str,
        request: Command,
        timeout: Duration,
        expected: impl Fn(&Command) -> bool,
    ) -> Result<Command, Failure> {
        let known = self
            .clients
            .lock()
            .get(addr)
            .filter(|client| !client.is_closed())
            .cloned();
        let client = match known {
            Some(client) => client,
            None => {
                let client =
                    Arc::new(Client::connect_with(addr, CALL_TIMEOUT, &self.options).await?);
                self.clients.lock().insert(addr.into(), Arc::clone(&client));
                client
            }
        };
        let response = client.call(request, timeout).await?;
        match response.code {
            _ if expected(&response) => Ok(response),
            response::SYSTEM_ERROR | response::SYSTEM_BUSY | response::SERVICE_NOT_AVAILABLE => {
                let remark = response.remark.unwrap_or_default();
                Err(Failure::Passing(format!("{addr} answered: {remark}")))
            }
            _ => Ok(response),
        }
    }

    /// The first success, else any refusal: a name server that has just started knows nothing yet.
    async fn ask_namesrvs(&self, request: &Command) -> Result<Command, Failure> {
        let mut best = Err(Failure::Lasting("no name server is given".into()));
        for addr in &self.namesrvs {
            match self.call(addr, request.clone(), CALL_TIMEOUT).await {
                Ok(response) if response.code == response::SUCCESS => return Ok(response),
                answer => best = best.or(answer),
            }
        }
        best.map_err(|cause| Failure::Passing(format!("no name server answers: {cause}")))
    }
}

pub fn leader_addr<'a>(route: &'a TopicRouteData, broker_name: &str) -> Result<&'a str, Failure> {
    let group = route
        .broker_datas
        .iter()
        .find(|group| group.broker_name == broker_name);
    let addr = group.and_then(|group| group.broker_addrs.get(&LEADER_ID));
    addr.map(String::as_str)
        .ok_or_else(|| Failure::Passing(format!("{broker_name} has no leader")))
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Oversized(_) => Self::Lasting(error.to_string()),
            _ => Self::Passing(error.to_string()),
        }
    }
}

impl From<FieldError> for Failure {
    fn from(error: FieldError) -> Self {
        Self::Lasting(format!("unreadable response: {error}"))
    }
}

impl From<JsonError> for Failure {
    fn from(error: JsonError) -> Self {
        Self::Lasting(format!("unreadable response: {error}"))
    }
}
