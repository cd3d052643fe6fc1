//! A quick pass over the fuzz targets with seeded mutations, and the making of their seeds.

use std::fs;
use std::io::Read;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;

use super::{Base, Kind, split_at_state};
use crate::model::codec::{Codec, put_bytes};
use crate::model::ids::Offset;
use crate::storage::ALIGNMENT;
use crate::{
    Broker, Durability, GroupConfig, LeaseOptions, Message, Position, QueueConfig, Selection,
    TopicConfig,
};

type Target = fn(&Base, &[u8]) -> bool;

const TARGETS: [(&str, Target); 9] = [
    ("archive", Base::archive),
    ("catalog", Base::catalog),
    ("checkpoint", Base::checkpoint),
    ("frames", Base::frames),
    ("index", Base::index),
    ("journal", Base::journal),
    ("names", Base::names),
    ("segment", Base::segment),
    ("snapshot", Base::snapshot),
];
const MUTATIONS: u64 = 200;

fn seeds() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds")
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=bytes.len());
    let end = bytes.len().min(at + rng.usize(1..4));
    match rng.u8(..5) {
        0 => drop(bytes.splice(at..at, std::iter::repeat_with(|| rng.u8(..)).take(6))),
        1 => drop(bytes.splice(at..end, [0xff; 9].into_iter().chain([1]))),
        2 => drop(bytes.drain(at..end)),
        _ => bytes[at..end]
            .iter_mut()
            .take(1)
            .for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}

#[test]
fn no_mutation_of_a_real_file_breaks_a_parser() {
    // The published crate has no fuzz/.
    let Ok(archive) = fs::read(seeds().join("base.backup")) else {
        return assert!(!seeds().exists());
    };
    let base = Base::of(&archive);
    for (name, target) in TARGETS {
        let real = fs::read(seeds().join(name).join("real")).unwrap();
        assert!(
            target(&base, &real),
            "the seed of {name} is not sound; has the format changed?"
        );
        // Beside it lie the inputs that have found bugs.
        fs::read_dir(seeds().join(name))
            .unwrap()
            .for_each(|it| _ = target(&base, &fs::read(it.unwrap().path()).unwrap()));
        for seed in 0..MUTATIONS {
            let (mut input, mut rng) = (real.clone(), Rng::with_seed(seed));
            (0..rng.u8(1..4)).for_each(|_| mutate(&mut input, &mut rng));
            assert!(
                catch_unwind(|| target(&base, &input)).is_ok(),
                "{name} failed on seed {seed}"
            );
        }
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
    let (plain, minute) = (
        || Message::new(vec![7; body_bytes]),
        Duration::from_secs(60),
    );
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
    let (directory, mut archive) = (tempfile::TempDir::new().unwrap(), Vec::new());
    let core = crate::runtime::choose_cores(None).unwrap()[0];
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

    let base = Base::of(&archive);
    let payloads = |file, kind, position| base.payloads(file, kind, position);
    let (mut checkpoint, mut index, mut records, mut rest) =
        (Vec::new(), Vec::new(), Vec::new(), &archive[10..]);
    put_bytes(&payloads("checkpoint", Kind::End, 0), &mut checkpoint);
    checkpoint.extend(payloads("checkpoint", Kind::Data, 0));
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
    let (catalog, segment) = (
        payloads("catalog", Kind::Data, 0),
        payloads("segment", Kind::Data, 0),
    );
    let (journal, name) = (
        payloads("journal", Kind::Data, ALIGNMENT),
        base.first("journal").to_string(),
    );
    let state = split_at_state(&payloads("checkpoint", Kind::Data, 0))[1].to_vec();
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
