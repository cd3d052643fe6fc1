//! Partitions, groups, bindings and schemas, against the memory budget.

use tolva::{
    Binding, Broker, ErrorKind, ExchangeConfig, ExchangeKind, GroupConfig, Message, QueueConfig,
    Schema, TopicConfig,
};

use crate::support::{Data, assert_fails, builder, eventually};

#[test]
fn the_catalog_takes_half_of_the_budget_at_most_and_gives_it_back() {
    type Create<'a> = &'a dyn Fn(&Broker, usize) -> tolva::Result<()>;
    let partitions: Create = &|broker, index| {
        let config = QueueConfig::default().partitions(1024);
        broker.queue(&format!("q{index}"), config).map(drop)
    };
    let groups: Create = &|broker, index| {
        let topic = broker.topic("t", TopicConfig::default().partitions(256))?;
        topic
            .group(&index.to_string(), GroupConfig::default())
            .map(drop)
    };
    let bindings: Create = &|broker, index| {
        broker.topic("t", TopicConfig::default())?;
        let exchange = broker.exchange("x", ExchangeConfig::new(ExchangeKind::Topic))?;
        let pattern = index.to_string() + &".a".repeat(120);
        exchange.bind(Binding::topic("t").key(pattern)).map(drop)
    };
    let schemas: Create = &|broker, index| {
        let topic = broker.topic(&format!("t{index}"), TopicConfig::default())?;
        topic
            .add_schema(Schema::json_schema(r#"{"pattern": "^a+$"}"#))
            .map(drop)
    };
    let cases = [partitions, groups, bindings, schemas];
    for create in &cases[..if cfg!(feature = "schemas") { 4 } else { 3 }] {
        let broker = builder().memory_bytes(16 << 20).open().unwrap();
        let used = || broker.stats().unwrap().memory.used_bytes;
        let refused = (0..1000).find_map(|index| create(&broker, index).err());
        assert_fails(Err::<(), _>(refused.unwrap()), ErrorKind::Full, "half");
        assert!((5 << 20..9 << 20).contains(&used()), "{}", used());

        let jobs = broker.queue("jobs", QueueConfig::default()).unwrap();
        jobs.producer()
            .publish(Message::new("still served"))
            .unwrap();
        for topic in broker.topics("", 1000) {
            topic.delete().unwrap();
        }
        eventually(|| used() == 0);
    }
}

#[test]
fn a_catalog_that_is_too_large_for_a_lowered_budget_opens_and_serves() {
    let data = Data::new();
    let broker = data.open();
    let config = QueueConfig::default().partitions(1024);
    for index in 0..10 {
        broker.queue(&format!("q{index}"), config.clone()).unwrap();
    }
    broker.close().unwrap();

    let broker = data.builder().memory_bytes(16 << 20).open().unwrap();
    let queue = broker.queue("q0", config.clone()).unwrap();
    queue.producer().publish(Message::new("served")).unwrap();
    assert_eq!(queue.consumer().unwrap().recv().unwrap().body(), b"served");
    assert_fails(broker.queue("more", config), ErrorKind::Full, "raise");
}
