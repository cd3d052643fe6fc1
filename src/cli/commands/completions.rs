//! `tolva completions`: a shell's script for completing commands and flags.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Result;
use crate::cli::Cli;
use crate::cli::output::write;

/// Print a shell completion script.
///
/// For bash, add `source <(tolva completions bash)` to ~/.bashrc.
#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "tolva", &mut script);
        write(&script).map(drop)
    }
}
