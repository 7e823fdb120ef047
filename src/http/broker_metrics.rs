//! A broker's metrics. Those that RocketMQ 5 has keep the names and labels of its exporter.
//!
//! A label's values are a fixed list, a group's members, or names of which a limited number
//! are counted. A visitor gets only the topics and groups that they may see.

use std::fmt;

use axum::response::Response;

use super::Fault;
use super::exposition::{Labels, Page, respond};
use super::visitor::Visitor;
use crate::broker::observe::{Backlog, GroupFlow, NodeReport, OTHERS, Observer, Progress, ROLES};
use crate::protocol::message::names;

struct Scrape {
    visitor: Visitor<Observer>,
    node: NodeReport,
    backlog: Backlog,
}

pub async fn serve(visitor: Visitor<Observer>) -> Result<Response, Fault> {
    let room = visitor.room().await?;
    let mut backlog = visitor.node.backlog().await?;
    visitor.hide_from(&mut backlog);
    let node = visitor.node.node();
    let common = vec![
        ("cluster", node.cluster.clone()),
        ("node_type", "broker".into()),
        ("node_id", node.broker_name.clone()),
    ];
    let scrape = Scrape {
        visitor,
        node,
        backlog,
    };
    let write = move |page: &mut Page| {
        scrape.replication(page)?;
        scrape.store(page)?;
        scrape.holdings(page)?;
        scrape.traffic(page)?;
        scrape.clients(page)?;
        scrape.lag(page)
    };
    respond(room, common, write).await
}

fn word(flag: bool) -> &'static str {
    if flag { "true" } else { "false" }
}

fn is_system_group(group: &str) -> bool {
    group.starts_with("CID_RMQ_SYS_")
}

impl Scrape {
    fn pair<'a>(&self, topic: &'a str, group: &'a str) -> Labels<'a, 3> {
        let is_system = self.visitor.node.is_system_topic(topic) || is_system_group(group);
        [
            ("topic", topic),
            ("consumer_group", group),
            ("is_system", word(is_system)),
        ]
    }

    fn pair_with_retry<'a>(&self, topic: &'a str, group: &'a str) -> Labels<'a, 4> {
        let [topic_label, group, is_system] = self.pair(topic, group);
        let is_retry = word(names::group_of_retry_topic(topic).is_some());
        [topic_label, group, is_system, ("is_retry", is_retry)]
    }

    fn replication(&self, page: &mut Page) -> fmt::Result {
        let node = &self.node;
        let roles = ROLES.map(|role| ([("role", role)], f64::from(role == node.role)));
        let replicas = || {
            node.replicas
                .iter()
                .map(|it| ([("replica", &*it.name)], it))
        };
        let answering = replicas().map(|(labels, it)| (labels, it.answers.into()));
        let lags = replicas().filter_map(|(labels, it)| Some((labels, it.lag_bytes? as f64)));
        page.gauges(
            "keelmq_node_info",
            "This node's name in its group.",
            [([("replica", &*node.name)], 1.0)],
        )?;
        page.gauges("keelmq_role", "1 for the role that this node has.", roles)?;
        page.gauge(
            "keelmq_ready",
            "1 if /readyz passes.",
            node.not_ready.is_none().into(),
        )?;
        page.gauge(
            "keelmq_term",
            "The Raft term, or a master's epoch.",
            node.term as f64,
        )?;
        page.counter(
            "keelmq_elections",
            "Terms in which this node has known a leader.",
            node.elections,
        )?;
        page.gauges(
            "keelmq_replica_up",
            "1 if this node hears from the replica.",
            answering,
        )?;
        page.gauges(
            "keelmq_replica_lag_bytes",
            "How far the replica is behind the furthest one.",
            lags,
        )
    }

    fn store(&self, page: &mut Page) -> fmt::Result {
        let (node, meters) = (&self.node, self.visitor.node.meters());
        let local = |bytes: u64| {
            [(
                [("storage_type", "local"), ("storage_medium", "disk")],
                bytes as f64,
            )]
        };
        let by_part = |(part, count)| ([("part", part)], count);
        page.gauges(
            "rocketmq_storage_size_bytes",
            "The size of the retained log.",
            local(node.log_bytes),
        )?;
        page.gauges(
            "rocketmq_storage_flush_behind_bytes",
            "Log that is not synced yet.",
            local(node.unsynced_bytes),
        )?;
        page.gauges(
            "rocketmq_storage_dispatch_behind_bytes",
            "Log that is not applied yet.",
            local(node.unapplied_bytes),
        )?;
        page.histogram(
            "keelmq_fsync_duration_seconds",
            "The time that syncs of the log took.",
            &meters.syncs.read(),
        )?;
        page.gauge(
            "keelmq_disk_stall_seconds",
            "How long the write or sync in hand has taken.",
            node.disk_stall_seconds,
        )?;
        page.gauge(
            "keelmq_disk_used_ratio",
            "How full the store's disk is.",
            f64::from(node.disk_used_percent) / 100.0,
        )?;
        page.gauge(
            "keelmq_disk_full",
            "1 from diskSpaceWarningLevelRatio on.",
            node.disk_full.into(),
        )?;
        page.counters(
            "keelmq_repairs",
            "Damage that was mended.",
            meters.repairs.read().map(by_part),
        )?;
        page.counters(
            "keelmq_repair_failures",
            "Attempts that left damage as it was.",
            meters.failed_repairs.read().map(by_part),
        )
    }

