//! Reads the schema that `tolva schema add` is given.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cli::cannot;
use crate::cli::commands::send;
use crate::limits::MAX_SCHEMA_BYTES;
use crate::{Compatibility, Error, ErrorKind, Result, Schema, SchemaFormat, text};

/// A file may be over the limit for a schema, and fit once its comments are dropped.
const MAX_FILE_BYTES: usize = 16 * MAX_SCHEMA_BYTES;

#[derive(clap::Args)]
pub struct SchemaFile {
    /// The schema file, or - for standard input
    file: PathBuf,

    /// The schema format: jsonSchema, avro or protobuf. By default, the file extension decides:
    /// .json, .avsc or .proto
    #[arg(long, value_parser = format)]
    format: Option<SchemaFormat>,

    /// The required compatibility with every earlier version: backward, forward, full or none
    #[arg(short, long, default_value = "backward", value_parser = choice::<Compatibility>)]
    compatibility: Compatibility,

    /// For Protobuf, the message type of the bodies [default: the first type in the file]
    #[arg(short, long)]
    message: Option<String>,

    /// A directory to search for referenced files, in addition to the schema's own directory. Can
    /// be repeated
    #[arg(short = 'I', long, value_name = "FOLDER", value_parser = folder)]
    include: Vec<PathBuf>,

    /// A referenced file to send with the schema. NAME is the name that the schema uses for it. Can
    /// be repeated
    #[arg(short, long, value_name = "NAME=FILE", value_parser = named_file)]
    reference: Vec<(String, PathBuf)>,
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text))
        .filter(|path| path.is_dir())
        .ok_or("it is not a directory")
}

/// A name may be a URL with a query, so the last `=` counts.
fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, file) = text.rsplit_once('=').ok_or("expected NAME=FILE")?;
    Ok((name.to_owned(), file.into()))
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
    pub fn read(&self) -> Result<Schema> {
        let name = self.file.display();
        let by_name = || format(self.file.extension()?.to_str()?).ok();
        let unknown = || {
            Error::invalid(format!(
                "cannot tell the schema format from the name {name}; use --format"
            ))
        };
        let format = self.format.or_else(by_name).ok_or_else(unknown)?;
        let text = read_text(&self.file)?;
        // Avro schemas are often saved as .json too.
        let is_avro =
            serde_json::from_str::<Value>(&text).is_ok_and(|json| json["type"] == "record");
        if is_avro && self.format.is_none() && format == SchemaFormat::JsonSchema {
            return Err(Error::invalid(format!(
                "{name} looks like an Avro schema; use --format avro"
            )));
        }
        let mut schema = Schema {
            message: self.message.clone(),
            compatibility: self.compatibility,
            ..Schema::new(format, text)
        };
        for (name, file) in &self.reference {
            schema = schema.reference(name, read_text(file)?);
        }
        #[cfg(feature = "schemas")]
        let schema =
            super::gather::Gatherer::new(format, &self.file, &self.include, &self.reference)
                .complete(schema)?;
        schema.check().map(|()| schema)
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    // One byte more shows that a file is too large.
    send::open(path)
        .and_then(|file| {
            text::decode(file)
                .take(MAX_FILE_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
        })
        .map_err(|error| cannot("read", path, error))?;
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!(
            "{name} is over the limit of {} KiB for a schema",
            MAX_SCHEMA_BYTES >> 10
        );
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    String::from_utf8(bytes)
        .map_err(|_| Error::invalid(format!("{name} is not UTF-8; save it as UTF-8")))
}
