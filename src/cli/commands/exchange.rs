//! `tolva exchange`: creating exchanges, binding them, and publishing through them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::resource::{self, Resource};
use super::send::{Options, header, read_whole};
use crate::cli::output::consent::{Consent, Removed};
use crate::cli::output::escaped;
use crate::cli::output::table::{Column, table};
use crate::cli::remote::Remote;
use crate::{Binding, HeaderTest, Message, Result};

const COLUMNS: &[Column] = &[
    ("NAME", "/name"),
    ("TYPE", "/type"),
    ("BINDINGS", "/stats/bindings"),
    ("ALTERNATE", "/alternate"),
];
const BINDING_COLUMNS: &[Column] = &[
    ("TOPIC", "/topic"),
    ("EXCHANGE", "/exchange"),
    ("KEY", "/key"),
    ("HEADERS", "/headers"),
];
const COPY_COLUMNS: &[Column] = &[
    ("TOPIC", "/topic"),
    ("ID", "/id"),
    ("DUPLICATE", "/duplicate"),
];

/// Create exchanges, bind queues and topics to them, and publish through them.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva exchange create events --type topic
  tolva exchange bind events jobs 'order.*'
  tolva exchange send events order.paid hello")]
pub struct Exchange {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create an exchange. If it already exists, update the settings that you give
    Create(ExchangeFlags),
    /// List the exchanges
    #[command(alias = "ls")]
    List,
    /// Show an exchange's settings
    Show { exchange: String },
    /// Change an exchange's settings
    #[command(aliases = ["change", "update"])]
    Set(ExchangeFlags),
    /// Add a binding, which routes matching messages to a queue, a topic or another exchange
    Bind(BindingArgs),
    /// Remove a binding. Use the same arguments as for bind
    Unbind(BindingArgs),
    /// List an exchange's bindings
    Bindings { exchange: String },
    /// Show which queues and topics a message would reach, without publishing it
    Route {
        exchange: String,
        #[arg(default_value = "")]
        routing_key: String,
        /// A message header. Repeat the flag for more headers
        #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = header)]
        header: Vec<(String, String)>,
    },
    /// Publish a message, and show where it was routed
    #[command(alias = "publish")]
    Send {
        exchange: String,
        /// The routing key. Use '' if the exchange ignores routing keys
        routing_key: String,
        /// The message body
        #[arg(required_unless_present = "file", allow_negative_numbers = true)]
        body: Option<OsString>,
        /// Send this whole file, unchanged, as the message body. Use - for standard input
        #[arg(short, long, conflicts_with = "body")]
        file: Option<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Delete an exchange, and all bindings from it and to it
    #[command(alias = "rm")]
    Delete {
        exchange: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct ExchangeFlags {
    exchange: String,

    /// The exchange type, which decides how messages match bindings. It cannot be changed later
    /// [default: direct]
    #[arg(short = 't', long = "type", value_name = "TYPE", value_parser = ["direct", "fanout", "topic", "headers", "consistentHash"])]
    kind: Option<String>,

    /// The exchange that receives messages that match no binding, or `none`
    #[arg(long, value_name = "EXCHANGE")]
    alternate: Option<String>,

    /// The header that a consistentHash exchange hashes instead of the routing key, or `none`
    #[arg(long, value_name = "NAME")]
    hash_header: Option<String>,
}

impl ExchangeFlags {
    fn patch(&self) -> Map<String, Value> {
        let kind = self
            .kind
            .iter()
            .map(|kind| ("type".to_owned(), json!(kind)));
        let names = [
            ("alternate", &self.alternate),
            ("hashHeader", &self.hash_header),
        ];
        let names = names.into_iter().filter_map(|(setting, name)| {
            let name = Some(name.as_ref()?).filter(|name| *name != "none");
            Some((setting.to_owned(), json!(name)))
        });
        kind.chain(names).collect()
    }
}

#[derive(clap::Args)]
struct BindingArgs {
    exchange: String,

    /// The queue or topic that receives the messages
    target: String,

    /// The routing key for a direct exchange, or a pattern such as 'order.*.#' for a topic exchange
    #[arg(default_value = "")]
    key: String,

    /// Treat the target as an exchange
    #[arg(long)]
    to_exchange: bool,

    /// For a headers exchange, match a header that has this value. Repeat the flag for more headers
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, String)>,

    /// For a headers exchange, match a header that has any value
    #[arg(long, value_name = "NAME")]
    has: Vec<String>,

    /// Match if any of the headers matches, instead of requiring all of them
    #[arg(long)]
    any: bool,
}

impl BindingArgs {
    fn binding(&self) -> Binding {
        let binding = if self.to_exchange {
            Binding::exchange(&self.target)
        } else {
            Binding::topic(&self.target)
        };
        let binding = self.has.iter().fold(binding, |binding, name| {
            binding.header(name, HeaderTest::Present)
        });
        let binding = self.header.iter().fold(binding, |binding, (name, text)| {
            binding.header(name, text.as_str())
        });
        if self.any {
            binding.match_any()
        } else {
            binding
        }
        .key(&self.key)
    }
}

impl Exchange {
    pub fn run(self) -> Result<()> {
        let remote = &self.remote;
        let client = self.remote.connect()?;
        let named = |exchange| Resource::exchange(remote, &client, exchange);
        match &self.action {
            Action::Create(settings) => named(&settings.exchange).create(settings.patch()),
            Action::List => resource::list(remote, &client, "/v1", "exchanges", COLUMNS),
            Action::Show { exchange } => named(exchange).show(),
            Action::Set(settings) => named(&settings.exchange).set(settings.patch()),
            Action::Delete { exchange, consent } => {
                named(exchange).delete(consent, Removed::Bindings)
            }
            Action::Bind(wanted) => {
                let created = client
                    .open_exchange(&wanted.exchange)?
                    .bind(wanted.binding())?;
                let text = if created {
                    "added the binding"
                } else {
                    "the binding already exists"
                };
                remote.report(&json!({"created": created}), || text.to_owned())
            }
            Action::Unbind(wanted) => {
                let deleted = client
                    .open_exchange(&wanted.exchange)?
                    .unbind(wanted.binding())?;
                let text = if deleted {
                    "removed the binding"
                } else {
                    "there is no such binding"
                };
                remote.report(&json!({"deleted": deleted}), || text.to_owned())
            }
            Action::Bindings { exchange } => {
                let bindings = client.open_exchange(exchange)?.bindings(None, usize::MAX)?;
                remote.report(&json!({"bindings": bindings}), || match &bindings[..] {
                    [] => "there are no bindings".to_owned(),
                    bindings => table(BINDING_COLUMNS, &Vec::from_iter(bindings.iter().map(row))),
                })
            }
            Action::Route {
                exchange,
                routing_key,
                header,
            } => {
                let headers = Value::from_iter(header.iter().cloned());
                let reply = named(exchange).call(
                    "POST",
                    "/route",
                    &json!({"routingKey": routing_key, "headers": headers}),
                )?;
                let topics = reply["topics"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str);
                let lines = Vec::from_iter(topics.map(|topic| escaped(topic, &[])));
                remote.report(&reply, || {
                    if lines.is_empty() {
                        "the message is unroutable".to_owned()
                    } else {
                        lines.join("\n")
                    }
                })
            }
            Action::Send {
                exchange,
                routing_key,
                body,
                file,
                options,
            } => {
                let exchange = client.open_exchange(exchange)?;
                let body = file.as_deref().map_or_else(
                    || Ok(body.clone().unwrap_or_default().into_vec()),
                    read_whole,
                )?;
                let copies =
                    exchange.publish(routing_key, options.apply(Message::new(body), None))?;
                let copies = Vec::from_iter(copies.iter().map(|copy| json!(copy)));
                remote.report(&json!({"routed": copies}), || table(COPY_COLUMNS, &copies))
            }
        }
    }
}

/// Headers are shown as JSON, since their case and their types matter.
fn row(binding: &Binding) -> Value {
    let mut row = json!(binding);
    if let (Some(headers), Some(how_many)) = (row.get("headers"), row["match"].as_str()) {
        row["headers"] = format!("{how_many} of {headers}").into();
    }
    row
}
