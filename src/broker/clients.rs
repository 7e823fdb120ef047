//! The connections over which this node can reach a client, or a producer of a group.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Link, forbidden};
use crate::protocol::body::ClientConnection;
use crate::protocol::{Command, Language, Refusal};
use crate::remoting::ConnectionId;

const MAX_ALIASES: usize = 200_000;
/// Keeps one connection that passes on others' requests from filling the table.
const MAX_PRESUMED_PER_CONNECTION: usize = 64;
const MAX_PRESUMED_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alias {
    Client(String),
    ProducerGroup(String),
    /// Sent a request in this client's name, which it may only have passed on.
    Requester(String),
}

/// What a heartbeat's header says of the client.
#[derive(Clone, Copy)]
pub struct Library {
    pub language: Language,
    pub version: i32,
}

impl Library {
    pub fn of(request: &Command) -> Self {
        Self {
            language: request.language,
            version: request.version,
        }
    }

    pub fn describe(self, client_id: &str, connection: &Link) -> ClientConnection {
        ClientConnection {
            client_id: client_id.into(),
            client_addr: connection.peer_addr().to_string(),
            language: self.language.name().into(),
            version: self.version,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Producer {
    pub group: String,
    pub client: ClientConnection,
    pub heard_millis: i64,
    pub is_grpc: bool,
}

impl Producer {
    pub fn key(&self) -> (&str, &str) {
        (&self.group, &self.client.client_id)
    }
}

#[derive(Default)]
pub struct Clients(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_alias: BTreeMap<Alias, BTreeMap<ConnectionId, Link>>,
    by_connection: BTreeMap<ConnectionId, BTreeSet<Alias>>,
    /// The last heartbeat on each of those connections that has had one, and its time.
    heartbeats: BTreeMap<ConnectionId, (Library, i64)>,
    count: usize,
}

impl Table {
    fn add(&mut self, connection: &Link, alias: Alias) -> Result<(), Refusal> {
        if self.count >= MAX_ALIASES {
            return Err(forbidden(format!(
                "the broker has reached its limit of {MAX_ALIASES} clients and producers"
            )));
        }
        let id = connection.id();
        if self
            .by_connection
            .entry(id)
            .or_default()
            .insert(alias.clone())
        {
            self.by_alias
                .entry(alias)
                .or_default()
                .insert(id, connection.clone());
            self.count += 1;
        }
        Ok(())
    }

    fn remove(&mut self, connection: ConnectionId, gone: impl Fn(&Alias) -> bool) {
        let aliases = self.by_connection.remove(&connection).unwrap_or_default();
        let (gone, kept): (BTreeSet<_>, _) = aliases.into_iter().partition(gone);
        for alias in gone {
            let connections = self.by_alias.get_mut(&alias);
            if connections.is_some_and(|it| it.remove(&connection).is_some() && it.is_empty()) {
                self.by_alias.remove(&alias);
            }
            self.count -= 1;
        }
        if kept.is_empty() {
            self.heartbeats.remove(&connection);
        } else {
            self.by_connection.insert(connection, kept);
        }
    }

    /// `None` for one that has sent no heartbeat, and so has no id.
    fn producer(&self, group: &str, connection: &Link) -> Option<Producer> {
        let &(library, heard_millis) = self.heartbeats.get(&connection.id())?;
        let Alias::Client(client_id) = self.by_connection.get(&connection.id())?.first()? else {
            return None;
        };
        Some(Producer {
            group: group.into(),
            client: library.describe(client_id, connection),
            heard_millis,
            is_grpc: connection.is_grpc(),
        })
    }
}

impl Clients {
    /// A heartbeat says all that the connection stands for.
    pub fn declare(
        &self,
        connection: &Link,
        aliases: impl IntoIterator<Item = Alias>,
        library: Library,
        now_millis: i64,
    ) -> Result<(), Refusal> {
        let mut table = self.0.lock();
        table.remove(connection.id(), |_| true);
        table
            .heartbeats
            .insert(connection.id(), (library, now_millis));
        aliases
            .into_iter()
            .try_for_each(|alias| table.add(connection, alias))
    }

    /// What a send suggests, until the next heartbeat. Past a limit, the heartbeat has to do.
    pub fn presume(&self, connection: &Link, alias: Alias) {
        let mut table = self.0.lock();
        let (Alias::Client(name) | Alias::ProducerGroup(name) | Alias::Requester(name)) = &alias;
        let known = table
            .by_connection
            .get(&connection.id())
            .map_or(0, BTreeSet::len);
        if known < MAX_PRESUMED_PER_CONNECTION && name.len() <= MAX_PRESUMED_BYTES {
            let _ = table.add(connection, alias);
        }
    }

    pub fn remove(&self, connection: ConnectionId, gone: impl Fn(&Alias) -> bool) {
        self.0.lock().remove(connection, gone);
    }

    /// Of one group or of all, up to `limit`.
    pub fn producers(&self, only: Option<&str>, limit: usize) -> Vec<Producer> {
        let table = self.0.lock();
        let first = Alias::ProducerGroup(only.unwrap_or_default().into());
        let groups = table
            .by_alias
            .range(first..)
            .map_while(|(alias, connections)| match alias {
                Alias::ProducerGroup(group) if only.is_none_or(|only| only == group) => {
                    Some((group, connections))
                }
                _ => None,
            });
        let each =
            groups.flat_map(|(group, connections)| connections.values().map(move |it| (group, it)));
        let producers = each.filter_map(|(group, connection)| table.producer(group, connection));
        producers.take(limit).collect()
    }

    /// Those of a group that can be asked about a transaction.
    pub fn producers_to_ask(&self, group: &str) -> Vec<Link> {
        let mut links = self.connections(&Alias::ProducerGroup(group.into()));
        links.retain(Link::takes_checks);
        links
    }

    pub fn connections(&self, alias: &Alias) -> Vec<Link> {
        let table = self.0.lock();
        table
            .by_alias
            .get(alias)
            .into_iter()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect()
    }
}
