//! Every kind of record that can be read is in one of the data directories under `tests/fixtures`.
//!
//! The kinds are found by asking the readers, so a new one fails this test until a new fixture
//! holds it. `tests/interop/stored` writes the fixtures, and checks what they mean.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::catalog::{CatalogRecord, Generation};
use super::checkpoint::{Part, read_parts};
use super::frame::{FORMAT_VERSION, FrameHeader, FrameKind, Identity};
use super::journal::{JournalPosition, read_batch};
use super::names::FileName;
use super::recovery::LogRecovery;
use super::segment::read_blocks;
use crate::model::codec::{Codec, Decoded, Reader};
use crate::model::packed::{Attributes, FRAMING_BYTES, HAS_ATTRIBUTES, Packed};
use crate::partition::{Block, Entry, Record};
use crate::router::ExchangeChange;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

#[test]
fn current_format_has_a_fixture() {
    let folder = Path::new(FIXTURES).join(format!("format-{FORMAT_VERSION}"));
    assert!(
        folder.is_dir(),
        "run `tests/interop/run stored write {}`",
        folder.display()
    );
}

#[test]
fn every_kind_of_record_is_in_a_fixture() {
    let mut kinds = RecordKinds::default();
    for fixture in fs::read_dir(FIXTURES).unwrap() {
        let folder = fixture.unwrap().path();
        kinds.count_directory(&unpack(&folder.join("stored.tar.gz")).path().join("data"));
        if !folder.ends_with("format-1") {
            let nodes = unpack(&folder.join("cluster.tar.gz"));
            kinds.count_directory(&nodes.path().join("127.76.0.1"));
        }
    }
    assert!(!kinds.0.is_empty(), "the fixtures hold nothing");
    for (family, Kinds { readable, found }) in kinds.0 {
        assert_eq!(
            found, readable,
            "each kind of {family} needs a scene in tests/interop/stored, and a new fixture"
        );
    }
}

fn unpack(archive: &Path) -> tempfile::TempDir {
    let unpacked = tempfile::tempdir().unwrap();
    let mut command = Command::new("tar");
    command.arg("-xzf").arg(archive).arg("-C");
    let status = command.arg(unpacked.path()).status().unwrap();
    assert!(status.success(), "{} cannot be unpacked", archive.display());
    unpacked
}

/// The tags or names of one family of records.
struct Kinds {
    readable: BTreeSet<String>,
    found: BTreeSet<String>,
}

