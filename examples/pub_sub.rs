//! Two groups read one stream, each at its own pace. The stream is then read again from the start,
//! without a group.
//!
//! Run it with `cargo run --example pub_sub`.

use tolva::{Broker, GroupConfig, Message, Position, TopicConfig};

fn main() -> tolva::Result<()> {
    let broker = Broker::builder().open()?;
    let orders = broker.topic("orders", TopicConfig::stream())?;
    let billing = orders.group("billing", GroupConfig::default())?;
    let shipping = orders.group("shipping", GroupConfig::default())?;

    for event in ["placed", "paid", "packed"] {
        orders
            .producer()
            .publish(Message::new(event).ordering_key("order-1"))?;
    }

    // Every group gets every message.
    for (group, wanted) in [(&billing, 3), (&shipping, 1)] {
        let consumer = group.consumer()?;
        for _ in 0..wanted {
            let delivery = consumer.recv()?;
            println!(
                "{} handles {}",
                group.name(),
                String::from_utf8_lossy(delivery.body())
            );
            delivery.ack()?.wait()?;
        }
        println!("{} is {} behind", group.name(), group.stats()?.lag);
    }

    // A stream keeps its messages after they are acked.
    for message in orders.read(0, Position::Earliest, 100)?.messages {
        println!(
            "offset {}: {}",
            message.offset(),
            String::from_utf8_lossy(message.body())
        );
    }
    Ok(())
}
