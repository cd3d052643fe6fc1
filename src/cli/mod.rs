//! The `tolva` command line. Each command has a module, with its flags and a `run`.

mod backup;
mod bench;
mod check;
mod doctor;
mod findings;
mod progress;
mod serve;
mod settings;
mod tuning;
mod units;

use std::io::{self, Write};
use std::path::Path;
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
    Doctor(doctor::Doctor),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Check(check::Check),
    Repair(check::Repair),
}

/// Runs the command that the process was given. It exits with 1 if that fails, and with 2 if it was mistyped.
pub fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        writeln!(io::stderr(), "error: {error}").ok();
        ExitCode::from(if error.kind() == ErrorKind::Invalid { 2 } else { 1 })
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Serve(serve) => serve.run()?,
        Command::Bench(bench) => bench.run()?,
        Command::Doctor(doctor) => return doctor.run(),
        Command::Backup(backup) => backup.run()?,
        Command::Restore(restore) => restore.run()?,
        Command::Check(check) => return check.run(),
        Command::Repair(repair) => repair.run()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn cannot(action: &str, path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot {action} {}: {error}", path.display()))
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
