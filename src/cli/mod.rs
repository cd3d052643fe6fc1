//! The `tolva` command line. Each command has a module, with its flags and a `run`.

mod bench;
mod serve;
mod settings;
mod units;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{Error, ErrorKind, Result};

/// A thread-per-core message broker: work queues, pub/sub and streams.
#[derive(Parser)]
#[command(name = "tolva", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Bench(bench::Bench),
}

/// Runs the command that the process was given. It exits with 1 if that fails, and with 2 if it was mistyped.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(serve) => serve.run(),
        Command::Bench(bench) => bench.run(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    writeln!(io::stderr(), "error: {error}").ok();
    ExitCode::from(if error.kind() == ErrorKind::Invalid { 2 } else { 1 })
}

/// Prints a line. A reader that has had enough, such as `head`, is no error.
fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Io, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}
