//! The frame: the unit in which every file is written and checked.
//!
//! ```text
//! 0  "TOLVA\0"   6  version: u16   8  kind: u32   12  payload length: u32   16  synced: u64
//! 24  payload CRC-32C   28  header CRC-32C   32  payload, then zeros up to a multiple of 4096
//! ```
//!
//! The header's checksum also covers the file's identity and the frame's position in it. So a frame
//! left over in a recycled file, or written to the wrong place, does not pass.

use std::ops::RangeInclusive;

use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi as crc32c};

use super::names::FileName;
use crate::model::gather::Gather;

/// Frames start at multiples of this, so that no write shares a sector with data that is already
/// synced.
pub const ALIGNMENT: usize = 4096;
pub const FORMAT_VERSION: u16 = 2;
/// Each version only adds to the one before. A segment that is appended to after an upgrade has
/// frames of both.
const READABLE_VERSIONS: RangeInclusive<u16> = 1..=FORMAT_VERSION;

const MAGIC: &[u8; 6] = b"TOLVA\0";
pub const HEADER_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Data = 1,
    /// An empty frame that shows that everything before it is synced. The next frame overwrites it.
    Seal = 2,
    /// The file is complete.
    End = 3,
}

/// A checksum of a file's name and its data directory's salt.
#[derive(Clone, Copy, Debug)]
pub struct Identity(u32);

impl Identity {
    /// The salt is secret, so that no message body can be mistaken for a frame. The catalog stores
    /// the salt, and so is itself not salted.
    pub fn of(name: FileName, salt: u64) -> Self {
        let name = name.finished();
        let salt = if name == FileName::Catalog { 0 } else { salt };
        Self(crc32c(
            &[&salt.to_le_bytes(), name.to_string().as_bytes()].concat(),
        ))
    }

    fn checksum(self, position: u64, header: &[u8]) -> u32 {
        let mut covered = [0; 40];
        covered[..4].copy_from_slice(&self.0.to_le_bytes());
        covered[4..12].copy_from_slice(&position.to_le_bytes());
        covered[12..].copy_from_slice(&header[..28]);
        crc32c(&covered)
    }
}

/// A frame's header that has passed its checksum.
#[derive(Clone, Copy, Debug)]
pub struct FrameHeader {
    pub kind: FrameKind,
    /// The file was synced up to here before this frame was written.
    pub synced: u64,
    length: usize,
    checksum: u32,
}

fn field<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    header[at..at + N]
        .try_into()
        .expect("a field lies within the header")
}

/// The format version that a file's first bytes claim.
pub fn claimed_version(bytes: &[u8]) -> Option<u16> {
    Some(u16::from_le_bytes(
        *bytes.strip_prefix(MAGIC)?.first_chunk()?,
    ))
}

/// Whether a file's first header would pass its checksum with a readable version in it. If so, the
/// version field is damaged, and the file is not of a newer format.
pub fn has_damaged_version(bytes: &[u8], identity: Identity) -> bool {
    let Some(mut header) = bytes.first_chunk::<HEADER_BYTES>().copied() else {
        return true;
    };
    READABLE_VERSIONS.into_iter().any(|version| {
        header[6..8].copy_from_slice(&version.to_le_bytes());
        FrameHeader::parse(&header, identity, 0).is_some()
    })
}

fn readable_header(bytes: &[u8]) -> Option<&[u8]> {
    let header = bytes.get(..HEADER_BYTES)?;
    READABLE_VERSIONS
        .contains(&claimed_version(header)?)
        .then_some(header)
}

/// A salt under which the header that starts a file would be valid, for when the catalog's is lost.
///
/// A CRC is linear, so each bit of the salt flips a fixed set of the checksum's bits, and 32 of
/// them can give any checksum. The result works for every file as the true salt does, because a CRC
/// keeps only 32 bits of either.
pub fn recover_salt(bytes: &[u8], name: FileName) -> Option<u64> {
    let header = readable_header(bytes)?;
    let checksum = |salt| Identity::of(name, salt).checksum(0, header);
    // Gaussian elimination. Each row is a change of checksum, and the salt that makes it.
    let reduce = |rows: &[(u32, u64)], start: (u32, u64)| {
        rows.iter().fold(start, |(change, salt), row| {
            (change, salt).min((change ^ row.0, salt ^ row.1))
        })
    };
    let mut rows = Vec::new();
    for salt in (0..32).map(|bit| 1 << bit) {
        rows.push(reduce(&rows, (checksum(salt) ^ checksum(0), salt)));
    }
    let (left, salt) = reduce(
        &rows,
        (u32::from_le_bytes(field(header, 28)) ^ checksum(0), 0),
    );
    (left == 0).then_some(salt)
}

