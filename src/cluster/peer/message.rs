//! The frames that nodes exchange.
//!
//! A hello starts with a [`FormatOffer`], and the first refusal has a fixed encoding, so that any two
//! releases can find out whether they can work together.

use bytes::Bytes;

use crate::cluster::formats::{FormatOffer, Formats};
use crate::cluster::raft::{RaftAnswer, RaftCall};
use crate::cluster::replica::{Manifest, Wanted};
use crate::cluster::view::Status;
use crate::model::cluster::{ClusterId, NodeId};
use crate::model::codec::{Codec, Decoded, Malformed, Reader, codec_enum, codec_struct};
use crate::model::time::WallTime;
use crate::shard::replication::Piece;
use crate::storage::MAX_STRIPES;

/// A tunnel's has the client's certificate, which TLS limits to 64 KiB.
pub const MAX_GREETING_BYTES: usize = 68 << 10;
/// The largest is a snapshot of the catalog, or of one partition's state.
pub const MAX_FRAME_BYTES: usize = 2 << 30;

#[derive(Clone, Copy, Default)]
pub struct Caller {
    /// `None` if it has not joined one yet.
    pub cluster: Option<ClusterId>,
    pub node: NodeId,
    /// As its catalog has it.
    pub format: Option<u32>,
}

pub struct Hello {
    pub caller: Caller,
    pub purpose: Purpose,
}

pub enum Purpose {
    /// It wants only the answer.
    Greeting,
    /// For the groups of this shard of the receiver.
    Calls {
        shard: u32,
    },
    Tunnel {
        origin: Bytes,
    },
}

pub enum HelloAnswer {
    Refused { refusal: Refusal },
    Accepted { welcome: Welcome },
}

#[derive(Clone, Copy)]
pub struct Welcome {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub stripes: u32,
    pub shards: u32,
    pub wall: WallTime,
}

#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    OtherFormat {
        version: u32,
    },
    OtherCluster,
    /// The caller was a member, and has been removed or replaced.
    Removed,
    NotPrimary,
}

/// A frame after the greeting is a number and one of these, or that number and a [`Response`]. An
/// empty frame says that an answer is still being worked on.
pub enum Request {
    /// `peer` is the caller's address.
    Status {
        peer: String,
    },
    Raft {
        call: RaftCall,
    },
    Offer {
        stripe: u32,
        manifest: Manifest,
    },
    Pieces {
        stripe: u32,
        pieces: Vec<Piece>,
    },
    /// The caller is about to hand over.
    PauseForwarding,
}

pub enum Response {
    Status { status: Status },
    Raft { answer: RaftAnswer },
    Wanted { wanted: Wanted },
    Done,
    Failed { cause: String },
    Refused { refusal: Refusal },
}

pub fn encode(message: &impl Codec) -> Vec<u8> {
    let mut frame = Vec::new();
    message.put(&mut frame);
    frame
}

pub fn decode<T: Codec>(frame: &[u8]) -> Decoded<T> {
    let mut input = Reader(frame);
    let message = input.get()?;
    match input.is_empty() {
        true => Ok(message),
        false => Err(Malformed("a frame has unexpected data after its message")),
    }
}

impl Hello {
    pub fn encode(self, known: Formats) -> Vec<u8> {
        let in_use = self.caller.format;
        encode(&(FormatOffer { known, in_use }, self))
    }

    /// `None` if the caller has no format that goes with `own`.
    pub fn decode(frame: &[u8], own: FormatOffer) -> Decoded<Option<Self>> {
        let mut input = Reader(frame);
        let is_compatible = own.is_compatible_with(input.get()?);
        is_compatible.then(|| decode(input.0)).transpose()
    }
}

impl HelloAnswer {
    pub fn decode(frame: &[u8]) -> Decoded<Self> {
        match decode(frame)? {
            Self::Accepted { welcome }
                if welcome.shards == 0 || !(1..=MAX_STRIPES).contains(&welcome.stripes) =>
            {
                Err(Malformed("a number of shards or stripes is out of range"))
            }
            answer => Ok(answer),
        }
    }
}

/// For the fuzz target: decodes `frame` as each kind, and checks that whatever decodes survives a
/// round trip. Returns whether any did.
#[cfg(any(feature = "internals", test))]
pub fn decode_any(frame: &[u8]) -> bool {
    fn round_trip<T: Codec>(decoded: Decoded<T>) -> bool {
        let Ok(encoded) = decoded.map(|message| encode(&message)) else {
            return false;
        };
        let again = decode::<T>(&encoded).expect("what was encoded decodes");
        assert!(encode(&again) == encoded, "a round trip changes a message");
        true
    }
    round_trip(decode::<(FormatOffer, Hello)>(frame))
        | round_trip(HelloAnswer::decode(frame))
        | round_trip(decode::<(u64, Request)>(frame))
        | round_trip(decode::<(u64, Response)>(frame))
}

codec_struct!(Caller {
    cluster,
    node,
    format
});
codec_struct!(Hello { caller, purpose });
codec_enum!(Purpose {
    1 => Greeting,
    2 => Calls { shard },
    3 => Tunnel { origin },
});
codec_enum!(HelloAnswer {
    1 => Refused { refusal },
    2 => Accepted { welcome },
});
codec_struct!(Welcome {
    cluster,
    node,
    stripes,
    shards,
    wall
});
codec_enum!(Refusal {
    1 => OtherFormat { version },
    2 => OtherCluster,
    3 => Removed,
    4 => NotPrimary,
});
codec_enum!(Request {
    1 => Status { peer },
    2 => Raft { call },
    3 => Offer { stripe, manifest },
    4 => Pieces { stripe, pieces },
    5 => PauseForwarding,
});
codec_enum!(Response {
    1 => Status { status },
    2 => Raft { answer },
    3 => Wanted { wanted },
    4 => Done,
    5 => Failed { cause },
    6 => Refused { refusal },
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::peer::CallError;

    #[test]
    fn nodes_of_different_formats_can_tell_each_other_so() {
        let own = FormatOffer {
            known: Formats::OF_THIS_RELEASE,
            in_use: None,
        };
        let newer = b"\x62\x63\0anything";
        assert!(Hello::decode(newer, own).unwrap().is_none());
        let Ok(HelloAnswer::Refused { refusal }) = HelloAnswer::decode(&[1, 1, 99]) else {
            panic!("the first refusal has a fixed encoding");
        };
        let error = CallError::Refused(refusal).at("box:1").to_string();
        assert!(error.contains("box:1 uses format 99"), "{error}");
    }
}