    fn holdings(&self, page: &mut Page) -> fmt::Result {
        let node = &self.node;
        page.gauge(
            "rocketmq_broker_permission",
            "4 to read, plus 2 to write.",
            node.permission.into(),
        )?;
        page.gauge("rocketmq_topic_number", "Topics.", node.topics as f64)?;
        page.gauge(
            "rocketmq_consumer_group_number",
            "Subscription groups.",
            node.groups as f64,
        )?;
        page.gauge(
            "rocketmq_timing_messages",
            "Delayed messages and retries that wait.",
            node.timers as f64,
        )?;
        page.gauge(
            "rocketmq_half_messages",
            "Open transactions.",
            node.open_transactions as f64,
        )?;
        page.gauge(
            "keelmq_connections",
            "Open client connections.",
            node.connections as f64,
        )
    }

    fn traffic(&self, page: &mut Page) -> fmt::Result {
        let (visitor, mut totals) = (&self.visitor, self.visitor.node.totals());
        totals
            .received
            .retain(|it| it.topic == OTHERS || visitor.sees_topic(&it.topic));
        for flows in [
            &mut totals.delivered,
            &mut totals.sent_back,
            &mut totals.dead_lettered,
        ] {
            flows.retain(|it| {
                it.topic == OTHERS
                    || (visitor.sees_topic(&it.topic) && visitor.sees_group(&it.group))
            });
        }
        let received = || {
            totals.received.iter().map(|it| {
                let is_system = word(visitor.node.is_system_topic(&it.topic));
                (
                    [
                        ("topic", &*it.topic),
                        ("message_type", it.message_type),
                        ("is_system", is_system),
                    ],
                    it.flow,
                )
            })
        };
        let delivered = || {
            totals
                .delivered
                .iter()
                .map(|it| (self.pair(&it.topic, &it.group), it.flow))
        };
        page.counters(
            "rocketmq_messages_in",
            "Messages that this node took.",
            received().map(|(labels, it)| (labels, it.messages)),
        )?;
        page.counters(
            "rocketmq_throughput_in",
            "Their bytes, as records.",
            received().map(|(labels, it)| (labels, it.bytes)),
        )?;
        page.counters(
            "rocketmq_messages_out",
            "Messages that this node served.",
            delivered().map(|(labels, it)| (labels, it.messages)),
        )?;
        page.counters(
            "rocketmq_throughput_out",
            "Their bytes, as records.",
            delivered().map(|(labels, it)| (labels, it.bytes)),
        )?;
        page.histogram(
            "rocketmq_message_size",
            "The mean bytes of each send's messages.",
            &totals.message_sizes,
        )?;
        page.histogram(
            "keelmq_send_duration_seconds",
            "The time from a send's check to its apply.",
            &totals.send_times,
        )?;
        page.counter(
            "keelmq_send_failures",
            "Sends that were refused or shed, or whose outcome is unknown.",
            totals.failed_sends,
        )?;
        page.counters(
            "keelmq_sent_back_messages",
            "Messages that consumers failed on.",
            self.counts(&totals.sent_back),
        )?;
        page.counters(
            "rocketmq_send_to_dlq_messages",
            "Messages that became dead letters.",
            self.counts(&totals.dead_lettered),
        )?;
        page.counter(
            "rocketmq_commit_messages",
            "Transactions committed through this node.",
            totals.commits,
        )?;
        page.counter(
            "rocketmq_rollback_messages",
            "Transactions rolled back through this node.",
            totals.rollbacks,
        )
    }

    fn counts<'a>(&self, flows: &'a [GroupFlow]) -> impl Iterator<Item = (Labels<'a, 3>, u64)> {
        (flows.iter()).map(|it| (self.pair(&it.topic, &it.group), it.flow.messages))
    }

    fn lags(
        &self,
        value: fn(&Progress) -> Option<f64>,
    ) -> impl Iterator<Item = (Labels<'_, 4>, f64)> {
        let rows = self.backlog.rows.iter();
        rows.filter_map(move |it| Some((self.pair_with_retry(&it.topic, &it.group), value(it)?)))
    }

    fn clients(&self, page: &mut Page) -> fmt::Result {
        let counts = self.visitor.node.connections();
        let producers = counts.producers.iter();
        let producers = producers.map(|((language, protocol), &count)| {
            (
                [("language", &**language), ("protocol_type", *protocol)],
                count as f64,
            )
        });
        let consumers = counts
            .consumers
            .iter()
            .filter(|((group, ..), _)| self.visitor.sees_group(group));
        let consumers = consumers.map(|((group, language, mode, protocol), &count)| {
            let labels = [
                ("consumer_group", &**group),
                ("language", &**language),
                ("consume_mode", *mode),
                ("protocol_type", *protocol),
                ("is_system", word(is_system_group(group))),
            ];
            (labels, count as f64)
        });
        page.gauges(
            "rocketmq_producer_connections",
            "Producers connected to this node.",
            producers,
        )?;
        page.gauges(
            "rocketmq_consumer_connections",
            "Consumers connected to this node.",
            consumers,
        )
    }

    fn lag(&self, page: &mut Page) -> fmt::Result {
        let (messages, millis) = (
            self.lags(|it| Some(it.lag_messages as f64)),
            self.lags(|it| Some(it.lag_millis? as f64)),
        );

        page.gauges(
            "rocketmq_consumer_lag_messages",
            "Messages past the group's committed offsets.",
            messages,
        )?;
        page.gauges(
            "rocketmq_consumer_lag_latency_milliseconds",
            "The age of the oldest of them.",
            millis,
        )?;
        page.gauge(
            "keelmq_consumer_lag_omitted",
            "Pairs of group and topic that are left out.",
            self.backlog.omitted_rows as f64,
        )
    }
}
