//! `tolva schema`: adding, showing and deleting the schema versions of a queue or topic.

#[cfg(feature = "schemas")]
mod gather;
mod source;

use serde_json::json;

use self::source::SchemaFile;
use crate::cli::output::consent::Consent;
use crate::cli::output::table::{Column, table};
use crate::cli::output::{counted, escaped};
use crate::cli::remote::Remote;
use crate::{Error, ErrorKind, Result, SchemaReference, SchemaVersion};

const COLUMNS: &[Column] = &[
    ("VERSION", "/version"),
    ("FORMAT", "/format"),
    ("COMPATIBILITY", "/compatibility"),
    ("MESSAGE", "/message"),
];

/// Manage the schemas that validate the messages of a queue or topic.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva schema add orders order.proto --message Order
  tolva schema list orders")]
pub struct Schema {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a schema version. New messages are validated against it
    Add {
        /// The queue or topic
        topic: String,
        #[command(flatten)]
        source: SchemaFile,
    },
    /// List the schema versions
    #[command(alias = "ls")]
    List {
        /// The queue or topic
        topic: String,
    },
    /// Print the text of a schema version
    Show {
        /// The queue or topic
        topic: String,
        /// The version number [default: the newest]
        version: Option<u32>,
        /// Print the referenced file with this name instead of the schema
        #[arg(short, long, value_name = "NAME")]
        reference: Option<String>,
    },
    /// Delete one schema version, or all versions
    #[command(alias = "rm")]
    Delete {
        /// The queue or topic
        topic: String,
        /// The version number
        #[arg(required_unless_present = "all")]
        version: Option<u32>,
        /// Delete all versions. Messages are then no longer validated
        #[arg(short, long, conflicts_with = "version")]
        all: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Schema {
    pub fn run(self) -> Result<()> {
        let Self { action, remote } = self;
        let (Action::Add { topic, .. }
        | Action::List { topic }
        | Action::Show { topic, .. }
        | Action::Delete { topic, .. }) = &action;
        let topic = remote.connect()?.open_topic(topic)?;
        let name = topic.name();
        let none = || format!("{name:?} has no schema");
        match &action {
            Action::Add { source, .. } => {
                let schema = source.read()?;
                let files = schema.references.iter();
                let files = String::from_iter(
                    files.map(|it| format!("\n  with {}", escaped(&it.name, &[]))),
                );
                let version = topic.add_schema(schema)?;
                remote.report(&json!({"version": version}), || {
                    format!("{name:?} is at schema version {version}{files}")
                })
            }
            Action::List { .. } => {
                let rows = Vec::from_iter(topic.schemas()?.iter().map(|version| json!(version)));
                remote.report(&json!({"schemas": rows}), || {
                    if rows.is_empty() {
                        none()
                    } else {
                        table(COLUMNS, &rows)
                    }
                })
            }
            Action::Show {
                version, reference, ..
            } => {
                let newest = || {
                    topic
                        .schemas()?
                        .pop()
                        .ok_or_else(|| Error::new(ErrorKind::NotFound, none()))
                };
                let shown = version.map_or_else(newest, |version| topic.schema(version))?;
                let (json, text) = match reference {
                    Some(name) => find_reference(&shown, name).map(|it| (json!(it), &it.text))?,
                    None => (json!(shown), &shown.schema.text),
                };
                remote.report(&json, || {
                    escaped(text.replace("\r\n", "\n").trim_end(), &['\n', '\t'])
                })
            }
            Action::Delete {
                version, consent, ..
            } => {
                let which = version.map_or("every schema version".to_owned(), |it| {
                    format!("schema version {it}")
                });
                let asked = match version {
                    Some(_) => which.clone(),
                    None => counted(topic.schemas()?.len() as u64, "schema version"),
                };
                consent.ask(&format!("Delete {asked} of {name:?}"))?;
                version.map_or_else(
                    || topic.delete_schemas(),
                    |version| topic.delete_schema(version),
                )?;
                remote.report(&json!({"deleted": true}), || {
                    format!("deleted {which} of {name:?}")
                })
            }
        }
    }
}

fn find_reference<'a>(version: &'a SchemaVersion, name: &str) -> Result<&'a SchemaReference> {
    let references = &version.schema.references;
    references.iter().find(|it| it.name == name).ok_or_else(|| {
        let names = Vec::from_iter(references.iter().map(|it| &it.name));
        let message = format!(
            "schema version {} has no reference {name:?}; its references are {names:?}",
            version.version
        );
        Error::new(ErrorKind::NotFound, message)
    })
}
