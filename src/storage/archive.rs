//! The backup archive: a data directory's files as one stream of checked records.
//! `docs/reference/backup-format.md` gives the format.
//!
//! Each record's checksum also covers the one before, so a record that is lost, repeated or out of
//! place is noticed.

use std::io::{self, Read};

use crc_fast::crc32_iscsi as crc32c;

use super::dir::IO_BYTES;
use super::frame::ALIGNMENT;
use super::names::FileName;
use crate::model::codec::{Codec, Decoded, Malformed, Reader};
use crate::model::error::{Error, ErrorKind, Result};

const MAGIC: &[u8; 8] = b"TOLVABAK";
const VERSION: u16 = 1;
/// The checksum before, then the length.
const HEAD_BYTES: usize = 8;
const MAX_RECORD_BYTES: usize = IO_BYTES + 64;
const MAX_FILE_BYTES: u64 = 1 << 40;

const BEGIN: u8 = 1;
const FILE: u8 = 2;
const DATA: u8 = 3;
const END: u8 = 4;
const OMISSION: u8 = 5;

/// How far a backup or a restore has got, measured in the data directory's files. The archive is
/// smaller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The bytes that have been dealt with.
    pub done_bytes: u64,
    /// The bytes that there are.
    pub total_bytes: u64,
}

/// A segment file of which a backup lacks some or all, because the broker could not read it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Omission {
    /// The file's name in the data directory.
    pub file: String,
    /// How much of it is left out.
    pub bytes: u64,
}

impl Omission {
    pub(super) fn of(name: FileName, bytes: u64) -> Self {
        let file = name.to_string();
        Self { file, bytes }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveRecord<'a> {
    /// With the sum of the files' lengths.
    Begin {
        total_bytes: u64,
    },
    /// A file of zeros, except for the data that follows.
    File {
        name: FileName,
        length: u64,
    },
    Data {
        position: u64,
        bytes: &'a [u8],
    },
    /// So much of a segment could not be read. It follows what there is of that file.
    Omission {
        name: FileName,
        bytes: u64,
    },
    End,
}

impl<'a> ArchiveRecord<'a> {
    fn put(self, out: &mut Vec<u8>) {
        match self {
            Self::Begin { total_bytes } => (BEGIN, total_bytes).put(out),
            Self::File { name, length } => (FILE, (name.to_string(), length)).put(out),
            Self::Data { position, bytes } => {
                (DATA, position).put(out);
                out.extend_from_slice(bytes);
            }
            Self::Omission { name, bytes } => (OMISSION, (name.to_string(), bytes)).put(out),
            Self::End => END.put(out),
        }
    }

    fn parse(mut input: Reader<'a>) -> Decoded<Self> {
        Ok(match input.get()? {
            BEGIN => Self::Begin {
                total_bytes: input.get()?,
            },
            FILE => {
                let name = FileName::parse(input.text()?).filter(|name| name.finished() == *name);
                Self::File {
                    name: name.ok_or(Malformed("a file has a name that Tolva does not use"))?,
                    length: input.get()?,
                }
            }
            DATA => Self::Data {
                position: input.get()?,
                bytes: input.0,
            },
            OMISSION => match FileName::parse(input.text()?) {
                Some(name @ FileName::Segment { .. }) => Self::Omission {
                    name,
                    bytes: input.get()?,
                },
                _ => return Err(Malformed("an omitted file is not a segment")),
            },
            END => Self::End,
            _ => return Err(Malformed("unknown kind of record")),
        })
    }
}

/// What a reader or a writer knows after the records so far.
#[derive(Default)]
struct ArchiveState {
    checksum: u32,
    progress: Progress,
    /// The current file's length, and the position after its last data record.
    file: Option<(u64, u64)>,
    has_begun: bool,
}

impl ArchiveState {
    fn count(&mut self, record: ArchiveRecord<'_>) -> Decoded<()> {
        if std::mem::replace(&mut self.has_begun, true)
            == matches!(record, ArchiveRecord::Begin { .. })
        {
            return Err(Malformed("its records are out of order"));
        }
        let (length, passed) = self.file.unwrap_or_default();
        let (reached, file) = match record {
            ArchiveRecord::Begin { total_bytes } => {
                self.progress.total_bytes = total_bytes;
                (0, None)
            }
            ArchiveRecord::File { length: next, .. } if next <= MAX_FILE_BYTES => {
                (length, Some((next, 0)))
            }
            ArchiveRecord::File { .. } => return Err(Malformed("a file is too long")),
            ArchiveRecord::Data { position, bytes } => {
                let end = position.saturating_add(bytes.len() as u64);
                if self.file.is_none()
                    || position < passed
                    || end > length
                    || position % ALIGNMENT as u64 != 0
                {
                    return Err(Malformed("data lies outside its file"));
                }
                (end, Some((length, end)))
            }
            ArchiveRecord::Omission { .. } | ArchiveRecord::End => (length, None),
        };
        self.file = file;
        self.progress.done_bytes = self.progress.done_bytes.saturating_add(reached - passed);
        if record == ArchiveRecord::End {
            // The total also counts the files that turned out to be missing or short.
            self.progress.done_bytes = self.progress.total_bytes;
        }
        Ok(())
    }
}

pub struct ArchiveWriter {
    out: Vec<u8>,
    state: ArchiveState,
}

impl Default for ArchiveWriter {
    fn default() -> Self {
        Self {
            out: [&MAGIC[..], &VERSION.to_le_bytes()].concat(),
            state: ArchiveState::default(),
        }
    }
}

impl ArchiveWriter {
    pub fn add(&mut self, record: ArchiveRecord<'_>) {
        self.state
            .count(record)
            .expect("a backup adds its records in order");
        self.add_encoded(|out| record.put(out));
    }

