//! `keelmq member`, `leader` and `promote`: changing a group while it runs.

use std::time::{Duration, Instant};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::brokers::{Brokers, Scope};
use super::exit::Exit;
use super::notice;
use super::output::{Format, Row, or_blank};
use super::session::{Failure, Session, SessionArgs};
use crate::protocol::codes::request;
use crate::protocol::{Command, json};

/// A broker takes each step, or gives it up, in less than this.
const STEP_TIMEOUT: Duration = Duration::from_secs(6);
const STEP_PAUSE: Duration = Duration::from_millis(100);
const NOTICE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Target {
    /// Any live member's client address; spares asking a name server
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "broker_name")]
    broker: Option<String>,
    #[command(flatten)]
    scope: Scope,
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
    /// Show each group's nodes as its leader sees them
    #[command(
        after_help = "Examples:\n  keelmq member list\n  keelmq member list --broker 10.0.0.1:10911 --json"
    )]
    List(Target),
    /// Make a running, empty node a voter once it has caught up
    #[command(
        after_help = "Example:\n  keelmq member add n3-10.0.0.4:40911     after starting n3 with an empty store"
    )]
    Add {
        /// Its entry in dLegerPeers
        #[arg(value_name = "NODE-HOST:PORT")]
        peer: String,
        #[command(flatten)]
        target: Target,
    },
    /// Take a node out of the group
    #[command(after_help = "Example:\n  keelmq member remove n3 --broker-name broker-b")]
    Remove(NodeArgs),
    /// Put a wiped and restarted node in the place of its former self
    #[command(
        after_help = "Example:\n  keelmq member replace n1     after wiping and restarting n1"
    )]
    Replace(NodeArgs),
}

#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  keelmq leader transfer n2")]
pub enum LeaderAction {
    /// Move the lead to a node
    #[command(after_help = "Example:\n  keelmq leader transfer n2")]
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
    format: Format,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Deserialize)]
struct Members {
    members: Vec<Member>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all(deserialize = "camelCase"))]
struct Member {
    /// Unknown without a name server.
    #[serde(skip_deserializing)]
    broker: Option<String>,
    node: String,
    address: String,
    role: String,
    condition: String,
    applied: Option<u64>,
    disk_used_percent: Option<u8>,
}

impl Row for Member {
    const HEADINGS: &[&str] = &[
        "BROKER",
        "NODE",
        "PEER-ADDRESS",
        "ROLE",
        "CONDITION",
        "APPLIED",
        "DISK",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            or_blank(self.broker.as_ref()),
            self.node.clone(),
            self.address.clone(),
            self.role.clone(),
            self.condition.clone(),
            or_blank(self.applied),
            or_blank(self.disk_used_percent.map(|used| format!("{used}%"))),
        ]
    }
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
    let session = Session::open(&args.session).await?;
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
    let text = || format!("{} is the master\n", args.slave);
    args.format.print(&json!({"master": args.slave}), text)
}

async fn run(action: &str, node: &str, target: Target) -> anyhow::Result<()> {
    let brokers = target.scope.connect().await?;
    let request = Command::request(request::MANAGE_GROUP)
        .with("action", action)
        .with("node", node);
    let mut members = Vec::new();
    if let Some(addr) = &target.broker {
        members = manage(&brokers, &request, async || Ok(addr.clone())).await?;
    } else {
        let names = brokers.names().await?;
        if names.len() > 1 && action != "list" {
            return Err(
                Exit::Usage.because(format_args!("choose one of {names:?} with --broker-name"))
            );
        }
        for name in names {
            let listed = manage(&brokers, &request, async || {
                any_member(&brokers.session, &name).await
            });
            let listed = listed.await.with_context(|| name.clone())?;
            let broker = || Some(name.clone());
            members.extend(listed.into_iter().map(|it| Member {
                broker: broker(),
                ..it
            }));
        }
    }
    target.scope.format.print_rows(&members)
}

/// Asks for the next step until the change is done.
async fn manage(
    brokers: &Brokers,
    request: &Command,
    member: impl AsyncFn() -> Result<String, Failure>,
) -> anyhow::Result<Vec<Member>> {
    let session = &brokers.session;
    let (mut state, mut progressed, mut noticed) = (String::new(), Instant::now(), Instant::now());
    loop {
        let step = async || {
            let addr = member().await?;
            Ok(session
                .call(&addr, request.clone(), STEP_TIMEOUT)
                .await?
                .into_success()?)
        };
        let response = session.retrying(step).await?;
        let Some(pending) = response.fields.get("pending") else {
            return Ok(json::parse::<Members>(&response.body)?.members);
        };
        // The part that moves only when the node does: the total grows under any load.
        let reached = pending.split(" of ").next().unwrap_or(pending);
        if state != reached {
            (state, progressed) = (reached.to_owned(), Instant::now());
        } else if progressed.elapsed() > session.timeout() {
            let cause = format!("no progress for {:?}: {pending}", session.timeout());
            return Err(Exit::Unavailable.because(cause));
        }
        if noticed.elapsed() >= NOTICE_INTERVAL {
            notice(pending);
            noticed = Instant::now();
        }
        tokio::time::sleep(STEP_PAUSE).await;
    }
}

async fn any_member(session: &Session, name: &str) -> Result<String, Failure> {
    let group = session.cluster_info().await?.broker_addr_table.remove(name);
    let addr = group.and_then(|group| group.broker_addrs.into_values().next());
    addr.ok_or_else(|| Failure::Passing(format!("no node of {name} is registered")))
}
