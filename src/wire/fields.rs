//! The compound fields of frames, and how the model's types are written in them.

use crate::model::codec::{Codec, Decoded, Malformed, Reader, codec_enum, codec_struct};
use crate::model::config::Position;
use crate::model::error::{Error, ErrorKind};
use crate::model::ids::{GroupId, Offset};
use crate::model::page::Cursor;
use crate::model::receipt::{LeaseOptions, Nack, Receipt, Token, Verdict};
use crate::model::transaction::CheckBack;

/// A receipt without its group. A frame names the group once for all its leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub partition: u32,
    pub offset: Offset,
    pub token: Token,
}

impl Lease {
    pub fn of(
        Receipt {
            partition,
            offset,
            token,
            ..
        }: Receipt,
    ) -> Self {
        Self {
            partition,
            offset,
            token,
        }
    }

    pub fn receipt(self, group: GroupId) -> Receipt {
        Receipt {
            group,
            partition: self.partition,
            offset: self.offset,
            token: self.token,
        }
    }
}

/// Which messages a `Browse` reads.
#[derive(Clone, Debug, PartialEq)]
pub enum BrowseTarget {
    Unsettled {
        group: String,
        from: Cursor,
    },
    DeadLetters {
        group: String,
        from: Cursor,
    },
    Partition {
        partition: u32,
        from: Position,
        wait_ms: u64,
    },
}

codec_struct!(Lease {
    partition,
    offset,
    token
});
codec_struct!(CheckBack { timeout_ms, queue });
codec_struct!(Cursor { partition, offset });
codec_enum!(BrowseTarget {
    0 => Unsettled { group, from },
    1 => DeadLetters { group, from },
    2 => Partition { partition, from, wait_ms },
});

/// A byte of flags at the end of a frame. It is left out if it is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub u8);

impl Flags {
    pub fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }
}

impl Codec for Flags {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend((self.0 != 0).then_some(self.0));
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        match input.is_empty() {
            true => Ok(Self::default()),
            false => input.get().map(Self),
        }
    }
}

impl Codec for Error {
    fn put(&self, out: &mut Vec<u8>) {
        (self.kind().code().to_owned(), self.to_string()).put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(Self::new(
            ErrorKind::from_code(input.text()?),
            input.text()?,
        ))
    }
}

impl Codec for Position {
    fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Earliest => out.push(0),
            Self::Latest => out.push(1),
            Self::Offset(offset) => (2_u8, offset).put(out),
            Self::TimeMs(time_ms) => (3_u8, time_ms).put(out),
        }
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(match input.get::<u8>()? {
            0 => Self::Earliest,
            1 => Self::Latest,
            2 => Self::Offset(input.get()?),
            3 => Self::TimeMs(input.get()?),
            _ => return Err(Malformed("unknown kind of position")),
        })
    }
}

impl Codec for Verdict {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Ack => out.push(0),
            Self::Nack(nack) => {
                ((1_u8, nack.permanent), (nack.delay_ms, nack.reason.clone())).put(out)
            }
            Self::Release | Self::GiveBack => out.push(2),
            Self::AckInTime => out.push(4),
            Self::ReleaseAfter { delay_ms } => (5_u8, *delay_ms).put(out),
            Self::Extend { lease_ms } => (3_u8, *lease_ms).put(out),
        }
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(match input.get::<u8>()? {
            0 => Self::Ack,
            1 => {
                let nack = Nack {
                    permanent: input.get()?,
                    delay_ms: input.get()?,
                    ..Nack::default()
                };
                Self::Nack(Box::new(
                    input
                        .get::<Option<String>>()?
                        .into_iter()
                        .fold(nack, Nack::reason),
                ))
            }
            2 => Self::Release,
            4 => Self::AckInTime,
            5 => Self::ReleaseAfter {
                delay_ms: input.get()?,
            },
            3 => Self::Extend {
                lease_ms: input.get()?,
            },
            _ => return Err(Malformed("unknown kind of verdict")),
        })
    }
}

impl Codec for LeaseOptions {
    fn put(&self, out: &mut Vec<u8>) {
        (
            (self.max_messages as u64, self.per_key as u64),
            self.lease_ms,
        )
            .put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let ((max_messages, per_key), lease_ms): ((u32, u32), _) = input.get()?;
        Ok(Self {
            lease_ms,
            ..Self::new(max_messages as usize).per_key(per_key as usize)
        })
    }
}
