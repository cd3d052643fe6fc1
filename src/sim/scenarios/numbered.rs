//! Messages whose body is a number that no other message has.

use futures_util::future::join_all;

use crate::sim::client::Client;
use crate::{Message, Published, Result, StoredMessage};

/// What a message counts towards `maxBytes`.
pub const MESSAGE_BYTES: u64 = size_of::<u64>() as u64;

pub fn new_numbers(client: &Client, count: u64) -> Vec<u64> {
    (0..count).map(|_| client.sim.next_id()).collect()
}

pub fn message(number: u64) -> Message {
    Message::new(number.to_le_bytes().to_vec())
}

pub fn number_of(message: &StoredMessage) -> u64 {
    u64::from_le_bytes(message.body().try_into().expect("the body is a number"))
}

/// Publishes between one and `max_count` new messages, and returns their numbers.
pub async fn publish_some(
    client: &Client,
    topic: &'static str,
    max_count: u64,
) -> Result<Vec<u64>> {
    let count = client.sim.rng().u64(1..=max_count);
    let numbers = new_numbers(client, count);
    let messages = Vec::from_iter(numbers.iter().copied().map(message));
    publish_all(client, topic, &messages).await?;
    Ok(numbers)
}

/// Has up to three new clients publish the messages at the same time. After an error, any of them
/// may have been stored.
pub async fn publish_all(
    client: &Client,
    topic: &'static str,
    messages: &[Message],
) -> Result<Vec<Published>> {
    let shares = messages.chunks(messages.len().div_ceil(3)).map(|share| {
        let share = share.to_vec();
        client.delegate(async move |client| {
            let producer = client.broker.open_topic(topic)?.producer();
            let mut confirms = Vec::new();
            for message in share {
                let confirm = producer.send_async(message).await;
                confirms.push(async { confirm?.await });
            }
            join_all(confirms).await.into_iter().collect()
        })
    });
    let shares: Result<Vec<Vec<_>>> = join_all(shares).await.into_iter().collect();
    Ok(shares?.concat())
}
