//! The queues that a run uses, and who leads their groups.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::{Args, GROUP, MAX_QUEUES};
use crate::cli::session::{Failure, Session};
use crate::protocol::body::{ClusterInfo, LEADER_ID, STANDBY_INFIX, SubscriptionGroupConfig};
use crate::protocol::codes::request;
use crate::protocol::message::names::{self, AUTO_CREATE_TOPIC};
use crate::protocol::{Command, perm};
use crate::remoting::ClientOptions;

const CONCURRENT_CALLS: usize = 32;
/// Between two looks at the name server: at least, and at most.
const LOOK_GAP: Range<Duration> = Duration::from_millis(20)..Duration::from_secs(1);

pub struct Queue {
    pub topic: Arc<str>,
    /// Its place in [`Layout::groups`].
    pub group: usize,
    pub id: u32,
    /// What it held before the run. Looked up only if consumers need it.
    pub stored: Range<u64>,
}

pub struct Layout {
    /// Broker names.
    pub groups: Vec<String>,
    pub queues: Vec<Queue>,
    /// For held pulls: one on each group.
    pub idle_queues: Vec<Queue>,
}

impl Layout {
    /// Creates what the run needs and the brokers lack.
    pub async fn prepare(session: &Session, args: &Args) -> anyhow::Result<Self> {
        let topics: Vec<Arc<str>> = match args.topics {
            1 => vec![args.topic.as_str().into()],
            count => (0..count)
                .map(|number| format!("{}-{number}", args.topic).into())
                .collect(),
        };
        for topic in &topics {
            names::check_topic(topic)?;
        }
        let admin = Admin::connect(session).await?;
        admin.create_consumer_group().await?;

        let mut queues = Vec::new();
        if args.producers > 0 {
            let each = u64::from(args.queues) * admin.groups.len() as u64;
            check_queue_count(each * u64::from(args.topics))?;
            for_all(&topics, async |topic| {
                admin.create(topic, args.queues).await
            })
            .await?;
        }
        for topic in &topics {
            let counts = match args.producers {
                0 => admin.existing(topic).await?,
                _ => vec![args.queues; admin.groups.len()],
            };
            let added: u64 = counts.iter().copied().map(u64::from).sum();
            check_queue_count(queues.len() as u64 + added)?;
            queues.extend(queues_of(topic, counts));
        }
        if args.consumers > 0 {
            for_all(&mut queues, async |queue| admin.look_up(queue).await).await?;
        }

        let mut idle_queues = Vec::new();
        if args.held_pulls > 0 {
            let topic = format!("{}-idle", args.topic).into();
            admin.create(&topic, 1).await?;
            idle_queues.extend(queues_of(&topic, vec![1; admin.groups.len()]));
            for_all(&mut idle_queues, async |queue| admin.look_up(queue).await).await?;
        }
        Ok(Self {
            groups: admin.groups,
            queues,
            idle_queues,
        })
    }
}

fn check_queue_count(count: u64) -> anyhow::Result<()> {
    ensure!(
        count <= u64::from(MAX_QUEUES),
        "{count} queues are over this command's limit of {MAX_QUEUES}"
    );
    Ok(())
}

fn queues_of(topic: &Arc<str>, counts: Vec<u32>) -> impl Iterator<Item = Queue> {
    let groups = counts.into_iter().enumerate();
    groups.flat_map(move |(group, count)| {
        (0..count).map(move |id| Queue {
            topic: Arc::clone(topic),
            group,
            id,
            stored: 0..0,
        })
    })
}

async fn for_all<T>(
    items: impl IntoIterator<Item = T>,
    job: impl AsyncFn(T) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let jobs = stream::iter(items).map(|item| job(item));
    jobs.buffer_unordered(CONCURRENT_CALLS).try_collect().await
}

struct Admin<'a> {
    session: &'a Session,
    groups: Vec<String>,
    /// Dropped when a call fails.
    cluster: parking_lot::Mutex<Option<Arc<ClusterInfo>>>,
}

impl<'a> Admin<'a> {
    async fn connect(session: &'a Session) -> anyhow::Result<Self> {
        let list = async || {
            let names = session.cluster_info().await?.broker_addr_table.into_keys();
            let groups: Vec<_> = names.filter(|name| !name.contains(STANDBY_INFIX)).collect();
            if groups.is_empty() {
                return Err(Failure::Passing("no broker is registered".into()));
            }
            Ok(groups)
        };
        Ok(Self {
            session,
            groups: session.retrying(list).await?,
            cluster: Default::default(),
        })
    }

    async fn call(&self, group: usize, request: Command) -> anyhow::Result<Command> {
        let attempt = async || {
            let known = self.cluster.lock().clone();
            let cluster = match known {
                Some(cluster) => cluster,
                None => Arc::new(self.session.cluster_info().await?),
            };
            let answer = match leader(&cluster, &self.groups[group]) {
                Ok(addr) => {
                    let patience = self.session.timeout();
                    self.session.call(addr, request.clone(), patience).await
                }
                Err(failure) => Err(failure),
            };
            *self.cluster.lock() = answer.is_ok().then_some(cluster);
            Ok(answer?.into_success()?)
        };
        self.session.retrying(attempt).await
    }