    pub fn add_encoded(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        let start = self.out.len();
        self.out
            .extend(self.state.checksum.to_le_bytes().into_iter().chain([0; 4]));
        encode(&mut self.out);
        let length = (self.out.len() - start - HEAD_BYTES) as u32;
        self.out[start + 4..start + HEAD_BYTES].copy_from_slice(&length.to_le_bytes());
        // The new checksum covers the previous one, and then replaces it.
        self.state.checksum = crc32c(&self.out[start..]);
        self.out[start..start + 4].copy_from_slice(&self.state.checksum.to_le_bytes());
    }

    pub fn pending_bytes(&self) -> usize {
        self.out.len()
    }

    /// The bytes added since the last call.
    pub fn take(&mut self) -> (Vec<u8>, Progress) {
        (std::mem::take(&mut self.out), self.state.progress)
    }
}

pub struct ArchiveReader<R> {
    input: R,
    position: u64,
    record: Vec<u8>,
    state: ArchiveState,
}

fn damaged(position: u64, what: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Damaged,
        format!("the backup is damaged at byte {position}: {what}. Use another backup"),
    )
}

impl<R: Read> ArchiveReader<R> {
    pub fn open(input: R) -> Result<Self> {
        let mut reader = Self {
            input,
            position: 0,
            record: Vec::new(),
            state: ArchiveState::default(),
        };
        reader.read(MAGIC.len() + 2)?;
        match reader
            .record
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::first_chunk)
            .map(|it| u16::from_le_bytes(*it))
        {
            Some(VERSION) => Ok(reader),
            Some(version) if version > VERSION => {
                let message = format!(
                    "the backup has format version {version}, which is newer than this release \
                     supports; upgrade Tolva"
                );
                Err(Error::new(ErrorKind::Unsupported, message))
            }
            _ => Err(Error::new(
                ErrorKind::Damaged,
                "this is not a Tolva backup; create one with `tolva backup`",
            )),
        }
    }

    /// Adds up to `count` bytes to the record. Returns whether there were that many.
    fn read(&mut self, count: usize) -> Result<bool> {
        let start = self.record.len();
        let outcome = self
            .input
            .by_ref()
            .take(count as u64)
            .read_to_end(&mut self.record);
        self.position += (self.record.len() - start) as u64;
        match outcome {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(Error::new(
                ErrorKind::Io,
                format!(
                    "cannot read the backup beyond byte {}: {error}",
                    self.position
                ),
            )),
            _ => Ok(self.record.len() - start == count),
        }
    }

    fn read_all(&mut self, count: usize) -> Result<()> {
        if self.read(count)? {
            Ok(())
        } else {
            Err(damaged(
                self.position,
                "it is truncated, and has no end marker",
            ))
        }
    }

    /// The next record, and the progress once it is dealt with. Nothing is to be trusted until
    /// `End` has come.
    pub fn next(&mut self) -> Result<(ArchiveRecord<'_>, Progress)> {
        let start = self.position;
        self.record.clear();
        self.read_all(HEAD_BYTES)?;
        let word = |at: usize| {
            u32::from_le_bytes(
                *self.record[at..]
                    .first_chunk()
                    .expect("the head has been read"),
            )
        };
        let checksum = word(0);
        let length = word(4) as usize;
        if length > MAX_RECORD_BYTES {
            return Err(damaged(start, "a record is too long"));
        }
        self.read_all(length)?;
        self.record[..4]
            .copy_from_slice(&std::mem::replace(&mut self.state.checksum, checksum).to_le_bytes());
        if crc32c(&self.record) != checksum {
            return Err(damaged(start, "a record fails its checksum"));
        }
        if self.record.get(HEAD_BYTES) == Some(&END) && self.read(1)? {
            return Err(damaged(
                self.position - 1,
                "there is unexpected data after its end marker",
            ));
        }
        let record = ArchiveRecord::parse(Reader(&self.record[HEAD_BYTES..]))
            .map_err(|what| damaged(start, what))?;
        self.state
            .count(record)
            .map_err(|what| damaged(start, what))?;
        Ok((record, self.state.progress))
    }

    /// Checks the rest of the archive. Returns what it says that it lacks.
    #[cfg(any(feature = "cli", feature = "internals", test))]
    pub fn verify(mut self, mut progress: impl FnMut(Progress)) -> Result<Vec<Omission>> {
        let mut omissions = Vec::new();
        loop {
            let (record, reached) = self.next()?;
            progress(reached);
            match record {
                ArchiveRecord::Omission { name, bytes } => {
                    omissions.push(Omission::of(name, bytes))
                }
                ArchiveRecord::End => return Ok(omissions),
                _ => {}
            }
        }
    }
}
