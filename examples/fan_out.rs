//! Publishes each event once and delivers it to three groups. Two groups receive every order, and
//! the third receives only some orders.
//!
//! Run it with `cargo run --example fan_out`.

use tolva::{
    Binding, Broker, ErrorKind, ExchangeConfig, ExchangeKind, GroupConfig, Message, QueueConfig,
    TopicConfig,
};

fn main() -> tolva::Result<()> {
    let broker = Broker::builder().open()?;

    // Groups that need the same messages share a topic, which stores each message only once.
    let orders = broker.topic("orders", TopicConfig::default())?;
    let billing = orders.group("billing", GroupConfig::default())?;
    let analytics = orders.group("analytics", GroupConfig::default())?;
    let shipping = broker.queue("shipping", QueueConfig::default())?;

    let events = broker.exchange("events", ExchangeConfig::new(ExchangeKind::Topic))?;
    events.bind(Binding::topic("orders").key("order.#"))?;
    events.bind(Binding::topic("shipping").key("order.*.paid"))?;

    for key in ["order.eu.placed", "order.eu.paid", "user.signed-up"] {
        match events.publish(key, Message::new("order 7").ordering_key("7")) {
            Ok(copies) => println!(
                "{key} is in {:?}",
                Vec::from_iter(copies.iter().map(|copy| &copy.topic))
            ),
            Err(error) if error.kind() == ErrorKind::Unroutable => println!("nobody wants {key}"),
            Err(error) => return Err(error),
        }
    }

    for (name, group, expected) in [
        ("billing", &billing, 2),
        ("analytics", &analytics, 2),
        ("shipping", &shipping, 1),
    ] {
        let consumer = group.consumer()?;
        for _ in 0..expected {
            let delivery = consumer.recv()?;
            println!(
                "{name} handles {}",
                delivery.routing_key().unwrap_or_default()
            );
            delivery.ack()?.wait()?;
        }
        assert_eq!(group.stats()?.lag, 0);
    }
    Ok(())
}
