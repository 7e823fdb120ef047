//! `keelmq member`, `leader` and `promote`: changing a group while it runs.

use std::time::{Duration, Instant};

use anyhow::bail;
use serde::Deserialize;

use super::session::{Failure, Session, SessionArgs};
use super::status::align;
use super::{notice, print};
use crate::protocol::codes::request;
use crate::protocol::{Command, json};

/// A broker takes each step, or gives it up, in less than this.
const STEP_TIMEOUT: Duration = Duration::from_secs(6);
const STEP_PAUSE: Duration = Duration::from_millis(100);
const NOTICE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Target {
    /// Any live member's client address; spares asking a name server
    #[arg(long, value_name = "HOST:PORT")]
    broker: Option<String>,
    /// The broker group, if the name server knows several
    #[arg(long, value_name = "NAME", conflicts_with = "broker")]
    broker_name: Option<String>,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(clap::Subcommand)]
#[command(after_help = "\
Every change is safe to repeat. --timeout limits the time without progress.

Examples:
  keelmq member list
  keelmq member add n3-10.0.0.4:40911     after starting n3 with an empty store
  keelmq member remove n3
  keelmq member replace n1                after wiping and restarting n1")]
pub enum MemberAction {
    /// Show the group's nodes as its leader sees them
    List(Target),
    /// Make a running, empty node a voter once it has caught up
    Add {
        /// Its entry in dLegerPeers
        #[arg(value_name = "NODE-HOST:PORT")]
        peer: String,
        #[command(flatten)]
        target: Target,
    },
    /// Take a node out of the group
    Remove(NodeArgs),
    /// Put a wiped and restarted node in the place of its former self
    Replace(NodeArgs),
}

#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  keelmq leader transfer n2")]
pub enum LeaderAction {
    /// Move the lead to a node
    Transfer(NodeArgs),
}

#[derive(clap::Args)]
pub struct NodeArgs {
    /// Its dLegerSelfId, such as n1
    node: String,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[command(after_help = "\
What the old master had not passed on to this slave is lost to consumers, so choose the slave
with the highest LAST in `keelmq status`.

Example:
  keelmq promote 10.0.0.2:10911")]
pub struct PromoteArgs {
    /// The slave's client address
    #[arg(value_name = "HOST:PORT")]
    slave: String,
    /// Do it even though its master is up
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Deserialize)]
struct Members {
    members: Vec<Member>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    node: String,
    address: String,
    role: String,
    condition: String,
    applied: Option<u64>,
    disk_used_percent: Option<u8>,
}

pub async fn member(action: MemberAction) -> anyhow::Result<()> {
    match action {
        MemberAction::List(target) => run("list", "", target).await,
        MemberAction::Add { peer, target } => run("add", &peer, target).await,
        MemberAction::Remove(args) => run("remove", &args.node, args.target).await,
        MemberAction::Replace(args) => run("replace", &args.node, args.target).await,
    }
}

pub async fn leader(LeaderAction::Transfer(args): LeaderAction) -> anyhow::Result<()> {
    run("transfer", &args.node, args.target).await
}

pub async fn promote(args: PromoteArgs) -> anyhow::Result<()> {
    let session = Session::from(args.session);
    let request = Command::request(request::MANAGE_GROUP)
        .with("action", "promote")
        .with("force", args.force);
    let step = async || {
        Ok(session
            .call(&args.slave, request.clone(), STEP_TIMEOUT)
            .await?
            .into_success()?)
    };
    session.retrying(step).await?;
    print(&format!("{} is the master\n", args.slave))
}

async fn run(action: &str, node: &str, target: Target) -> anyhow::Result<()> {
    let session = Session::from(target.session);
    let request = Command::request(request::MANAGE_GROUP)
        .with("action", action)
        .with("node", node);
    let (mut state, mut progressed, mut noticed) = (String::new(), Instant::now(), Instant::now());
    loop {
        let step = async || {
            let addr = match &target.broker {
                Some(addr) => addr.clone(),
                None => any_member(&session, target.broker_name.as_deref()).await?,
            };
            Ok(session
                .call(&addr, request.clone(), STEP_TIMEOUT)
                .await?
                .into_success()?)
        };
        let response = session.retrying(step).await?;
        let Some(pending) = response.fields.get("pending") else {
            return print(&table(json::parse::<Members>(&response.body)?.members));
        };
        // The part that moves only when the node does: the total grows under any load.
        let reached = pending.split(" of ").next().unwrap_or(pending);
        if state != reached {
            (state, progressed) = (reached.to_owned(), Instant::now());
        } else if progressed.elapsed() > session.timeout() {
            bail!("no progress for {:?}: {pending}", session.timeout());
        }
        if noticed.elapsed() >= NOTICE_INTERVAL {
            notice(pending);
            noticed = Instant::now();
        }
        tokio::time::sleep(STEP_PAUSE).await;
    }
}

async fn any_member(session: &Session, name: Option<&str>) -> Result<String, Failure> {
    let mut groups = session.cluster_info().await?.broker_addr_table;
    groups.retain(|group, _| name.is_none_or(|name| name == group));
    if groups.len() > 1 {
        let names: Vec<_> = groups.keys().collect();
        return Err(Failure::Lasting(format!(
            "choose one of {names:?} with --broker-name"
        )));
    }
    let addr = groups
        .into_values()
        .flat_map(|group| group.broker_addrs.into_values())
        .next();
    addr.ok_or_else(|| Failure::Passing("no such broker is registered".into()))
}

fn table(members: Vec<Member>) -> String {
    let headings = [
        "NODE",
        "PEER-ADDRESS",
        "ROLE",
        "CONDITION",
        "APPLIED",
        "DISK",
    ];
    let row = |member: Member| {
        let applied = member.applied.map_or("-".into(), |index| index.to_string());
        let disk = member
            .disk_used_percent
            .map_or("-".into(), |used| format!("{used}%"));
        vec![
            member.node,
            member.address,
            member.role,
            member.condition,
            applied,
            disk,
        ]
    };
    let rows = [headings.map(String::from).to_vec()]
        .into_iter()
        .chain(members.into_iter().map(row));
    align(&rows.collect::<Vec<_>>())
}
