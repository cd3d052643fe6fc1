//! The frames of the native protocol, which `docs/reference/protocol.md` specifies. Nothing here
//! does I/O.
//!
//! ```text
//! length: u32 | id: varint | operation: u8 | fields | rest
//! ```
//!
//! The rest is the bulk of the operations that have one. In the others it is ignored, which leaves
//! room for new fields.

mod fields;
mod messages;

pub use fields::{BrowseTarget, Flags, Lease};
pub use messages::{put_leased, put_message, put_stored, read_leased, read_messages, read_stored};

use crate::model::codec::{Codec, Decoded, Malformed, Reader, codec_enum};
use crate::model::error::Error;
use crate::model::gather::Gather;
use crate::model::ids::{GroupId, Offset, TopicId};
use crate::model::limits::MAX_BATCH_BYTES;
use crate::model::page::Cursor;
use crate::model::receipt::{LeaseOptions, Receipt, Verdict};
use crate::model::transaction::CheckBack;

/// The first bytes that a client sends. They let a server reject other protocols.
pub const MAGIC: &[u8; 6] = b"TOLVA\0";
pub const VERSION: u32 = 1;
pub const LENGTH_BYTES: usize = size_of::<u32>();
/// A full batch, plus the framing of its messages.
pub const MAX_FRAME_BYTES: usize = MAX_BATCH_BYTES + (1 << 20);
/// The limit on a frame's fields, which take many times more memory once they are parsed.
const MAX_FIELDS_BYTES: usize = 1 << 20;
/// Either side closes the connection after this many heartbeat intervals of silence.
pub const MISSED_HEARTBEATS: u32 = 3;

/// Flags that a client with several addresses puts after its credentials. With the first, the server
/// sends something at least this often, and says so in the rest of its welcome.
pub const WANTS_KEEPALIVES: u8 = 1;
pub const KEEPALIVE_MS: u64 = 400;
/// With the second, a standby refuses the connection and does not relay it.
pub const WANTS_PRIMARY: u8 = 2;

/// A flag of `Settle`: no caller is waiting for the answer, so it may wait for another's sync.
pub const MAY_DEFER_SYNC: u8 = 1;

/// Names a channel or a call. The client chooses it, and 0 stands for the connection.
pub type Id = u64;

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// The rest is a user's name and secret, if the client has them, and then its flags.
    Hello {
        version: u32,
        heartbeat_ms: u64,
        namespace: String,
        shard: Option<u32>,
    },
    /// Answered with `Done` unless its id is 0.
    Ping,
    OpenProducer {
        topic: String,
        producer: u64,
    },
    /// The rest is the messages.
    Publish {
        partition: u32,
        sequence: u64,
        count: u32,
    },
    OpenConsumer {
        topic: String,
        group: String,
    },
    /// How many messages the server may have pushed on this channel in all.
    Credit {
        limit: u64,
    },
    Pull {
        channel: Id,
        options: LeaseOptions,
        wait_ms: u64,
    },
    Settle {
        channel: Id,
        group: GroupId,
        verdict: Verdict,
        leases: Vec<Lease>,
        flags: Flags,
    },
    /// Ends a channel, or cancels a call.
    Close,
    /// The client is about to close the connection. The leases that it holds go back, and use no
    /// attempt.
    Goodbye,
    /// A route of the HTTP API. The rest is its body.
    Call {
        method: String,
        path: String,
    },
    Browse {
        topic: String,
        source: BrowseTarget,
        max_messages: u32,
    },
    /// Runs a transaction, or with `check_back` prepares it. The rest is a message for each of
    /// `topics`.
    Transact {
        id: Option<String>,
        check_back: Option<CheckBack>,
        acks: Vec<(String, Receipt)>,
        topics: Vec<String>,
    },
    /// Publishes through an exchange. The rest is a whole message for each routing key.
    Route {
        exchange: String,
        routing_keys: Vec<String>,
        wait_ms: u64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Welcome {
        version: u32,
        heartbeat_ms: u64,
        window_bytes: u64,
    },
    Heartbeat,
    Failed {
        error: Error,
    },
    /// Reserved: what was asked for is at another server. No server sends it.
    Elsewhere {
        url: String,
    },
    ProducerOpened {
        topic: TopicId,
        partitions: u32,
    },
    /// The oldest `count` unanswered messages of a partition were stored from offset `first` on,
    /// except for the duplicates in `repeats`.
    Stored {
        partition: u32,
        count: u32,
        first: Offset,
        repeats: Vec<(u32, Option<Offset>)>,
    },
    Refused {
        partition: u32,
        count: u32,
        error: Error,
    },
    /// The rest is leased messages. Its id is the channel's for a push, and the call's for a pull.
    Deliver {
        channel: Id,
        topic: TopicId,
        group: GroupId,
        are_settled: bool,
    },
    Settled {
        stale: Vec<u32>,
    },
    /// The rest is a call's JSON.
    Done,
    /// The rest is stored messages.
    Page {
        topic: TopicId,
        next: Option<Cursor>,
    },
}

