//! The name server's requests: each decodes its fields, asks a table and builds the response.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use super::guard::Guard;
use super::kv::KvStore;
use super::routes::{Registration, RouteTable};
use crate::access::Access;
use crate::protocol::body::{
    ClusterInfo, DataVersion, GRPC_SCHEME, KvTable, MemberGroup, RegisterBrokerBody, TopicList,
    TopicRouteData,
};
use crate::protocol::codes::{request, response};
use crate::protocol::{Command, Fields, Refusal, clip, json, unsupported};
use crate::remoting::{ConnectionId, Handler, Reply};

/// The namespace in which each topic's order configuration is kept.
const ORDER_TOPIC_CONFIG: &str = "ORDER_TOPIC_CONFIG";
const DEFAULT_LEASE: Duration = Duration::from_secs(120);

type Outcome = Result<Command, Refusal>;

pub struct NameServer {
    routes: RwLock<RouteTable>,
    kv: KvStore,
    guard: Guard,
}

impl Handler for NameServer {
    async fn handle(self: &Arc<Self>, request: Command, reply: Reply) {
        let from = reply.connection().peer_addr().ip();
        if let Some(response) = self.guard.intercept(&request, from) {
            return reply.send(response);
        }
        let outcome = self.answer(&request, reply.connection().id()).await;
        reply.send(outcome.unwrap_or_else(Command::from));
    }

    fn disconnected(self: &Arc<Self>, connection: ConnectionId) {
        self.routes.write().disconnected(connection);
    }
}

impl NameServer {
    pub fn new(kv: KvStore, guard: Guard) -> Self {
        Self {
            routes: RwLock::default(),
            kv,
            guard,
        }
    }

    pub fn access(&self) -> &Access {
        &self.guard.access
    }

    pub fn cluster_info(&self) -> ClusterInfo {
        self.routes.read().cluster_info()
    }

    pub fn expire_silent_brokers(&self) {
        self.routes.write().expire(Instant::now());
    }

    async fn answer(&self, request: &Command, connection: ConnectionId) -> Outcome {
        let fields = &request.fields;
        let success = Command::success();
        match request.code {
            request::GET_ROUTEINFO_BY_TOPIC => self.route(fields.require("topic")?),
            request::GET_BROKER_CLUSTER_INFO => Ok(success.with_json(&self.cluster_info())),
            request::GET_BROKER_MEMBER_GROUP => self.member_group(fields),

            request::REGISTER_BROKER => {
                self.register_broker(request, connection)
                    .inspect_err(|refusal| {
                        let addr = clip(fields.get("brokerAddr").unwrap_or_default());
                        tracing::warn!(?addr, cause = ?refusal.remark, "refused a registration");
                    })
            }
            request::UNREGISTER_BROKER => {
                let (name, addr) = broker_name_and_addr(fields)?;
                self.routes.write().unregister(name, addr);
                Ok(success)
            }
            request::QUERY_DATA_VERSION => self.query_data_version(request),
            request::BROKER_HEARTBEAT => self.broker_heartbeat(fields),

            request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER => Ok(self.topic_list(None)),
            request::GET_TOPICS_BY_CLUSTER => Ok(self.topic_list(Some(fields.require("cluster")?))),
            request::GET_SYSTEM_TOPIC_LIST_FROM_NS => {
                Ok(success.with_json(&self.routes.read().system_topics()))
            }
            request::REGISTER_TOPIC_IN_NAMESRV => {
                let route: TopicRouteData = json::parse(&request.body)?;
                self.routes
                    .write()
                    .register_topic(fields.require("topic")?, &route.queue_datas)?;
                Ok(success)
            }
            request::DELETE_TOPIC_IN_NAMESRV => {
                let cluster = fields.get("clusterName").filter(|name| !name.is_empty());
                self.routes
                    .write()
                    .delete_topic(fields.require("topic")?, cluster);
                Ok(success)
            }
            request::WIPE_WRITE_PERM_OF_BROKER => {
                self.set_writable(fields, false, "wipeTopicCount")
            }
            request::ADD_WRITE_PERM_OF_BROKER => self.set_writable(fields, true, "addTopicCount"),

            request::PUT_KV_CONFIG => {
                let (namespace, key) = namespace_and_key(fields)?;
                self.kv
                    .put(namespace, key, fields.require("value")?)
                    .await?;
                Ok(success)
            }
            request::DELETE_KV_CONFIG => {
                let (namespace, key) = namespace_and_key(fields)?;
                self.kv.delete(namespace, key).await?;
                Ok(success)
            }
            request::GET_KV_CONFIG => self.kv_value(fields),
            request::GET_KVLIST_BY_NAMESPACE => self.kv_namespace(fields.require("namespace")?),

            code => Err(unsupported(code, "name server")),
        }
    }

    fn route(&self, topic: &str) -> Outcome {
        let is_ordered = self.guard.settings.read().order_message_enable;
        let order = is_ordered
            .then(|| self.kv.get(ORDER_TOPIC_CONFIG, topic))
            .flatten();
        let mut route = self
            .routes
            .read()
            .route(topic, order.is_some())
            .ok_or_else(|| {
                let remark = format!("no live broker has the topic {:?}", clip(topic));
                Refusal::new(response::TOPIC_NOT_EXIST, remark)
            })?;
        route.order_topic_conf = order;
        Ok(Command::success().with_json(&route))
    }

