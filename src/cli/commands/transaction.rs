//! `tolva transaction`: running transactions, and deciding those that are prepared.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::resource;
use crate::blocking::block_on;
use crate::cli::config::units;
use crate::cli::lines;
use crate::cli::output::consent::Consent;
use crate::cli::output::counted;
use crate::cli::output::table;
use crate::cli::output::table::Column;
use crate::cli::remote::Remote;
use crate::client::{Client, escape};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::time::to_ms;
use crate::model::transaction::check_id;

const COLUMNS: &[Column] = &[
    ("ID", "/transactionId"),
    ("USER", "/user"),
    ("PREPARED", "/sinceMs"),
    ("PUBLISHES TO", "/publishesTo"),
    ("ACKS ON", "/acksOn"),
];

/// Ack and publish atomically, and commit or roll back prepared transactions.
#[derive(clap::Args)]
pub struct Transaction {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run a transaction. Either all of it takes effect or none of it does
    Run {
        #[command(flatten)]
        content: FileArgs,
        /// A transaction id. Running the same id again returns the first result
        #[arg(long)]
        id: Option<String>,
    },
    /// Prepare a transaction: store it durably, but keep it invisible until it is committed
    Prepare {
        id: String,
        #[command(flatten)]
        content: FileArgs,
        /// Publish a check-back message if the transaction is still undecided after this long
        /// [default: 1 min]
        #[arg(long, value_parser = units::duration)]
        timeout: Option<Duration>,
        /// The queue that receives the check-back message [default: transactions.in-doubt]
        #[arg(long, value_name = "QUEUE")]
        check_back: Option<String>,
    },
    /// Commit a prepared transaction
    Commit(TransactionArgs),
    /// Roll back a prepared transaction
    Rollback {
        #[command(flatten)]
        named: TransactionArgs,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show the state of a transaction
    Show(TransactionArgs),
    /// List prepared transactions
    #[command(alias = "ls")]
    List,
}

#[derive(clap::Args)]
struct TransactionArgs {
    id: String,
    /// The user who owns the transaction. Admins need this if several users have used the same id
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
}

#[derive(clap::Args)]
struct FileArgs {
    /// A JSON file such as {"acks": [{"queue": "in", "receipts": [...]}], "publishes": [{"queue":
    /// "out", "messages": [...]}]} [default: standard input]
    file: Option<PathBuf>,
}

/// The lists pass through as text, since parsing a body would round its numbers and sort its keys.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TransactionJson {
    #[serde(skip_serializing_if = "Option::is_none")]
    acks: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    publishes: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transaction_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    check_back_queue: Option<String>,
}

impl FileArgs {
    fn read(&self) -> Result<TransactionJson> {
        serde_json::from_str(&lines::read_text(self.file.as_deref())?)
            .map_err(|error| Error::invalid(format!("the transaction cannot be read: {error}")))
    }
}

impl Transaction {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        let path = |id: &str, route: &str| {
            check_id(id).map(|()| format!("/v1/transactions/{}{route}", escape(id)))
        };
        let submit = |method, path: &str, request: TransactionJson| {
            let json = serde_json::to_string(&request)
                .map_err(|error| Error::invalid(error.to_string()))?;
            block_on(client.call_with_text(method, path, &json))
        };
        let status = match &self.action {
            Action::Run { content, id } => {
                let mut request = content.read()?;
                request.transaction_id = id.clone().or(request.transaction_id);
                submit("POST", "/v1/transactions", request)?
            }
            Action::Prepare {
                id,
                content,
                timeout,
                check_back,
            } => {
                let mut request = content.read()?;
                request.timeout_ms = timeout.map(to_ms).or(request.timeout_ms);
                request.check_back_queue = check_back.clone().or(request.check_back_queue);
                submit("PUT", &path(id, "")?, request)?
            }
            Action::Commit(TransactionArgs { id, owner }) => {
                client.call("POST", &path(id, "/commit")?, &json!({"user": owner}))?
            }
            Action::Rollback {
                named: TransactionArgs { id, owner },
                consent,
            } => {
                confirm_rollback(&client, &path(id, &owner_query(owner.as_deref()))?, consent)?;
                client.call("POST", &path(id, "/rollback")?, &json!({"user": owner}))?
            }
            Action::Show(TransactionArgs { id, owner }) => {
                let status = client.call(
                    "GET",
                    &path(id, &owner_query(owner.as_deref()))?,
                    &Value::Null,
                )?;
                return self.remote.report(&status, || table::fields(&status));
            }
            Action::List => {
                return resource::list(&self.remote, &client, "/v1", "transactions", COLUMNS);
            }
        };
        self.remote.report(&status, || summary(&status))
    }
}

fn owner_query(owner: Option<&str>) -> String {
    owner
        .map(|owner| format!("?user={}", escape(owner)))
        .unwrap_or_default()
}

/// Only a prepared transaction has messages to lose.
fn confirm_rollback(client: &Client, path: &str, consent: &Consent) -> Result<()> {
    if !consent.is_needed() {
        return Ok(());
    }
    match client.call("GET", path, &Value::Null) {
        Ok(status) if status["state"] == "prepared" => {
            let messages = counted(status["messageCount"].as_u64().unwrap_or(0), "message");
            consent.ask(&format!(
                "Roll back transaction {} and drop its {messages}",
                status["transactionId"]
            ))
        }
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

fn summary(status: &Value) -> String {
    let done = match status["state"].as_str() {
        Some("committed") => {
            format!(
                "committed, with {}",
                counted(
                    status["results"].as_array().map_or(0, Vec::len) as u64,
                    "message"
                )
            )
        }
        Some("rolledBack") => "rolled back".to_owned(),
        _ => "prepared".to_owned(),
    };
    if status["duplicate"] == true {
        format!("already {done}")
    } else {
        done
    }
}
