//! A name server's metrics: the brokers that it has routes to, which any client may ask for.

use axum::response::Response;

use super::Fault;
use super::exposition::{Page, respond};
use super::visitor::Visitor;
use crate::namesrv::NameServer;
use crate::protocol::body::{BrokerData, LEADER_ID};

pub async fn metrics(visitor: Visitor<NameServer>) -> Result<Response, Fault> {
    let room = visitor.room().await?;
    let groups = visitor.node.cluster_info().broker_addr_table;
    let write = move |page: &mut Page| {
        let rows = |value: fn(&BrokerData) -> f64| {
            groups.values().map(move |it| {
                let labels = [("cluster", &*it.cluster), ("node_id", &*it.broker_name)];
                (labels, value(it))
            })
        };
        page.gauges(
            "keelmq_namesrv_brokers",
            "Registered nodes of the broker group.",
            rows(|group| group.broker_addrs.len() as f64),
        )?;
        page.gauges(
            "keelmq_namesrv_has_leader",
            "1 if the broker group has a node to which producers are sent.",
            rows(|group| group.broker_addrs.contains_key(&LEADER_ID).into()),
        )
    };
    respond(room, vec![("node_type", "nameserver".into())], write).await
}
