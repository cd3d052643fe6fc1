//! A row of the outbox, and the message that it becomes.

use std::collections::{HashMap, VecDeque};

use super::encoding::Text;
use super::headers;
use crate::limits::{MAX_BODY_BYTES, check_size};
use crate::{Error, Message, Result};

/// Identifies a row permanently. After a restore or a failover, another row may have the same `id`.
#[derive(Clone)]
pub struct RowId {
    pub id: i64,
    pub uid: String,
}

pub struct Row {
    pub id: RowId,
    pub topic: String,
    ordering_key: Option<String>,
    message: Result<Message>,
}

/// Rows that must be stored one after the other. It is never empty.
pub type KeyQueue = VecDeque<Row>;

/// A row as the table stores it.
pub struct StoredRow {
    id: RowId,
    topic: Text,
    ordering_key: Option<Text>,
    headers: Option<Text>,
    body_bytes: usize,
    body: Body,
}

enum Body {
    /// It is null, or too large to have been read.
    Absent,
    Binary(Vec<u8>),
    Text(Text),
}

impl StoredRow {
    /// Parses a result row of the outbox's read query.
    pub fn read(columns: &postgres::Row) -> Result<Self, postgres::Error> {
        let text = |column| {
            columns
                .try_get::<_, Option<Vec<u8>>>(column)
                .map(|bytes| bytes.map(Text::new))
        };
        let body = match columns.try_get::<_, Option<Vec<u8>>>("body")? {
            None => Body::Absent,
            Some(bytes) if columns.try_get("is_binary")? => Body::Binary(bytes),
            Some(bytes) => Body::Text(Text::new(bytes)),
        };
        Ok(Self {
            id: RowId {
                id: columns.try_get("id")?,
                uid: columns.try_get("uid")?,
            },
            topic: Text::new(columns.try_get("topic")?),
            ordering_key: text("ordering_key")?,
            headers: text("headers")?,
            body_bytes: columns.try_get::<_, i32>("size")? as usize,
            body,
        })
    }

    /// Its values that must be converted to UTF-8 before it becomes a [`Row`].
    pub fn texts(&mut self) -> impl Iterator<Item = &mut Text> {
        let body = if let Body::Text(text) = &mut self.body {
            Some(text)
        } else {
            None
        };
        [
            Some(&mut self.topic),
            self.ordering_key.as_mut(),
            self.headers.as_mut(),
            body,
        ]
        .into_iter()
        .flatten()
    }

    fn into_message(self) -> Result<Message> {
        let utf8 = |column: &str, text: Text| {
            let advice = "correct it, or use a bytea body for binary data";
            text.into_utf8().ok_or_else(|| {
                Error::invalid(format!(
                    "the {column} column contains bytes that cannot be converted to UTF-8; \
                     {advice}"
                ))
            })
        };
        utf8("topic", self.topic)?;
        check_size("the body", self.body_bytes, MAX_BODY_BYTES)?;
        let mut message = match self.body {
            Body::Absent => Message::null(),
            Body::Binary(bytes) => Message::new(bytes),
            Body::Text(text) => Message::new(utf8("body", text)?),
        };
        if let Some(key) = self.ordering_key {
            message = message.ordering_key(utf8("ordering_key", key)?);
        }
        if let Some(json) = self.headers {
            for (name, value) in headers::parse(&utf8("headers", json)?)? {
                message = message.header(name, value);
            }
        }
        Ok(message.dedupe_key(format!("{}:{}", self.id.id, self.id.uid)))
    }
}

impl From<StoredRow> for Row {
    fn from(stored: StoredRow) -> Self {
        Self {
            id: stored.id.clone(),
            topic: stored.topic.to_string_lossy(),
            ordering_key: stored.ordering_key.as_ref().map(Text::to_string_lossy),
            message: stored.into_message(),
        }
    }
}

impl Row {
    pub fn message(&self) -> Result<&Message> {
        self.message.as_ref().map_err(Error::clone)
    }
}

/// A queue for each key of each topic, and one for each row that has no key.
pub fn into_key_queues(rows: Vec<Row>) -> Vec<KeyQueue> {
    let mut queues = Vec::<KeyQueue>::new();
    let mut places = HashMap::new();
    for row in rows {
        let place = match &row.ordering_key {
            Some(key) => *places
                .entry((row.topic.clone(), key.clone()))
                .or_insert(queues.len()),
            None => queues.len(),
        };
        match queues.get_mut(place) {
            Some(queue) => queue.push_back(row),
            None => queues.push([row].into()),
        }
    }
    queues
}
