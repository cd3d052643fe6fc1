//! The fuzz targets' entry points, one for each parser of what lies on disk.
//!
//! Each starts from a real data directory, and most put their input in place of one file's content,
//! in frames with valid checksums. So the input reaches the decoders, and what it decodes to meets
//! the rest of the directory.

mod memory;
mod oracle;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::FutureExt;

use self::memory::{Files, MemoryDisk};
use crate::model::codec::{Reader, put_bytes};
use crate::model::ids::{Offset, PartitionId};
use crate::storage::parsers::{ArchiveWriter, FrameHeader, FrameKind, Identity};
use crate::storage::{ALIGNMENT, ArchiveReader, Catalog, FileName, FrameBuffer, Segment, restore};

/// A data directory to start from.
pub struct SeedDirectory {
    files: Files,
    salt: u64,
}

fn finish<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().expect("a disk in memory never waits")
}

/// Each target returns whether its input was valid, and panics if it has found a bug.
impl SeedDirectory {
    /// The directory that a backup restores to.
    pub fn of(archive: &[u8]) -> Self {
        let disk = MemoryDisk::default();
        finish(restore(&disk.dir(), archive, drop))
            .expect("the backup is sound, and of today's format");
        let salt = finish(Catalog::read(&disk.dir()))
            .expect("it has been verified")
            .generation
            .salt;
        Self {
            files: disk.0.take(),
            salt,
        }
    }

    /// The input is the catalog's records.
    pub fn catalog(&self, input: &[u8]) -> bool {
        self.examine_with(self.first("catalog"), 0, &[(FrameKind::Data, input)])
    }

    /// The input is a checkpoint's `End` payload, after its length, and then its parts, with
    /// snapshots in them.
    pub fn checkpoint(&self, input: &[u8]) -> bool {
        let mut input = Reader(input);
        let end = input.bytes().unwrap_or_default();
        self.examine_with(
            self.first("checkpoint"),
            0,
            &[(FrameKind::Data, input.0), (FrameKind::End, end)],
        )
    }

    /// The input is the state in a checkpoint's first snapshot.
    pub fn snapshot(&self, input: &[u8]) -> bool {
        let parts = self.payloads("checkpoint", FrameKind::Data, 0);
        let end = self.payloads("checkpoint", FrameKind::End, 0);
        let [before, _, after] = split_at_state(&parts);
        let mut parts = before.to_vec();
        put_bytes(input, &mut parts);
        parts.extend(after);
        self.examine_with(
            self.first("checkpoint"),
            0,
            &[(FrameKind::Data, &parts), (FrameKind::End, &end)],
        )
    }

    /// The input is a journal's entries, which are replayed.
    pub fn journal(&self, input: &[u8]) -> bool {
        self.examine_with(
            self.first("journal"),
            ALIGNMENT,
            &[(FrameKind::Data, input)],
        )
    }

    /// The input is a segment's blocks.
    pub fn segment(&self, input: &[u8]) -> bool {
        self.examine_with(self.first("segment"), 0, &[(FrameKind::Data, input)])
    }

    /// The input is a segment's index. The directory must stay valid whatever the index holds.
    pub fn index(&self, input: &[u8]) -> bool {
        let name = FileName::parse(
            &self
                .first("segment")
                .to_string()
                .replace("segment", "index"),
        );
        assert!(self.examine_with(
            name.expect("each segment has an index"),
            0,
            &[(FrameKind::Data, input)]
        ));
        true
    }

    /// The input is a list of ways to damage files and frames, of six bytes each.
    pub fn frames(&self, input: &[u8]) -> bool {
        let mut files = self.files.clone();
        for &[damage, file, page, low, high, value] in input.as_chunks().0.iter().take(16) {
            let name = self
                .files
                .keys()
                .nth(usize::from(file) % self.files.len())
                .expect("it is in range");
            let Some(bytes) = files.get_mut(name).filter(|bytes| !bytes.is_empty()) else {
                continue;
            };
            let start = usize::from(page) % bytes.len().div_ceil(ALIGNMENT) * ALIGNMENT;
            let number = usize::from(u16::from_le_bytes([low, high]));
            let at = (start + number % ALIGNMENT).min(bytes.len() - 1);
            match damage % 8 {
                0 => drop(files.remove(name)),
                1 => bytes.truncate(at),
                2 => bytes[start..=at].fill(value),
                // A header that passes its checksum, and may claim more payload than follows.
                3 => {
                    let kind =
                        [FrameKind::Data, FrameKind::Seal, FrameKind::End][usize::from(value) % 3];
                    let name = FileName::parse(name).expect("it was restored");
                    let frame =
                        self.frame(name, start, kind, &vec![0; number], u64::from(value) << 10);
                    bytes[start..]
                        .iter_mut()
                        .zip(&frame[..ALIGNMENT])
                        .for_each(|(old, new)| *old = *new);
                }
                _ => bytes[at] ^= value,
            }
        }
        examine(files)
    }

