//! A file of which a body may hold any message, as in a schema registry. The body says which, with
//! a list of message indexes: one for the file, and one for each level of nesting.

use prost_reflect::MessageDescriptor;
use prost_reflect::prost::encoding::decode_varint;

use super::compile::Sources;
use super::parse::Table;
use super::{Id, Message, wire};
use crate::model::limits::MAX_SCHEMA_DEPTH;
use crate::schema::fault::{CheckResult, SchemaFault};
use crate::schema::file::File;

pub struct WholeFile {
    messages: Vec<Message>,
    top_level: Vec<Declared>,
}

pub struct Declared {
    pub full_name: String,
    id: Id,
    nested: Vec<Declared>,
}

impl WholeFile {
    pub fn new(files: &[File<'_>]) -> CheckResult<Self> {
        let (file, features) = Sources::of(files)?.link()?;
        let mut table = Table::new(features);
        let top_level = file.messages().map(|it| declare(it, &mut table)).collect();
        Ok(Self {
            messages: table.into_messages(),
            top_level,
        })
    }

    /// Takes the message indexes off the front of `input`.
    pub fn choose(&self, input: &mut &[u8]) -> CheckResult<&Declared> {
        // An empty list stands for the first message.
        let count = zigzag(input)?;
        if count > MAX_SCHEMA_DEPTH {
            return Err(SchemaFault::new(format_args!(
                "its header declares {count} message indexes; the limit is {MAX_SCHEMA_DEPTH}"
            )));
        }
        let first = if count == 0 { 0 } else { zigzag(input)? };
        (1..count).try_fold(nth(&self.top_level, first)?, |outer, _| {
            nth(&outer.nested, zigzag(input)?)
        })
    }

    pub fn check(&self, message: &Declared, body: &[u8]) -> CheckResult {
        wire::check(&self.messages, message.id, body)
    }
}

#[cfg(feature = "server")]
impl WholeFile {
    /// Messages are matched by their full names. A nested one may be dropped.
    pub fn can_read(&self, writer: &Self) -> CheckResult {
        let own = self.ids_by_name();
        let is_unknown = |it: &&Declared| !own.contains_key(&*it.full_name);
        if let Some(unknown) = writer.top_level.iter().find(is_unknown) {
            return Err(SchemaFault::new(format_args!(
                "the writer has the message {}, but the reader does not",
                unknown.full_name
            )));
        }
        let pair = |(name, id)| Some((*own.get(name)?, id));
        let roots = Vec::from_iter(writer.ids_by_name().into_iter().filter_map(pair));
        super::evolution::check(&self.messages, &writer.messages, &roots)
    }

    /// See [`super::Protobuf::keeps_meaning`].
    pub fn keeps_meaning(&self, earlier: &Self, newest: &Self) -> CheckResult {
        let in_earlier = earlier.ids_by_name();
        let in_newest = newest.ids_by_name();
        let triple = |(name, id)| Some((id, *in_earlier.get(name)?, in_newest.get(name).copied()));
        let roots = Vec::from_iter(self.ids_by_name().into_iter().filter_map(triple));
        super::reuse::check(&self.messages, &earlier.messages, &newest.messages, &roots)
    }

    fn ids_by_name(&self) -> std::collections::BTreeMap<&str, Id> {
        let mut ids = std::collections::BTreeMap::new();
        let mut pending = Vec::from_iter(&self.top_level);
        while let Some(message) = pending.pop() {
            ids.insert(&*message.full_name, message.id);
            pending.extend(&message.nested);
        }
        ids
    }
}

fn declare(message: MessageDescriptor, table: &mut Table) -> Declared {
    let nested = message.child_messages().map(|it| declare(it, table));
    Declared {
        nested: nested.collect(),
        full_name: message.full_name().to_owned(),
        id: table.id_of(message),
    }
}

fn nth(messages: &[Declared], index: usize) -> CheckResult<&Declared> {
    messages.get(index).ok_or_else(|| {
        SchemaFault::new(format_args!(
            "its header has the message index {index}, but the schema has no message at that index"
        ))
    })
}

fn zigzag(input: &mut &[u8]) -> CheckResult<usize> {
    let encoded = decode_varint(input).ok().filter(|it| it % 2 == 0);
    let number = encoded.and_then(|it| usize::try_from(it / 2).ok());
    number.ok_or_else(|| {
        SchemaFault::new("a message index in its header is missing, truncated or negative")
    })
}