#[derive(Default)]
struct RecordKinds(BTreeMap<&'static str, Kinds>);

impl RecordKinds {
    /// Counts only what a start would read.
    fn count_directory(&mut self, path: &Path) {
        let Generation {
            epoch,
            shards,
            salt,
            ..
        } = self.count_catalog(path);
        let is_member = path.join(FileName::Node.to_string()).exists();
        for shard in 0..shards {
            let logs = crate::cluster::blank_logs();
            let mut checkpoint = frames(path, FileName::Checkpoint { epoch, shard }, salt, 0);
            let from: JournalPosition = Reader(&checkpoint.pop().unwrap()).get().unwrap();
            for payload in checkpoint {
                let counted = read_parts(&payload, |part| {
                    if let Part::RaftGroup(state) = part {
                        logs.restore(state)?;
                    }
                    self.count_part(path, salt, part);
                    Ok(())
                });
                counted.unwrap();
            }
            for payload in frames(
                path,
                FileName::Journal {
                    epoch,
                    shard,
                    number: from.number,
                },
                salt,
                from.byte,
            ) {
                let mut count = |entry: Entry| {
                    self.count_record(&entry.record);
                    Ok(())
                };
                match is_member {
                    true => logs.replay(&payload, &mut count).unwrap(),
                    false => read_batch(&payload, count).unwrap(),
                }
            }
        }
    }

    fn count_catalog(&mut self, path: &Path) -> Generation {
        let lines = frames(path, FileName::Catalog, 0, 0).concat();
        let mut generation = None;
        for line in str::from_utf8(&lines).unwrap().lines() {
            let json: Value = serde_json::from_str(line).unwrap();
            self.note_variant::<CatalogRecord>(&json);
            match serde_json::from_str::<CatalogRecord>(line).unwrap() {
                CatalogRecord::Exchange(_) => {
                    self.note_variant::<ExchangeChange>(&json["exchange"]["change"])
                }
                CatalogRecord::Generation(found) => generation = Some(found),
                _ => {}
            }
        }
        generation.expect("a catalog has a generation")
    }

    fn count_part(&mut self, path: &Path, salt: u64, part: Part<'_>) {
        let tag = match part {
            Part::Partition { id, segments, .. } => {
                for payload in segments
                    .iter()
                    .flat_map(|segment| frames(path, segment.name(id), salt, 0))
                {
                    read_blocks(&payload)
                        .unwrap()
                        .iter()
                        .for_each(|block| self.count_block(block));
                }
                1
            }
            Part::Block(block) => {
                self.count_block(&block);
                2
            }
            Part::Dedupe(_) => 3,
            Part::PreparedWrite(_) => 4,
            Part::TransactionRecord(_) => 5,
            Part::Clock(_) => 6,
            Part::TimeIndex(_) => 7,
            Part::RemovedUntil(_) => 8,
            Part::Positions(_) => 9,
            Part::Extents(_) => 10,
            Part::RaftGroup(_) => 11,
            Part::Moved(_) => 12,
            Part::OpenTransactions(_) => 13,
            Part::Compaction(_) => 14,
        };
        self.note_tag("checkpoint part", tag, |tag| {
            knows_tag(read_parts(&[tag], |_| Ok(())))
        });
    }

    fn count_record(&mut self, record: &Record) {
        self.note_encoded(record);
        match record {
            Record::Append { block, .. } => self.count_block(block),
            Record::Retain { retention } => self.note_encoded(retention),
            Record::Requeue { why, .. } => self.note_encoded(why),
            Record::Settle { outcome, .. } => self.note_encoded(outcome),
            Record::Move { cause, .. } => self.note_encoded(cause),
            Record::Evict { cause, .. } => self.note_encoded(cause),
            Record::StoreTransaction { transaction } => self.note_encoded(&transaction.stage),
            _ => {}
        }
    }

    fn count_block(&mut self, block: &Block) {
        for (_, message) in block.iter() {
            for flag in (0..8)
                .map(|bit| 1u8 << bit)
                .filter(|flag| message.flags() & flag != 0)
            {
                self.note_tag("message flag", flag, knows_flag);
            }
            let Some(attributes) = message.attributes() else {
                continue;
            };
            attribute_tags(message)
                .into_iter()
                .for_each(|tag| self.note_tag("attribute", tag, knows_attribute));
            attributes
                .decode_headers()
                .iter()
                .for_each(|(_, value)| self.note_encoded(value));
            attributes
                .decode_deaths()
                .0
                .iter()
                .for_each(|death| self.note_encoded(&death.cause));
        }
    }

    /// For an enum whose encoding starts with its tag.
    fn note_encoded<T: Codec>(&mut self, value: &T) {
        let mut encoded = Vec::new();
        value.put(&mut encoded);
        self.note_tag(type_name::<T>(), encoded[0], |tag| {
            knows_tag(Reader(&[tag]).get::<T>())
        });
    }

    fn note_tag(&mut self, family: &'static str, tag: u8, is_readable: impl Fn(u8) -> bool) {
        let readable = || {
            (0..=u8::MAX)
                .filter(|tag| is_readable(*tag))
                .map(|tag| tag.to_string())
                .collect()
        };
        self.note(family, tag.to_string(), readable);
    }

    /// For an enum in JSON. Serde lists the variants when it meets an unknown one, which here is
    /// the empty name.
    fn note_variant<T: DeserializeOwned>(&mut self, json: &Value) {
        let name = json
            .as_str()
            .or_else(|| Some(json.as_object()?.keys().next()?.as_str()))
            .unwrap();
        self.note(type_name::<T>(), name.to_owned(), || {
            let refusal = serde_json::from_str::<T>(r#""""#)
                .err()
                .unwrap()
                .to_string();
            refusal
                .split('`')
                .skip(3)
                .step_by(2)
                .map(str::to_owned)
                .collect()
        });
    }

    fn note(
        &mut self,
        family: &'static str,
        kind: String,
        readable: impl FnOnce() -> BTreeSet<String>,
    ) {
        let kinds = self.0.entry(family).or_insert_with(|| Kinds {
            readable: readable(),
            found: BTreeSet::new(),
        });
        kinds.found.insert(kind);
    }
}

/// The payloads of a file's frames, from `position` on.
fn frames(directory: &Path, name: FileName, salt: u64, mut position: u64) -> Vec<Vec<u8>> {
    let bytes = fs::read(directory.join(name.to_string())).unwrap();
    let mut payloads = Vec::new();
    while let Some(rest) = bytes.get(position as usize..)
        && let Some(header) = FrameHeader::parse(rest, Identity::of(name, salt), position)
        && header.kind != FrameKind::Seal
    {
        payloads.push(
            header
                .payload(rest)
                .expect("a fixture has no torn frame")
                .to_vec(),
        );
        position += header.frame_bytes() as u64;
    }
    payloads
}

fn attribute_tags(message: Packed<'_>) -> Vec<u8> {
    let mut rest =
        Reader(&message.as_bytes()[FRAMING_BYTES + message.key().map_or(0, <[u8]>::len)..]);
    let length = u32::from_le_bytes(rest.array().unwrap());
    let mut fields = Reader(rest.take(length as usize).unwrap());
    let mut tags = Vec::new();
    while !fields.is_empty() {
        tags.push(fields.get::<u8>().unwrap());
        fields.bytes().unwrap();
    }
    tags
}

/// Judges the outcome of reading a tag with nothing after it.
fn knows_tag<T>(outcome: Decoded<T>) -> bool {
    outcome
        .err()
        .is_none_or(|malformed| !malformed.0.starts_with("unknown kind of"))
}

fn knows_flag(flag: u8) -> bool {
    flag.is_power_of_two() && Packed::trusted(&bare_message(flag, &[])).check().is_ok()
}

/// An unknown attribute is skipped. A known one with an empty value is either kept or refused.
fn knows_attribute(tag: u8) -> bool {
    let bytes = bare_message(HAS_ATTRIBUTES, &[tag, 0]);
    let parsed = Packed::parse(&mut Reader(&bytes));
    !parsed.is_ok_and(|message| message.attributes() == Some(Attributes::default()))
}

fn bare_message(flags: u8, attributes: &[u8]) -> Vec<u8> {
    let length = (FRAMING_BYTES + size_of::<u32>() + attributes.len()) as u32;
    [
        &length.to_le_bytes()[..],
        &[flags, 0, 0],
        &(attributes.len() as u32).to_le_bytes(),
        attributes,
    ]
    .concat()
}
