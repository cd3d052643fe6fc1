//! `tolva cluster`: starts a cluster, shows its nodes, and changes them.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::cli::config::settings::DataDir;
use crate::cli::output::consent::Consent;
use crate::cli::output::table::{self, Column};
use crate::cli::output::{exit, note};
use crate::cli::remote::Remote;
use crate::cluster::{self, DEFAULT_STRIPES, Survivor};
use crate::{Broker, Error, ErrorKind, Result};

const COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("PEER", "/peer"),
    ("ROLE", "/role"),
    ("LAG", "/lagBytes"),
    ("VERSION", "/version"),
];
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

/// Set up and run a cluster of servers that replicate each other.
#[derive(clap::Args)]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Init(Init),
    Recover(Recover),
    /// Show the nodes, as the one that is asked sees them
    Status(Remote),
    /// Have the primary hand over, and go on as a standby
    Handover {
        /// The id or the peer address of the next primary [default: the standby that lags least]
        node: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Take a node out of the cluster for good. It stops, if it is running
    Remove {
        /// Its id or its peer address
        node: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        remote: Remote,
    },
}

/// Make a data directory that of a new cluster's first node.
///
/// Run it once, on one node. The directory is empty, or has a stopped broker's data or a restored
/// backup, which the cluster then has. The other nodes start with empty directories.
#[derive(clap::Args)]
struct Init {
    #[command(flatten)]
    data_dir: DataDir,

    /// The secret that the nodes share. It is written if the file is missing
    #[arg(long, env = "TOLVA_CLUSTER_KEY", value_name = "FILE")]
    cluster_key: PathBuf,

    /// How many Raft groups the partitions are spread over, and so the most cores that a node can
    /// use for them. It cannot be changed later
    #[arg(long, value_name = "N", default_value_t = DEFAULT_STRIPES)]
    stripes: u32,
}

/// Make the last surviving node the first of a new cluster. It may lack confirmed messages.
///
/// This is for a cluster whose majority is lost for good. The node must be stopped.
#[derive(clap::Args)]
struct Recover {
    #[command(flatten)]
    data_dir: DataDir,

    /// Go ahead. Without this, it only says what may be lost
    #[arg(long)]
    accept_data_loss: bool,
}

impl Cluster {
    pub fn run(self) -> Result<ExitCode> {
        let outcome = match self.action {
            Action::Init(init) => return init.run().map(|()| ExitCode::SUCCESS),
            Action::Recover(recover) => return recover.run().map(|()| ExitCode::SUCCESS),
            Action::Status(remote) => status(&remote),
            Action::Handover { node, remote } => hand_over(&remote, node),
            Action::Remove {
                node,
                consent,
                remote,
            } => remove(&remote, &node, &consent),
        };
        Ok(outcome.map_or_else(exit::failed, |()| ExitCode::SUCCESS))
    }
}

impl Init {
    fn run(self) -> Result<()> {
        let data_dir = &self.data_dir.path;
        if cluster::init(Broker::builder(), data_dir, &self.cluster_key, self.stripes)? {
            let path = self.cluster_key.display();
            note(format_args!(
                "wrote a new key to {path}; copy it to every node"
            ));
        }
        note(format_args!(
            "{} now belongs to a new cluster; start each node with `tolva serve --peer HOST:PORT \
             --join A,B,C --cluster-key FILE`",
            data_dir.display()
        ));
        Ok(())
    }
}

impl Recover {
    fn run(self) -> Result<()> {
        let survivor = Survivor::read(Broker::builder(), &self.data_dir.path)?;
        note(format_args!(
            "this gives up the nodes at [{}]. Whatever they confirmed without this node may be \
             lost: messages may be missing, acked ones may come again, and transactions and \
             changes of settings may be missing in whole or in part. Empty their data directories \
             before they start again, or they could form a second cluster",
            survivor.others().join(", ")
        ));
        if !self.accept_data_loss {
            let message = "nothing was changed; to go ahead, add --accept-data-loss";
            return Err(Error::invalid(message));
        }
        survivor.recover()?;
        note("this node is now the first of a new cluster, with the same key; start it as before");
        Ok(())
    }
}

fn nodes_in(report: &Value) -> &[Value] {
    report["nodes"].as_array().map_or(&[], Vec::as_slice)
}

/// With an HTTP URL it needs no primary.
fn status(remote: &Remote) -> Result<()> {
    let report = remote.get("/v1/cluster")?;
    remote.report(&report, || match nodes_in(&report) {
        [] => "this server is a lone broker\n".to_owned(),
        nodes => table::table(COLUMNS, nodes),
    })?;
    for node in nodes_in(&report)
        .iter()
        .filter(|it| it["usersDiffer"] == true)
    {
        note(format_args!(
            "the node at {} has other users than the one that has answered; give every node the \
             same users file",
            node["peer"].as_str().unwrap_or_default()
        ));
    }
    Ok(())
}

fn hand_over(remote: &Remote, node: Option<String>) -> Result<()> {
    let client = remote.connect()?;
    let primary = || {
        let report = client.call("GET", "/v1/cluster", &Value::Null)?;
        let primary = nodes_in(&report).iter().find(|it| it["role"] == "primary");
        Ok::<_, Error>(primary.cloned())
    };
    let old_id = primary()?.map(|it| it["id"].clone());
    client.call("POST", "/v1/cluster/handover", &json!({"to": node}))?;
    let started = Instant::now();
    while started.elapsed() < HANDOVER_TIMEOUT {
        std::thread::sleep(POLL);
        if let Ok(Some(new)) = primary()
            && Some(&new["id"]) != old_id.as_ref()
        {
            let peer = new["peer"].as_str().unwrap_or_default();
            return remote.report(&new, || format!("{peer} is the primary\n"));
        }
    }
    let message = "no other node has taken over; see `tolva cluster status`, and the nodes' logs";
    Err(Error::new(ErrorKind::Timeout, message))
}

fn remove(remote: &Remote, node: &str, consent: &Consent) -> Result<()> {
    let client = remote.connect()?;
    consent.ask(&format!("Remove {node} from the cluster"))?;
    let reply = client.call("POST", "/v1/cluster/remove", &json!({"node": node}))?;
    remote.report(&reply, || format!("removed {node}\n"))
}
