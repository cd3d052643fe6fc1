//! Runs each fuzz target on a few random mutations of its seed. An ignored test writes the seeds.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;

use super::{FrameKind, SeedDirectory, split_at_state};
use crate::model::codec::{Codec, put_bytes};
use crate::model::ids::Offset;
use crate::model::property;
use crate::storage::ALIGNMENT;
use crate::{
    Broker, Durability, GroupConfig, LeaseOptions, Message, Position, QueueConfig, Selection,
    TopicConfig,
};

type Target = fn(&SeedDirectory, &[u8]) -> bool;

const TARGETS: [(&str, Target); 9] = [
    ("archive", SeedDirectory::archive),
    ("catalog", SeedDirectory::catalog),
    ("checkpoint", SeedDirectory::checkpoint),
    ("frames", SeedDirectory::frames),
    ("index", SeedDirectory::index),
    ("journal", SeedDirectory::journal),
    ("names", SeedDirectory::names),
    ("segment", SeedDirectory::segment),
    ("snapshot", SeedDirectory::snapshot),
];
const MUTATIONS: u32 = 200;

fn seeds() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds")
}

#[derive(Clone, Debug)]
enum Mutation {
    FlipBit(u8),
    Remove {
        count: usize,
    },
    Insert([u8; 6]),
    /// Replaces bytes with the varint of `u64::MAX`.
    LargestNumber {
        count: usize,
    },
}

impl Mutation {
    fn any() -> impl Strategy<Value = Self> {
        prop_oneof![
            2 => (0..8_u8).prop_map(Self::FlipBit),
            1 => (1..4_usize).prop_map(|count| Self::Remove { count }),
            1 => any::<[u8; 6]>().prop_map(Self::Insert),
            1 => (1..4_usize).prop_map(|count| Self::LargestNumber { count }),
        ]
    }

    fn apply(&self, bytes: &mut Vec<u8>, at: usize) {
        let span = |count: usize| at.min(bytes.len())..bytes.len().min(at + count);
        let (replaced, new) = match *self {
            Self::FlipBit(bit) => {
                let flipped = bytes.get(at).map(|byte| byte ^ 1 << bit);
                (span(1), Vec::from_iter(flipped))
            }
            Self::Remove { count } => (span(count), Vec::new()),
            Self::Insert(new) => (span(0), new.to_vec()),
            Self::LargestNumber { count } => (span(count), [&[0xff; 9][..], &[1]].concat()),
        };
        bytes.splice(replaced, new);
    }
}

#[test]
fn no_mutation_of_a_real_file_breaks_a_parser() {
    // The published crate has no fuzz/.
    let Ok(archive) = fs::read(seeds().join("base.backup")) else {
        return assert!(!seeds().exists());
    };
    let base = SeedDirectory::of(&archive);
    for (name, target) in TARGETS {
        let real = fs::read(seeds().join(name).join("real")).unwrap();
        assert!(
            target(&base, &real),
            "the seed of {name} is not sound; has the format changed?"
        );
        // The other files in the folder are inputs that once found bugs.
        fs::read_dir(seeds().join(name))
            .unwrap()
            .for_each(|it| _ = target(&base, &fs::read(it.unwrap().path()).unwrap()));
        println!("mutating the seed of {name}");
        let mutations = vec((0..=real.len(), Mutation::any()), 1..4);
        property::check(MUTATIONS, mutations, |mutations| {
            let mut input = real.clone();
            for (at, mutation) in mutations {
                mutation.apply(&mut input, at);
            }
            target(&base, &input);
        });
    }
}

/// Uses most kinds of record and attribute.
fn use_everything(broker: &Broker, body_bytes: usize) -> crate::Result<()> {
    let jobs = broker.queue("jobs", QueueConfig::default().max_attempts(Some(1)))?;
    let events = broker.topic(
        "events",
        TopicConfig::stream()
            .durability(Durability::Write)
            .max_messages(2),
    )?;
    let audit = events.group("audit", GroupConfig::default())?;
    let plain = || Message::new(vec![7; body_bytes]);
    let minute = Duration::from_secs(60);
    let keyed = || plain().ordering_key("key").header("trace", "1");
    let unusual = plain()
        .priority(3)
        .tenant("a")
        .ttl(minute)
        .dedupe_key(body_bytes.to_string());
    for message in [
        plain(),
        plain(),
        plain(),
        keyed(),
        keyed(),
        unusual,
        plain().delay(minute),
    ] {
        jobs.producer().publish(message)?;
    }
    (0..3).try_for_each(|_| events.producer().publish(Message::new("event")).map(drop))?;
    let mut leased = jobs.consumer()?.lease(LeaseOptions::new(4))?.into_iter();
    leased.next().unwrap().nack()?.wait()?;
    leased.next().unwrap().ack()?.wait()?;
    leased.next().unwrap().release()?.wait()?;
    jobs.consumer()?
        .extend(leased.next().unwrap().into_receipt(), minute)?
        .wait()?;
    while jobs.replay(Selection::all())? == 0 {}
    audit.purge()?;
    audit.seek(Position::Earliest)
}

#[test]
#[ignore = "it rewrites fuzz/seeds, which only a change of format calls for"]
fn write_seeds() {
    let directory = tempfile::TempDir::new().unwrap();
    let mut archive = Vec::new();
    let core = crate::runtime::default_cores(1, true)[0];
    let open = || {
        Broker::builder()
            .data_dir(directory.path())
            .cores([core])
            .journal_bytes(256 << 10)
            .open()
            .unwrap()
    };
    use_everything(&open(), 100).unwrap();
    let broker = open();
    use_everything(&broker, 4).unwrap();
    broker.backup().unwrap().read_to_end(&mut archive).unwrap();

    let base = SeedDirectory::of(&archive);
    let payloads = |file, kind, position| base.payloads(file, kind, position);
    let mut checkpoint = Vec::new();
    let mut index = Vec::new();
    let mut records = Vec::new();
    let mut rest = &archive[10..];
    put_bytes(&payloads("checkpoint", FrameKind::End, 0), &mut checkpoint);
    checkpoint.extend(payloads("checkpoint", FrameKind::Data, 0));
    (vec![(Offset::ZERO, 0_u64)], ALIGNMENT as u64).put(&mut index);
    while let Some([_, _, _, _, length @ ..]) =
        rest.split_off(..8).and_then(|head| head.first_chunk::<8>())
    {
        put_bytes(
            rest.split_off(..u32::from_le_bytes(*length) as usize)
                .unwrap(),
            &mut records,
        );
    }
    let catalog = payloads("catalog", FrameKind::Data, 0);
    let segment = payloads("segment", FrameKind::Data, 0);
    let journal = payloads("journal", FrameKind::Data, ALIGNMENT);
    let name = base.first("journal").to_string();
    let state = split_at_state(&payloads("checkpoint", FrameKind::Data, 0))[1].to_vec();
    let inputs = [
        records,
        catalog,
        checkpoint,
        vec![4, 0, 0, 40, 0, 0],
        index,
        journal,
        name.into(),
        segment,
        state,
    ];
    for ((target, _), input) in TARGETS.into_iter().zip(inputs) {
        fs::create_dir_all(seeds().join(target)).unwrap();
        fs::write(seeds().join(target).join("real"), input).unwrap();
    }
    fs::write(seeds().join("base.backup"), archive).unwrap();
}