codec_enum!(Request {
    1 => Hello { version, heartbeat_ms, namespace, shard },
    2 => Ping,
    3 => OpenProducer { topic, producer },
    4 => Publish { partition, sequence, count },
    5 => OpenConsumer { topic, group },
    6 => Credit { limit },
    7 => Pull { channel, options, wait_ms },
    8 => Settle { channel, group, verdict, leases, flags },
    9 => Close,
    10 => Call { method, path },
    11 => Browse { topic, source, max_messages },
    12 => Transact { id, check_back, acks, topics },
    13 => Route { exchange, routing_keys, wait_ms },
    14 => Goodbye,
});

codec_enum!(Reply {
    1 => Welcome { version, heartbeat_ms, window_bytes },
    2 => Heartbeat,
    3 => Failed { error },
    4 => Elsewhere { url },
    5 => ProducerOpened { topic, partitions },
    6 => Stored { partition, count, first, repeats },
    7 => Refused { partition, count, error },
    8 => Deliver { channel, topic, group, are_settled },
    9 => Settled { stale },
    10 => Done,
    11 => Page { topic, next },
});

pub trait Operation: Codec {
    /// Operations are numbered from 1 to this. Higher numbers belong to later versions.
    const LAST: u8;

    /// Appends a frame to `out`. `put_rest` writes the bytes that follow its fields.
    fn put_frame_with(&self, id: Id, out: &mut Vec<u8>, put_rest: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        out.extend([0; LENGTH_BYTES]);
        id.put(out);
        self.put(out);
        put_rest(out);
        let length = (out.len() - start - LENGTH_BYTES) as u32;
        out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
    }

    /// The same, for a frame that may have large messages.
    fn gather_frame(&self, id: Id, out: &mut Gather, put_rest: impl FnOnce(&mut Gather)) {
        let before = out.total_bytes();
        let start = out.own().len();
        self.put_frame(id, out.own());
        put_rest(out);
        let length = (out.total_bytes() - before - LENGTH_BYTES) as u32;
        out.own()[start..start + LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
    }

    fn put_frame(&self, id: Id, out: &mut Vec<u8>) {
        self.put_frame_with(id, out, |_| ());
    }
}

impl Operation for Request {
    const LAST: u8 = 14;
}

impl Operation for Reply {
    const LAST: u8 = 11;
}

/// A frame's id and fields.
#[derive(Debug, PartialEq)]
pub struct Head<T> {
    pub id: Id,
    /// `None` for an operation of a later version.
    pub operation: Option<T>,
    /// Where in the frame its rest starts.
    pub rest_at: usize,
}

impl<T: Operation> Head<T> {
    /// Reads the start of a frame, its length included.
    pub fn parse(frame: &[u8]) -> Decoded<Self> {
        let fields = &frame[..frame.len().min(MAX_FIELDS_BYTES)];
        let mut input = Reader(fields);
        input.take(LENGTH_BYTES)?;
        let id = input.get()?;
        let is_later = input
            .0
            .first()
            .is_some_and(|operation| *operation > T::LAST);
        let operation = (!is_later).then(|| input.get()).transpose()?;
        Ok(Self {
            id,
            operation,
            rest_at: fields.len() - input.0.len(),
        })
    }
}

/// The total length of the frame at the start of `bytes`, or `None` if its length field is
/// incomplete.
pub fn frame_bytes(bytes: &[u8]) -> Decoded<Option<usize>> {
    match bytes
        .first_chunk()
        .map(|length| u32::from_le_bytes(*length) as usize)
    {
        Some(length) if length > MAX_FRAME_BYTES => {
            Err(Malformed("a frame is longer than the limit of 33 MiB"))
        }
        length => Ok(length.map(|length| LENGTH_BYTES + length)),
    }
}

#[cfg(test)]
mod tests;