    /// The input is the name of one more file, a copy of a segment.
    pub fn names(&self, input: &[u8]) -> bool {
        let text = String::from_utf8_lossy(input).into_owned();
        let Some(name) = FileName::parse(&text) else {
            return false;
        };
        assert_eq!(name.to_string(), text);
        let mut files = self.files.clone();
        files
            .entry(text)
            .or_insert_with(|| self.files[&self.first("segment").to_string()].clone());
        let is_valid = examine(files.clone());
        // Without a catalog, a repair has only the file names.
        files.remove("catalog");
        examine(files);
        is_valid
    }

    /// The input is read as an archive, and as an archive's records, each after its length.
    pub fn archive(&self, input: &[u8]) -> bool {
        ArchiveReader::open(input)
            .and_then(|archive| archive.verify(drop))
            .ok();
        let mut input = Reader(input);
        let mut archive = ArchiveWriter::default();
        let disk = MemoryDisk::default();
        while let Ok(record) = input.bytes() {
            archive.add_encoded(|out| out.extend_from_slice(record));
        }
        let outcome = finish(restore(&disk.dir(), &archive.take().0[..], drop));
        match &outcome {
            Ok(omissions) => assert!(examine(disk.0.take()) || !omissions.is_empty()),
            Err(_) => assert!(disk.0.borrow().is_empty()),
        }
        outcome.is_ok()
    }

    fn first(&self, kind: &str) -> FileName {
        let name = self.files.keys().find(|name| name.ends_with(kind));
        name.and_then(|name| FileName::parse(name))
            .expect("the backup has a file of each kind")
    }

    /// The payloads of a file's frames of one kind, from `position` on.
    fn payloads(&self, file: &str, kind: FrameKind, position: usize) -> Vec<u8> {
        let name = self.first(file);
        let bytes = &self.files[&name.to_string()];
        let payload_at = |at: usize| {
            let header =
                FrameHeader::parse(&bytes[at..], Identity::of(name, self.salt), at as u64)?;
            header.payload(&bytes[at..]).filter(|_| header.kind == kind)
        };
        Vec::from_iter(
            (position..bytes.len())
                .step_by(ALIGNMENT)
                .filter_map(payload_at),
        )
        .concat()
    }

    fn frame(
        &self,
        name: FileName,
        position: usize,
        kind: FrameKind,
        payload: &[u8],
        synced: u64,
    ) -> Vec<u8> {
        let mut frame = FrameBuffer::default();
        frame.out().extend_from_slice(payload);
        frame
            .finish(kind, Identity::of(name, self.salt), position as u64, synced)
            .to_vec()
    }

    /// Examines the directory with `frames` in place of all that one file has from `position` on.
    fn examine_with(&self, name: FileName, position: usize, frames: &[(FrameKind, &[u8])]) -> bool {
        let mut files = self.files.clone();
        let bytes = files.entry(name.to_string()).or_default();
        let length = bytes.len();
        bytes.truncate(position);
        frames.iter().for_each(|&(kind, payload)| {
            bytes.extend(self.frame(name, bytes.len(), kind, payload, 0))
        });
        bytes.resize(length.max(bytes.len()), 0);
        examine(files)
    }
}

/// A checkpoint's parts up to the first snapshot's state, that state, and the rest.
fn split_at_state(parts: &[u8]) -> [&[u8]; 3] {
    let mut rest = Reader(parts);
    rest.get::<(u8, ((PartitionId, Offset), Vec<Segment>))>()
        .expect("a checkpoint starts with a partition");
    [
        &parts[..parts.len() - rest.0.len()],
        rest.bytes().expect("it has been verified"),
        rest.0,
    ]
}

fn examine(files: Files) -> bool {
    finish(oracle::examine(
        &MemoryDisk(Rc::new(RefCell::new(files))).dir(),
    ))
}