    async fn create_consumer_group(&self) -> anyhow::Result<()> {
        let config = SubscriptionGroupConfig {
            group_name: GROUP.into(),
            ..SubscriptionGroupConfig::default()
        };
        let put = Command::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_json(&config);
        for group in 0..self.groups.len() {
            let created = self.call(group, put.clone()).await;
            created.with_context(|| format!("cannot create the consumer group {GROUP}"))?;
        }
        Ok(())
    }

    /// How many queues the topic has on each group.
    async fn queue_counts(&self, topic: &str) -> anyhow::Result<Vec<u32>> {
        let look = async || self.session.route(topic).await;
        let route = self.session.retrying(look).await?.unwrap_or_default();
        let count = |name: &String| {
            let mut listed = route.queue_datas.iter();
            let queues = listed.find(|queues| queues.broker_name == *name);
            queues.map_or(0, |queues| queues.read_queue_nums)
        };
        Ok(self.groups.iter().map(count).collect())
    }

    async fn existing(&self, topic: &str) -> anyhow::Result<Vec<u32>> {
        let counts = self.queue_counts(topic).await?;
        ensure!(
            counts.iter().any(|&count| count > 0),
            "no live broker has the topic {topic:?}"
        );
        Ok(counts)
    }

    /// Leaves a topic that has enough queues as it is: taking some away would hide their messages.
    async fn create(&self, topic: &Arc<str>, queues: u32) -> anyhow::Result<()> {
        let put = Command::request(request::UPDATE_AND_CREATE_TOPIC)
            .with("topic", topic)
            .with("defaultTopic", AUTO_CREATE_TOPIC)
            .with("readQueueNums", queues)
            .with("writeQueueNums", queues)
            .with("perm", perm::READ_WRITE)
            .with("topicFilterType", "SINGLE_TAG")
            .with("topicSysFlag", 0)
            .with("order", false);
        for (group, count) in self.queue_counts(topic).await?.into_iter().enumerate() {
            if count < queues {
                let created = self.call(group, put.clone()).await;
                created.with_context(|| format!("cannot create the topic {topic:?}"))?;
            }
        }
        Ok(())
    }

    async fn look_up(&self, queue: &mut Queue) -> anyhow::Result<()> {
        let offset = async |code| -> anyhow::Result<u64> {
            let query = Command::request(code)
                .with("topic", &queue.topic)
                .with("queueId", queue.id);
            let fields = self.call(queue.group, query).await?.fields;
            // RocketMQ says -1 of a queue that it has not opened yet.
            Ok(fields.parse::<i64>("offset")?.max(0) as u64)
        };
        queue.stored =
            offset(request::GET_MIN_OFFSET).await?..offset(request::GET_MAX_OFFSET).await?;
        Ok(())
    }
}

fn leader<'a>(cluster: &'a ClusterInfo, group: &str) -> Result<&'a str, Failure> {
    let members = cluster.broker_addr_table.get(group);
    let addr = members.and_then(|members| members.broker_addrs.get(&LEADER_ID));
    addr.map(String::as_str)
        .ok_or_else(|| Failure::Passing(format!("{group} has no leader")))
}

async fn resolve_leader(cluster: &ClusterInfo, group: &str) -> Result<Leader, Failure> {
    let addr = leader(cluster, group)?;
    let found = tokio::net::lookup_host(addr).await.ok();
    found
        .and_then(|mut found| found.next())
        .map(|resolved| Leader {
            resolved,
            advertised: addr.into(),
        })
        .ok_or_else(|| Failure::Passing(format!("cannot resolve {addr:?}, which leads {group}")))
}

#[derive(Clone, PartialEq, Eq)]
pub struct Leader {
    pub resolved: SocketAddr,
    /// What its certificate must name.
    pub advertised: String,
}

/// Each group's last known leader, kept fresh by a task so that the event loop never waits for it.
pub struct Leaders {
    pub addrs: watch::Receiver<Vec<Leader>>,
    pub options: ClientOptions,
    /// Brings the next look forward.
    pub doubt: Arc<Notify>,
}

impl Leaders {
    pub async fn watch(session: Arc<Session>, groups: &[String]) -> anyhow::Result<Self> {
        let mut known = Vec::new();
        for group in groups {
            let look = async || resolve_leader(&session.cluster_info().await?, group).await;
            known.push(session.retrying(look).await?);
        }
        let (publisher, addrs) = watch::channel(known.clone());
        let leaders = Self {
            addrs,
            options: session.options.clone(),
            doubt: Arc::default(),
        };
        let (doubt, groups) = (Arc::clone(&leaders.doubt), groups.to_vec());
        tokio::spawn(async move {
            while publisher.send(known.clone()).is_ok() {
                sleep(LOOK_GAP.start).await;
                let _ = timeout(LOOK_GAP.end, doubt.notified()).await;
                let cluster = session.cluster_info().await.unwrap_or_default();
                for (group, addr) in groups.iter().zip(&mut known) {
                    if let Ok(leader) = resolve_leader(&cluster, group).await {
                        *addr = leader;
                    }
                }
            }
        });
        Ok(leaders)
    }
}
