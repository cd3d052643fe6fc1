//! `tolva man-pages`: writes the commands' help as manual pages.

use std::path::PathBuf;

use clap::CommandFactory;

use crate::Result;
use crate::cli::{Cli, cannot};

/// Write a manual page for each command.
#[derive(clap::Args)]
pub struct ManPages {
    /// The output directory, such as /usr/local/share/man/man1. It is created if it does not exist
    directory: PathBuf,
}

impl ManPages {
    pub fn run(self) -> Result<()> {
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.directory))
            .map_err(|error| cannot("write to", &self.directory, error))
    }
}
