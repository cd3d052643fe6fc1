//! `tolva cluster`: starts a cluster.

use std::path::PathBuf;

use crate::cli::config::settings::DataDir;
use crate::cli::output::note;
use crate::cluster::{self, DEFAULT_STRIPES};
use crate::{Broker, Result};

/// Set up a cluster of servers that replicate each other.
#[derive(clap::Args)]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a data directory that of a new cluster's first node.
    ///
    /// Run it once, on one node. The directory is empty, or a stopped broker's, whose data the
    /// cluster then has. The other nodes start with empty directories.
    Init {
        #[command(flatten)]
        data_dir: DataDir,

        /// The secret that the nodes share. It is written if the file is missing
        #[arg(long, env = "TOLVA_CLUSTER_KEY", value_name = "FILE")]
        cluster_key: PathBuf,

        /// How many Raft groups the partitions are spread over, and so the most cores that a node
        /// can use for them. It cannot be changed later
        #[arg(long, value_name = "N", default_value_t = DEFAULT_STRIPES)]
        stripes: u32,
    },
}

impl Cluster {
    pub fn run(self) -> Result<()> {
        let Action::Init {
            data_dir,
            cluster_key,
            stripes,
        } = self.action;
        let is_key_new = cluster::init(Broker::builder(), &data_dir.path, &cluster_key, stripes)?;
        if is_key_new {
            let path = cluster_key.display();
            note(format_args!(
                "wrote a new key to {path}; copy it to every node"
            ));
        }
        note(format_args!(
            "{} now belongs to a new cluster; start each node with `tolva serve --peer HOST:PORT \
             --join A,B,C --cluster-key FILE`",
            data_dir.path.display()
        ));
        Ok(())
    }
}