    fn member_group(&self, fields: &Fields) -> Outcome {
        let (cluster, name) = (
            fields.require("clusterName")?,
            fields.require("brokerName")?,
        );
        let broker_member_group = self.routes.read().members(cluster, name);
        Ok(Command::success().with_json(&MemberGroup {
            broker_member_group,
        }))
    }

    fn register_broker(&self, request: &Command, connection: ConnectionId) -> Outcome {
        let fields = &request.fields;
        let (broker_name, addr) = broker_name_and_addr(fields)?;
        let body = registration_body(request)?;
        let registration = Registration {
            cluster: fields.require("clusterName")?,
            broker_name,
            addr,
            id: fields.parse("brokerId")?,
            ha_addr: fields.get("haServerAddr").unwrap_or_default(),
            connection,
            lease: fields
                .optional("heartbeatTimeoutMillis")?
                .map_or(DEFAULT_LEASE, Duration::from_millis),
            all_topics: fields.flag("allTopics"),
            forwards_writes: fields.flag("forwardsWrites"),
            standby_routes: fields.optional("standbyRoutes")?.unwrap_or(0),
            group_address: fields
                .get("groupAddress")
                .filter(|address| !address.is_empty()),
            grpc_url: (body.filter_server_list.iter())
                .map(String::as_str)
                .find(|url| url.starts_with(GRPC_SCHEME)),
            topics: body.topics,
        };
        let mut routes = self.routes.write();
        let leader = match routes.register(&registration, Instant::now()) {
            Ok(leader) => leader,
            // A master that has been replaced learns from this whom to follow.
            Err(refusal) => {
                let ha_addr = routes.successor_of(&registration).unwrap_or_default();
                return Ok(Command::from(refusal).with("haServerAddr", ha_addr));
            }
        };
        drop(routes);

        let mut response = Command::success();
        if let Some(leader) = leader {
            response = response
                .with("masterAddr", leader.addr)
                .with("haServerAddr", leader.ha_addr);
        }
        Ok(match self.kv.namespace(ORDER_TOPIC_CONFIG) {
            Some(table) => response.with_json(&KvTable { table }),
            None => response,
        })
    }

    fn query_data_version(&self, request: &Command) -> Outcome {
        let (name, addr) = broker_name_and_addr(&request.fields)?;
        let theirs: DataVersion = json::parse(&request.body)?;
        let ours = self.routes.write().renew(name, addr, Instant::now());
        let response = Command::success().with("changed", ours != Some(theirs));
        Ok(match ours {
            Some(ours) => response.with_json(&ours),
            None => response,
        })
    }

    fn broker_heartbeat(&self, fields: &Fields) -> Outcome {
        let (name, addr) = broker_name_and_addr(fields)?;
        match self.routes.write().renew(name, addr, Instant::now()) {
            Some(_) => Ok(Command::success()),
            None => Err(not_found(format!(
                "no broker is registered at {:?}",
                clip(addr)
            ))),
        }
    }

    fn topic_list(&self, cluster: Option<&str>) -> Command {
        let topic_list = self.routes.read().topics(cluster);
        Command::success().with_json(&TopicList {
            topic_list,
            broker_addr: None,
        })
    }

    fn set_writable(&self, fields: &Fields, writable: bool, count_key: &str) -> Outcome {
        let count = self
            .routes
            .write()
            .set_writable(fields.require("brokerName")?, writable);
        Ok(Command::success().with(count_key, count))
    }

    fn kv_value(&self, fields: &Fields) -> Outcome {
        let (namespace, key) = namespace_and_key(fields)?;
        let value = self.kv.get(namespace, key).ok_or_else(|| {
            not_found(format!(
                "the namespace {:?} has no key {:?}",
                clip(namespace),
                clip(key)
            ))
        })?;
        Ok(Command::success().with("value", value))
    }

    fn kv_namespace(&self, namespace: &str) -> Outcome {
        let table = self
            .kv
            .namespace(namespace)
            .ok_or_else(|| not_found(format!("the namespace {:?} has no keys", clip(namespace))))?;
        Ok(Command::success().with_json(&KvTable { table }))
    }
}

fn broker_name_and_addr(fields: &Fields) -> Result<(&str, &str), Refusal> {
    Ok((fields.require("brokerName")?, fields.require("brokerAddr")?))
}

fn namespace_and_key(fields: &Fields) -> Result<(&str, &str), Refusal> {
    Ok((fields.require("namespace")?, fields.require("key")?))
}

fn not_found(remark: String) -> Refusal {
    Refusal::new(response::QUERY_NOT_FOUND, remark)
}

fn registration_body(request: &Command) -> Result<RegisterBrokerBody, Refusal> {
    let claimed: u32 = request.fields.optional("bodyCrc32")?.unwrap_or(0);
    let actual = RegisterBrokerBody::checksum(&request.body);
    if claimed != 0 && claimed != actual {
        let remark = format!("bodyCrc32 is {claimed}, but the body's checksum is {actual}");
        return Err(Refusal::new(response::INVALID_PARAMETER, remark));
    }
    if request.body.is_empty() {
        Ok(RegisterBrokerBody::default())
    } else if request.fields.flag("compressed") {
        RegisterBrokerBody::from_compressed(&request.body)
    } else {
        Ok(json::parse(&request.body)?)
    }
}
