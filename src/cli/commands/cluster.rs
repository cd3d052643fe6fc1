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

/// Create and manage a replicated cluster.
#[derive(clap::Args)]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Init(Init),
    Recover(Recover),
    /// Show the cluster's nodes, as seen by the node that you connect to
    Status(Remote),
    /// Transfer the primary role to another node. The old primary becomes a standby
    Handover {
        /// The id or peer address of the new primary [default: the standby with the least lag]
        node: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Remove a node from the cluster permanently. If the node is running, it stops
    Remove {
        /// The node's id or peer address
        node: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        remote: Remote,
    },
}

/// Initialise the data directory of a new cluster's first node.
///
/// Run this command once, on one node. The directory can be empty. It can also contain a stopped
/// broker's data or a restored backup, which becomes the cluster's data. Start the other nodes with
/// empty directories.
#[derive(clap::Args)]
#[command(after_long_help = "Example:
  tolva cluster init --data-dir /var/lib/tolva --cluster-key cluster.key")]
struct Init {
    #[command(flatten)]
    data_dir: DataDir,

    /// The file that contains the nodes' shared secret. It is created if it does not exist
    #[arg(long, env = "TOLVA_CLUSTER_KEY", value_name = "FILE")]
    cluster_key: PathBuf,

    /// The number of Raft groups that the partitions are spread over. This is also the maximum
    /// number of cores that a node can use for partitions. It cannot be changed later
    #[arg(long, value_name = "N", default_value_t = DEFAULT_STRIPES)]
    stripes: u32,
}

/// Start a new cluster from the last surviving node. Confirmed messages may be lost.
///
/// Use this command only when a majority of the nodes is permanently lost. Stop the node first.
#[derive(clap::Args)]
struct Recover {
    #[command(flatten)]
    data_dir: DataDir,

    /// Perform the recovery. Without this flag, the command only explains what may be lost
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
            "recovery abandons the nodes at [{}]. Anything that they confirmed without this node \
             may be lost: messages may be missing, acked messages may be redelivered, and \
             transactions and changes to settings may be partly or completely missing. Empty the \
             data directories of those nodes before you start them again, or they could form a \
             second cluster",
            survivor.others().join(", ")
        ));
        if !self.accept_data_loss {
            let message = "nothing was changed; to continue, add --accept-data-loss";
            return Err(Error::invalid(message));
        }
        survivor.recover()?;
        note(
            "this node is now the first node of a new cluster, with the same cluster key; start it \
             as before",
        );
        Ok(())
    }
}

fn nodes_in(report: &Value) -> &[Value] {
    report["nodes"].as_array().map_or(&[], Vec::as_slice)
}

/// With an HTTP URL it needs no primary.
fn status(remote: &Remote) -> Result<()> {
    let report = remote.get("/v1/cluster").map_err(|error| match error.kind() {
        ErrorKind::NotPrimary => {
            let advice = "to list the nodes as one node sees them, give its HTTP address, as in \
                          --url http://HOST:7680";
            Error::new(error.kind(), format!("{error}; {advice}"))
        }
        _ => error,
    })?;
    remote.report(&report, || match nodes_in(&report) {
        [] => "this server is a standalone broker".to_owned(),
        nodes => table::table(COLUMNS, nodes),
    })?;
    for node in nodes_in(&report)
        .iter()
        .filter(|it| it["usersDiffer"] == true)
    {
        note(format_args!(
            "the node at {} has different users from the node that answered; give every node the \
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
            check_is_wanted(&new, node.as_deref())?;
            return remote.report(&new, || format!("{peer} is the primary"));
        }
    }
    let message = "no other node has become the primary; check `tolva cluster status` and the \
                   nodes' logs";
    Err(Error::new(ErrorKind::Timeout, message))
}

/// If the wanted node does not take over in time, the nodes elect a primary, which may be another.
fn check_is_wanted(primary: &Value, wanted: Option<&str>) -> Result<()> {
    let Some(wanted) = wanted.map(str::trim) else {
        return Ok(());
    };
    let [id, peer] = ["id", "peer"].map(|field| primary[field].as_str().unwrap_or_default());
    if id.eq_ignore_ascii_case(wanted) || peer.eq_ignore_ascii_case(wanted) {
        return Ok(());
    }
    let message = format!(
        "{wanted} did not take over, and {peer} is the primary instead; check `tolva cluster \
         status` and try again"
    );
    Err(Error::new(ErrorKind::Conflict, message))
}

fn remove(remote: &Remote, node: &str, consent: &Consent) -> Result<()> {
    let client = remote.connect()?;
    consent.ask(&format!("Remove {node} from the cluster"))?;
    let reply = client.call("POST", "/v1/cluster/remove", &json!({"node": node}))?;
    remote.report(&reply, || format!("removed {node}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handover_fails_if_another_node_than_the_wanted_one_is_the_primary() {
        let primary = json!({"id": "00ab", "peer": "node-b:7690"});
        for wanted in [None, Some("00AB"), Some(" Node-B:7690 ")] {
            assert_eq!(check_is_wanted(&primary, wanted), Ok(()));
        }
        let error = check_is_wanted(&primary, Some("node-c:7690")).unwrap_err();
        assert!(error.to_string().contains("node-b:7690 is the primary"));
    }
}
