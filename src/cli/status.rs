//! `keelmq status`: asks every registered broker for its own view of its group.

use futures_util::future::join_all;
use serde::Serialize;

use super::brokers::Scope;
use super::notice;
use super::output::{Row, or_blank};
use super::session::{CALL_TIMEOUT, Failure, Session};
use crate::protocol::body::KvTable;
use crate::protocol::codes::request;
use crate::protocol::{Command, json};

#[derive(clap::Args)]
#[command(after_help = "\
LAST and APPLIED are log indexes. Nodes that have applied the same index show the same digest.

Examples:
  keelmq status
  keelmq status -n '10.0.0.1:9876;10.0.0.2:9876'")]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
}

#[derive(Default, Serialize)]
struct Node {
    broker: String,
    address: String,
    node: Option<String>,
    role: Option<String>,
    leader: Option<String>,
    term: Option<u64>,
    last_index: Option<i64>,
    applied_index: Option<i64>,
    log_bytes: Option<u64>,
    digest: Option<String>,
}

impl Row for Node {
    const HEADINGS: &[&str] = &[
        "BROKER",
        "ADDRESS",
        "NODE",
        "ROLE",
        "LEADER",
        "TERM",
        "LAST",
        "APPLIED",
        "LOG-BYTES",
        "DIGEST",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.broker.clone(),
            self.address.clone(),
            or_blank(self.node.as_ref()),
            or_blank(self.role.as_ref()),
            or_blank(self.leader.as_ref()),
            or_blank(self.term),
            or_blank(self.last_index),
            or_blank(self.applied_index),
            or_blank(self.log_bytes),
            or_blank(self.digest.as_ref()),
        ]
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let brokers = args.scope.connect().await?;
    let (names, session) = (brokers.names().await?, &brokers.session);
    let info = session
        .retrying(async || session.cluster_info().await)
        .await?;
    let mut nodes = Vec::new();
    for (broker, group) in info.broker_addr_table {
        let addrs = group
            .broker_addrs
            .into_values()
            .filter(|_| names.contains(&broker));
        nodes.extend(addrs.map(|address| Node {
            broker: broker.clone(),
            address,
            ..Node::default()
        }));
    }
    nodes.sort_by_key(|node| (node.broker.clone(), node.address.clone()));
    let asked = join_all(nodes.iter_mut().map(|node| node.ask(session))).await;
    args.scope.format.print_rows(&nodes)?;
    for (node, asked) in nodes.iter().zip(asked) {
        match asked {
            Ok(()) => {}
            Err(Failure::Refused(refusal)) => return Err(refusal.into()),
            Err(cause) => notice(format_args!("no status from {}: {cause}", node.address)),
        }
    }
    Ok(())
}

impl Node {
    async fn ask(&mut self, session: &Session) -> Result<(), Failure> {
        let request = Command::request(request::GET_BROKER_RUNTIME_INFO);
        let response = session.call(&self.address, request, CALL_TIMEOUT).await?;
        let KvTable { mut table } = json::parse(&response.into_success()?.body)?;
        let mut take = |key| table.remove(key).filter(|value| !value.is_empty());
        self.node = take("selfId");
        self.role = take("role");
        self.leader = take("leaderId");
        self.term = take("term").and_then(|it| it.parse().ok());
        self.last_index = take("lastLogIndex").and_then(|it| it.parse().ok());
        self.applied_index = take("appliedIndex").and_then(|it| it.parse().ok());
        self.log_bytes = take("commitLogMaxOffset").and_then(|it| it.parse().ok());
        self.digest = take("stateDigest");
        Ok(())
    }
}