impl FrameHeader {
    pub fn parse(bytes: &[u8], identity: Identity, position: u64) -> Option<Self> {
        let header = readable_header(bytes)?;
        let word = |at| u32::from_le_bytes(field(header, at));
        if identity.checksum(position, header) != word(28) {
            return None;
        }
        let kind = [FrameKind::Data, FrameKind::Seal, FrameKind::End]
            .into_iter()
            .find(|kind| *kind as u32 == word(8))?;
        Some(Self {
            kind,
            synced: u64::from_le_bytes(field(header, 16)),
            length: word(12) as usize,
            checksum: word(24),
        })
    }

    /// The whole frame's length.
    pub fn frame_bytes(&self) -> usize {
        (HEADER_BYTES + self.length).next_multiple_of(ALIGNMENT)
    }

    /// The payload of the frame that starts `bytes`, if it is whole.
    pub fn payload<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes
            .get(HEADER_BYTES..HEADER_BYTES + self.length)
            .filter(|payload| crc32c(payload) == self.checksum)
    }
}

/// A frame being filled.
pub struct FrameBuffer {
    bytes: Gather,
    /// Set once padding has been added.
    finished: Option<Payload>,
}

#[derive(Clone, Copy)]
struct Payload {
    length: usize,
    checksum: u32,
}

impl Default for FrameBuffer {
    fn default() -> Self {
        Self {
            bytes: Gather::sharing(vec![0; HEADER_BYTES]),
            finished: None,
        }
    }
}

impl FrameBuffer {
    /// The buffer to add the payload to.
    pub fn out(&mut self) -> &mut Vec<u8> {
        self.gather().own()
    }

    /// The same, for a payload that may have large blocks.
    pub fn gather(&mut self) -> &mut Gather {
        debug_assert!(
            self.finished.is_none(),
            "a finished frame is cleared before it is filled again"
        );
        &mut self.bytes
    }

    pub fn payload_bytes(&self) -> usize {
        let unpadded = self.bytes.total_bytes() - HEADER_BYTES;
        self.finished.map_or(unpadded, |payload| payload.length)
    }

    pub fn frame_bytes(&self) -> usize {
        self.bytes.total_bytes().next_multiple_of(ALIGNMENT)
    }

    pub fn clear(&mut self) {
        self.bytes.clear_after(HEADER_BYTES);
        self.finished = None;
    }

    /// The frame as it is to be written at `position`.
    pub fn finish(
        &mut self,
        kind: FrameKind,
        identity: Identity,
        position: u64,
        synced: u64,
    ) -> &Gather {
        let payload = *self
            .finished
            .get_or_insert_with(|| Payload::of(&self.bytes));
        let padding = self.frame_bytes() - self.bytes.total_bytes();
        let own = self.bytes.own();
        own.resize(own.len() + padding, 0);
        let header = &mut own[..HEADER_BYTES];
        header[..6].copy_from_slice(MAGIC);
        header[6..8].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
        header[8..12].copy_from_slice(&(kind as u32).to_le_bytes());
        header[12..16].copy_from_slice(&(payload.length as u32).to_le_bytes());
        header[16..24].copy_from_slice(&synced.to_le_bytes());
        header[24..28].copy_from_slice(&payload.checksum.to_le_bytes());
        let checksum = identity.checksum(position, header);
        header[28..].copy_from_slice(&checksum.to_le_bytes());
        &self.bytes
    }
}

impl Payload {
    fn of(frame: &Gather) -> Self {
        let checksum = match frame.as_slice() {
            Some(bytes) => crc32c(&bytes[HEADER_BYTES..]),
            None => {
                let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
                let mut skipped = HEADER_BYTES;
                for part in frame.parts() {
                    digest.update(&part[std::mem::take(&mut skipped)..]);
                }
                digest.finalize() as u32
            }
        };
        Self {
            length: frame.total_bytes() - HEADER_BYTES,
            checksum,
        }
    }
}
