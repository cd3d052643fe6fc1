//! The hot steps of one shard, per message. Run with `cargo bench --features internals --bench
//! steps`.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tolva::internals::routing::BoundExchange;
use tolva::internals::steps::{Steps, pack};
use tolva::{Binding, Durability, ExchangeKind, Message};

const BATCH: usize = 256;

fn messages(decorate: impl Fn(Message, usize) -> Message) -> Vec<Message> {
    (0..BATCH)
        .map(|number| decorate(Message::new(vec![7; 100]), number))
        .collect()
}

fn packed(messages: &[Message]) -> Vec<u8> {
    let mut batch = Vec::new();
    pack(messages, &mut batch);
    batch
}

fn kinds() -> [(&'static str, Vec<Message>); 4] {
    [
        ("plain", messages(|message, _| message)),
        (
            "keyed",
            messages(|message, number| message.ordering_key(number.to_le_bytes())),
        ),
        (
            "prioritised",
            messages(|message, number| message.priority(number as u8)),
        ),
        (
            "tenants",
            messages(|message, number| message.tenant(format!("tenant-{}", number % 16))),
        ),
    ]
}

fn packing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pack");
    group.throughput(Throughput::Elements(BATCH as u64));
    for (kind, messages) in kinds() {
        let mut batch = Vec::new();
        group.bench_function(kind, |bencher| {
            bencher.iter(|| pack(black_box(&messages), &mut batch))
        });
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
        for (name, durability) in [
            ("memory", Durability::Memory),
            ("journalled", Durability::Fsync),
        ] {
            let mut steps = Steps::new(durability);
            let batch = packed(&messages);
            group.bench_function(BenchmarkId::new(kind, name), |bencher| {
                bencher.iter(|| cycle(&mut steps, &batch))
            });
        }
    }
}

/// The cost of other keys' messages must not depend on how many are stuck behind one key.
fn past_a_stuck_key(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("past a stuck key");
    group.throughput(Throughput::Elements(BATCH as u64));
    let stuck = packed(&messages(|message, _| message.ordering_key("stuck")));
    let others = packed(&messages(|message, number| {
        message.ordering_key(number.to_le_bytes())
    }));
    for backlog in [1000_usize, 100_000, 1_000_000] {
        let mut steps = Steps::new(Durability::Memory);
        (0..backlog.div_ceil(BATCH)).for_each(|_| steps.append(&stuck));
        assert_eq!(steps.lease(BATCH), 1);
        group.bench_function(BenchmarkId::from_parameter(backlog), |bencher| {
            bencher.iter(|| cycle(&mut steps, &others))
        });
    }
}

/// Binding number 7 is the one that the message matches.
fn binding(shape: &str, number: usize) -> Binding {
    let binding = Binding::topic(format!("queue-{number}"));
    match shape {
        "direct" => binding.key(format!("order.eu.{number}.paid")),
        "topic" => binding.key(format!("order.*.{number}.#")),
        "full of #" => binding.key(format!("#.order.#.#.*.#.{number}.#.*.#")),
        _ => binding
            .header("event", "paid")
            .header("shop", number as i64),
    }
}

/// Neither routing nor a change may cost much more among many bindings than among few.
fn exchange(criterion: &mut Criterion) {
    use ExchangeKind::{Direct, Headers, Topic};
    let mut group = criterion.benchmark_group("exchange");
    let headers = [
        ("event".to_owned(), "paid".into()),
        ("shop".to_owned(), 7.into()),
    ];
    for (shape, kind) in [
        ("direct", Direct),
        ("topic", Topic),
        ("full of #", Topic),
        ("headers", Headers),
    ] {
        for count in [10, 100_000] {
            let exchange =
                BoundExchange::new(kind, (0..count).map(|number| binding(shape, number)));
            group.bench_function(
                BenchmarkId::new(format!("route, {shape}"), count),
                |bencher| {
                    bencher.iter(|| {
                        assert_eq!(exchange.route(black_box("order.eu.7.paid"), &headers), 1)
                    })
                },
            );
            group.bench_function(
                BenchmarkId::new(format!("bind, {shape}"), count),
                |bencher| bencher.iter(|| exchange.clone().bind(binding(shape, count))),
            );
        }
    }
}

/// The worst cases, in which a pattern fits in every way except for its last word.
fn near_misses(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("exchange, near misses");
    let spell = |number: usize| {
        String::from_iter((0..17).map(|bit| if number >> bit & 1 == 0 { "a." } else { "#." }))
    };
    let cases = [
        ("the longest", vec!["#.a.".repeat(63)], 128),
        ("100000", (0..100_000).map(spell).collect(), 8),
    ];
    for (name, patterns, words) in cases {
        let bindings = patterns
            .into_iter()
            .map(|pattern| Binding::topic("queue").key(pattern + "b"));
        let exchange = BoundExchange::new(ExchangeKind::Topic, bindings);
        let key = vec!["a"; words].join(".");
        group.bench_function(name, |bencher| {
            bencher.iter(|| assert_eq!(exchange.route(black_box(&key), &[]), 0))
        });
    }
}

criterion_group!(
    benches,
    packing,
    publish_lease_ack,
    past_a_stuck_key,
    exchange,
    near_misses
);
criterion_main!(benches);
