//! The `tolva` command line. Each command has a module, with its flags and a `run`.

mod commands;
mod config;
mod file_system;
#[cfg(target_env = "gnu")]
mod freed_memory;
mod lines;
mod output;
mod remote;

use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[cfg(feature = "relay")]
use self::commands::relay;
use self::commands::{
    backup, bench, check, completions, connection, definitions, dlq, doctor, exchange, group,
    health, man_pages, message, namespace, policy, queue, recv, schema, send, serve, tail, task,
    top, topic, transaction, transfer, user, work,
};
use self::output::{exit, logging, print};
use crate::{Error, ErrorKind, Result};

/// A message broker for work queues, pub/sub and streams.
#[derive(Parser)]
#[command(name = "tolva", version, max_term_width = 120, after_help = exit::CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Serve>),
    #[command(flatten)]
    Client(ClientCommand),
    #[cfg(feature = "cluster")]
    Cluster(commands::cluster::Cluster),
    Bench(bench::Bench),
    Doctor(Box<doctor::Doctor>),
    Health(health::Health),
    User(user::User),
    Restore(backup::Restore),
    Check(check::Check),
    Repair(check::Repair),
    Completions(completions::Completions),
    ManPages(man_pages::ManPages),
}

// The commands that talk to a running server.
#[derive(Subcommand)]
enum ClientCommand {
    #[command(alias = "publish")]
    Send(Box<send::Send>),
    #[command(alias = "receive")]
    Recv(recv::Recv),
    Work(work::Work),
    Tail(tail::Tail),
    Queue(Box<queue::Queue>),
    Topic(Box<topic::Topic>),
    Group(Box<group::Group>),
    Message(message::Message),
    Dlq(dlq::Dlq),
    Move(task::Move),
    Task(task::Task),
    Export(transfer::Export),
    Import(transfer::Import),
    Exchange(Box<exchange::Exchange>),
    Transaction(transaction::Transaction),
    Schema(schema::Schema),
    Policy(policy::Policy),
    Definitions(definitions::Definitions),
    Namespace(namespace::Namespace),
    Connection(connection::Connection),
    Top(top::Top),
    Backup(backup::Backup),
    #[cfg(feature = "relay")]
    Relay(relay::Relay),
}

/// Runs the command line. The exit code is 1 if the command fails, and 2 for a usage error. Client
/// commands have more specific codes.
pub fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        logging::log_fatal(&error);
        ExitCode::from(if error.kind() == ErrorKind::Invalid {
            2
        } else {
            1
        })
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Serve(serve) => serve.run()?,
        Command::Client(command) => return Ok(run_client(command).unwrap_or_else(exit::failed)),
        #[cfg(feature = "cluster")]
        Command::Cluster(cluster) => return cluster.run(),
        Command::Bench(bench) => bench.run()?,
        Command::Doctor(doctor) => return doctor.run(),
        Command::Health(health) => health.run()?,
        Command::User(user) => user.run()?,
        Command::Restore(restore) => return restore.run(),
        Command::Check(check) => return check.run(),
        Command::Repair(repair) => repair.run()?,
        Command::Completions(completions) => completions.run()?,
        Command::ManPages(man_pages) => man_pages.run()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn run_client(command: ClientCommand) -> Result<ExitCode> {
    match command {
        ClientCommand::Send(send) => send.run()?,
        ClientCommand::Recv(recv) => return recv.run(),
        ClientCommand::Work(work) => work.run()?,
        ClientCommand::Tail(tail) => tail.run()?,
        ClientCommand::Queue(queue) => queue.run()?,
        ClientCommand::Topic(topic) => topic.run()?,
        ClientCommand::Group(group) => group.run()?,
        ClientCommand::Message(message) => message.run()?,
        ClientCommand::Dlq(dlq) => dlq.run()?,
        ClientCommand::Move(command) => command.run()?,
        ClientCommand::Task(task) => task.run()?,
        ClientCommand::Export(export) => export.run()?,
        ClientCommand::Import(import) => import.run()?,
        ClientCommand::Exchange(exchange) => exchange.run()?,
        ClientCommand::Transaction(transaction) => transaction.run()?,
        ClientCommand::Schema(schema) => schema.run()?,
        ClientCommand::Policy(policy) => policy.run()?,
        ClientCommand::Definitions(definitions) => definitions.run()?,
        ClientCommand::Namespace(namespace) => namespace.run()?,
        ClientCommand::Connection(connection) => connection.run()?,
        ClientCommand::Top(top) => top.run()?,
        ClientCommand::Backup(backup) => return backup.run(),
        #[cfg(feature = "relay")]
        ClientCommand::Relay(relay) => relay.run()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn cannot(action: &str, path: &Path, error: io::Error) -> Error {
    Error::new(
        ErrorKind::Io,
        format!("cannot {action} {}: {error}", path.display()),
    )
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn flags_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
