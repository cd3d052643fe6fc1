//! `tolva schema`: adding, showing and deleting the schema versions of a queue or topic.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::send;
use crate::cli::cannot;
use crate::cli::output::consent::Consent;
use crate::cli::output::table::{Column, table};
use crate::cli::output::{counted, escaped};
use crate::cli::remote::Remote;
use crate::limits::MAX_SCHEMA_BYTES;
use crate::{Compatibility, Error, ErrorKind, Result, SchemaFormat, text};

const COLUMNS: &[Column] = &[
    ("VERSION", "/version"),
    ("FORMAT", "/format"),
    ("COMPATIBILITY", "/compatibility"),
    ("MESSAGE", "/message"),
];

/// Add, show and delete the schemas that a queue's or topic's messages must fit.
#[derive(clap::Args)]
pub struct Schema {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a version. Messages must fit it from then on
    Add {
        /// The queue or topic
        topic: String,
        #[command(flatten)]
        source: SchemaFile,
    },
    /// List the versions
    #[command(alias = "ls")]
    List {
        /// The queue or topic
        topic: String,
    },
    /// Print a version's text
    Show {
        /// The queue or topic
        topic: String,
        /// The default is the newest
        version: Option<u32>,
    },
    /// Delete a version, or all of them
    #[command(alias = "rm")]
    Delete {
        /// The queue or topic
        topic: String,
        /// The version
        #[arg(required_unless_present = "all")]
        version: Option<u32>,
        /// Every version, after which any message is taken
        #[arg(short, long, conflicts_with = "version")]
        all: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct SchemaFile {
    /// The schema; - is standard input
    file: PathBuf,

    /// jsonSchema, avro or protobuf. The default follows the file's name: .json, .avsc or .proto
    #[arg(long, value_parser = format)]
    format: Option<SchemaFormat>,

    /// How it must agree with every earlier version: backward, forward, full or none
    #[arg(short, long, default_value = "backward", value_parser = choice::<Compatibility>)]
    compatibility: Compatibility,

    /// For Protobuf, the message that a body holds. The default is the file's first
    #[arg(short, long)]
    message: Option<String>,
}

fn format(text: &str) -> Result<SchemaFormat, &'static str> {
    match &*text.to_lowercase().replace(['-', '_', ' '], "") {
        "jsonschema" | "json" => Ok(SchemaFormat::JsonSchema),
        "avro" | "avsc" => Ok(SchemaFormat::Avro),
        "protobuf" | "proto" => Ok(SchemaFormat::Protobuf),
        _ => Err("expected jsonSchema, avro or protobuf"),
    }
}

fn choice<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.to_lowercase().into())
}

impl SchemaFile {
    fn read(&self) -> Result<crate::Schema> {
        let name = self.file.display();
        let by_name = || format(self.file.extension()?.to_str()?).ok();
        let unknown = || {
            Error::invalid(format!(
                "the name {name} does not tell its format; give --format"
            ))
        };
        let format = self.format.or_else(by_name).ok_or_else(unknown)?;
        let text = read_text(&self.file).map_err(|error| cannot("read", &self.file, error))?;
        if text.len() > MAX_SCHEMA_BYTES {
            let message = format!(
                "{name} is over the limit of {} KiB for a schema",
                MAX_SCHEMA_BYTES >> 10
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let not_text = |_| Error::invalid(format!("{name} is not UTF-8; save it as UTF-8"));
        let text = String::from_utf8(text).map_err(not_text)?;
        // Avro schemas are often saved as .json too.
        let is_avro =
            serde_json::from_str::<Value>(&text).is_ok_and(|json| json["type"] == "record");
        if is_avro && self.format.is_none() && format == SchemaFormat::JsonSchema {
            return Err(Error::invalid(format!(
                "{name} looks like an Avro schema; give --format avro"
            )));
        }
        Ok(crate::Schema {
            format,
            text,
            message: self.message.clone(),
            compatibility: self.compatibility,
        })
    }
}

/// Reads up to one byte more than the size limit, so that a file that is too large is detected.
fn read_text(path: &Path) -> io::Result<Vec<u8>> {
    let decoded = text::decode(send::open(path)?);
    let mut text = Vec::new();
    decoded
        .take(MAX_SCHEMA_BYTES as u64 + 1)
        .read_to_end(&mut text)
        .map(|_| text)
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
                let version = topic.add_schema(source.read()?)?;
                remote.report(&json!({"version": version}), || {
                    format!("{name:?} is at schema version {version}")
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
            Action::Show { version, .. } => {
                let newest = || {
                    topic
                        .schemas()?
                        .pop()
                        .ok_or_else(|| Error::new(ErrorKind::NotFound, none()))
                };
                let shown = version.map_or_else(newest, |version| topic.schema(version))?;
                let text = || {
                    escaped(
                        shown.schema.text.replace("\r\n", "\n").trim_end(),
                        &['\n', '\t'],
                    )
                };
                remote.report(&json!(shown), text)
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
