//! `keelmq status`: asks every registered broker for its own view of its group.

use futures_util::future::join_all;

use super::print;
use super::session::{CALL_TIMEOUT, Failure, Session, SessionArgs};
use crate::protocol::body::KvTable;
use crate::protocol::codes::request;
use crate::protocol::{Command, json};

/// Each column's heading, and the key of a broker's runtime information that fills it.
const COLUMNS: [(&str, &str); 8] = [
    ("NODE", "selfId"),
    ("ROLE", "role"),
    ("LEADER", "leaderId"),
    ("TERM", "term"),
    ("LAST", "lastLogIndex"),
    ("APPLIED", "appliedIndex"),
    ("LOG-BYTES", "commitLogMaxOffset"),
    ("DIGEST", "stateDigest"),
];

#[derive(clap::Args)]
#[command(after_help = "\
LAST and APPLIED are log indexes. Nodes that have applied the same index show the same digest.

Examples:
  keelmq status
  keelmq status -n '10.0.0.1:9876;10.0.0.2:9876'")]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let session = Session::from(args.session);
    let groups = session
        .retrying(async || {
            let groups = session.cluster_info().await?.broker_addr_table;
            if groups.is_empty() {
                return Err(Failure::Passing("no broker is registered".into()));
            }
            Ok(groups)
        })
        .await?;

    let mut sections = Vec::new();
    for (name, group) in groups {
        let headings = ["ADDRESS"]
            .into_iter()
            .chain(COLUMNS.map(|(heading, _)| heading));
        let mut rows = vec![headings.map(String::from).collect()];
        let mut addrs: Vec<&String> = group.broker_addrs.values().collect();
        addrs.sort();
        rows.extend(join_all(addrs.into_iter().map(|addr| node_row(&session, addr))).await);
        sections.push(format!("{name} in {}\n{}", group.cluster, align(&rows)));
    }
    print(&sections.join("\n"))
}

async fn node_row(session: &Session, addr: &str) -> Vec<String> {
    let mut row = vec![addr.to_owned()];
    match runtime_info(session, addr).await {
        Ok(KvTable { mut table }) => row.extend(COLUMNS.map(|(_, key)| {
            table
                .remove(key)
                .filter(|value| !value.is_empty())
                .unwrap_or_else(|| "-".into())
        })),
        Err(cause) => row.push(format!("no status: {cause}")),
    }
    row
}

async fn runtime_info(session: &Session, addr: &str) -> Result<KvTable, Failure> {
    let request = Command::request(request::GET_BROKER_RUNTIME_INFO);
    let response = session
        .call(addr, request, CALL_TIMEOUT)
        .await?
        .into_success()?;
    Ok(json::parse(&response.body)?)
}

/// A row's last cell is not padded, so a long one widens no column.
pub fn align(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter(|row| column + 1 < row.len());
        cells.map(|row| row[column].len()).max().unwrap_or(0)
    };
    let mut text = String::new();
    for row in rows {
        let cells = row
            .iter()
            .enumerate()
            .map(|(column, cell)| format!("  {cell:0$}", width(column)));
        text += cells.collect::<String>().trim_end();
        text.push('\n');
    }
    text
}
