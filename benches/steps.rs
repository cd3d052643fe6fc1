//! The hot steps of one shard, per message. Run with `cargo bench --features internals --bench steps`.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tolva::internals::steps::{Steps, pack};
use tolva::{Durability, Message};

const BATCH: usize = 256;

fn messages(dress: impl Fn(Message, usize) -> Message) -> Vec<Message> {
    (0..BATCH).map(|number| dress(Message::new(vec![7; 100]), number)).collect()
}

fn packed(messages: &[Message]) -> Vec<u8> {
    let mut batch = Vec::new();
    pack(messages, &mut batch);
    batch
}

fn kinds() -> [(&'static str, Vec<Message>); 4] {
    [
        ("plain", messages(|message, _| message)),
        ("keyed", messages(|message, number| message.ordering_key(number.to_le_bytes()))),
        ("prioritised", messages(|message, number| message.priority(number as u8))),
        ("tenants", messages(|message, number| message.tenant(format!("tenant-{}", number % 16)))),
    ]
}

fn packing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pack");
    group.throughput(Throughput::Elements(BATCH as u64));
    for (kind, messages) in kinds() {
        let mut batch = Vec::new();
        group.bench_function(kind, |bencher| bencher.iter(|| pack(black_box(&messages), &mut batch)));
    }
}

fn cycle(steps: &mut Steps, batch: &[u8]) -> u32 {
    steps.append(batch);
    assert_eq!(steps.lease(BATCH), BATCH);
    steps.ack();
    steps.journal()
}

fn publish_lease_ack(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("publish, lease, ack");
    group.throughput(Throughput::Elements(BATCH as u64));
    for (kind, messages) in kinds() {
        for (name, durability) in [("memory", Durability::Memory), ("journalled", Durability::Fsync)] {
            let (mut steps, batch) = (Steps::new(durability), packed(&messages));
            group.bench_function(BenchmarkId::new(kind, name), |bencher| bencher.iter(|| cycle(&mut steps, &batch)));
        }
    }
}

/// The cost of other keys' messages must not depend on how many are stuck behind one key.
fn past_a_stuck_key(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("past a stuck key");
    group.throughput(Throughput::Elements(BATCH as u64));
    let stuck = packed(&messages(|message, _| message.ordering_key("stuck")));
    let others = packed(&messages(|message, number| message.ordering_key(number.to_le_bytes())));
    for backlog in [1000_usize, 100_000, 1_000_000] {
        let mut steps = Steps::new(Durability::Memory);
        (0..backlog.div_ceil(BATCH)).for_each(|_| steps.append(&stuck));
        assert_eq!(steps.lease(BATCH), 1);
        group.bench_function(BenchmarkId::from_parameter(backlog), |bencher| {
            bencher.iter(|| cycle(&mut steps, &others))
        });
    }
}

criterion_group!(benches, packing, publish_lease_ack, past_a_stuck_key);
criterion_main!(benches);
