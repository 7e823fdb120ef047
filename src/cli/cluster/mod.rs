//! `keelmq cluster`: a name server in this process, and three brokers as its children.
//!
//! A broker that dies stays dead, so that a failover can be watched. The children stay in this
//! process's group, so whatever ends the group ends them too.

mod files;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::files::{Layout, Node};
use super::session::Session;
use super::signals;
use crate::protocol::body::LEADER_ID;
use crate::server;

const USUAL_BASE_PORT: u16 = 10911;
const USUAL_GRPC_PORT: u16 = 8081;
const LEADER_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a broker may take to stop before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "\
Everything listens on 127.0.0.1. A broker on port P also uses P-2 (the VIP port), P+2 (Raft)
and P+3 (HTTP). For gRPC the brokers have 8081 to 8083, or P+4 once --base-port has moved them.

Examples:
  keelmq cluster
  keelmq cluster --dir /tmp/second --namesrv-port 19876 --base-port 20911")]
pub struct Args {
    /// Where settings, logs and messages are kept between runs
    #[arg(long, default_value = "keelmq-data")]
    dir: PathBuf,
    /// The name server's port
    #[arg(long, value_name = "PORT", default_value_t = 9876, value_parser = clap::value_parser!(u16).range(1..))]
    namesrv_port: u16,
    /// The first broker's port; the others are 10 and 20 higher
    #[arg(long, value_name = "PORT", default_value_t = USUAL_BASE_PORT, value_parser = clap::value_parser!(u16).range(3..=65500))]
    base_port: u16,
    /// The first broker's gRPC port; the others have the next two
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..=65533))]
    grpc_port: Option<u16>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = signals::listen()?.asked;
    let usual = (args.base_port == USUAL_BASE_PORT).then_some(USUAL_GRPC_PORT);
    let grpc_port = args.grpc_port.or(usual);
    let layout = Layout::prepare(&args.dir, args.namesrv_port, args.base_port, grpc_port)?;
    check_ports(&layout)?;
    let program = std::env::current_exe().context("cannot find this program's own file")?;

    say(format_args!("data         {}", layout.dir.display()));
    say(format_args!(
        "name server  {}  pid {}",
        layout.namesrv_addr,
        std::process::id()
    ));
    let mut supervisors = Vec::new();
    for node in &layout.nodes {
        let child = spawn_broker(&program, node)
            .with_context(|| format!("cannot start broker {}", node.name))?;
        let pid = child.id().unwrap_or_default();
        say(format_args!(
            "broker {}    {}  pid {pid}  log {}",
            node.name,
            node.config.advertised_addr(),
            node.log_file.display()
        ));
        supervisors.push(supervise(child, &program, node, &shutdown));
        if let Some(addr) = node.config.grpc_addr() {
            say(format_args!("  gRPC       {addr}"));
        }
        if let Some(addr) = node.config.http.addr() {
            say(format_args!("  console    http://{addr}/"));
        }
    }
    say("Ctrl-C stops them all. Kill the leader's pid to see a failover.");

    // The name server stops last: brokers unregister as they go.
    let brokers_stopped = CancellationToken::new();
    let name_server = async {
        let result = server::run_name_server(layout.namesrv.clone(), brokers_stopped.clone()).await;
        shutdown.cancel();
        result
    };
    let brokers = async {
        tokio::join!(
            join_all(supervisors),
            shutdown.run_until_cancelled(report_leaders(&layout))
        );
        brokers_stopped.cancel();
    };
    tokio::join!(name_server, brokers).0?;
    say("stopped");
    Ok(())
}

/// The cluster keeps running when nobody reads its output any more.
fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// A child that found its port taken would only say so in its log.
fn check_ports(layout: &Layout) -> anyhow::Result<()> {
    let namesrv = SocketAddr::new(layout.namesrv.bind_address, layout.namesrv.listen_port);
    let brokers = layout.nodes.iter().flat_map(Node::listen_addrs);
    let grpc = (layout.nodes.iter())
        .map(|it| SocketAddr::new(it.config.bind_address, it.config.grpc.port));
    let wanted =
        (brokers.map(|addr| (addr, "--base-port"))).chain(grpc.map(|addr| (addr, "--grpc-port")));
    let mut held = Vec::new();
    for (addr, option) in [(namesrv, "--namesrv-port")].into_iter().chain(wanted) {
        let listener = TcpListener::bind(addr);
        held.push(listener.with_context(|| {
            format!("cannot listen on {addr}; stop what uses it, or choose another {option}")
        })?);
    }
    Ok(())
}

fn spawn_broker(program: &Path, node: &Node) -> io::Result<Child> {
    let log = File::options()
        .create(true)
        .append(true)
        .open(&node.log_file)?;
    tokio::process::Command::new(program)
        .args(["broker", "-c"])
        .arg(&node.config_file)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .kill_on_drop(true)
        .spawn()
}

/// Reports the broker's death, or stops it at shutdown.
async fn supervise(mut child: Child, program: &Path, node: &Node, shutdown: &CancellationToken) {
    let name = &node.name;
    tokio::select! {
        biased;
        () = shutdown.cancelled() => {
            if let Err(error) = stop(&mut child).await {
                say(format_args!("broker {name} did not stop cleanly: {error}"));
            }
        }
        status = child.wait() => {
            let cause = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            say(format_args!("broker {name} exited, {cause}; its log is {}", node.log_file.display()));
            say(format_args!("  to restart it: {} broker -c {}", shell_word(program), shell_word(&node.config_file)));
        }
    }
}

async fn stop(child: &mut Child) -> anyhow::Result<()> {
    // A child has an id until it is reaped, so the id cannot be another process's.
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        kill_process(pid, Signal::TERM)?;
    }
    if timeout(STOP_TIMEOUT, child.wait()).await.is_err() {
        child.kill().await?;
    }
    let status = child.wait().await?;
    ensure!(status.success(), "{status}");
    Ok(())
}

async fn report_leaders(layout: &Layout) {
    let session = Session::new(vec![layout.namesrv_addr.clone()], Duration::ZERO);
    let mut reported = None;
    loop {
        sleep(LEADER_POLL_INTERVAL).await;
        let Ok(info) = session.cluster_info().await else {
            continue;
        };
        let leader = layout.nodes.iter().find(|node| {
            let group = info.broker_addr_table.get(&node.config.broker_name);
            group.and_then(|group| group.broker_addrs.get(&LEADER_ID))
                == Some(&node.config.advertised_addr())
        });
        let name = leader.map(|node| &node.name);
        if let Some(node) = leader.filter(|_| name != reported) {
            say(format_args!(
                "leader is {} at {}",
                node.name,
                node.config.advertised_addr()
            ));
        }
        reported = name;
    }
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
