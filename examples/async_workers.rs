//! Uses the async API with tokio. One job fails, is retried, and is then dead-lettered.
//!
//! Run it with `cargo run --example async_workers`.

use std::time::Duration;

use tolva::{Backoff, Broker, Consumer, Cursor, Message, Nack, QueueConfig};

async fn work(consumer: Consumer) -> tolva::Result<()> {
    // Cancelling a receive, as this timeout does, loses no message.
    while let Ok(delivery) =
        tokio::time::timeout(Duration::from_millis(300), consumer.recv_async()).await
    {
        let delivery = delivery?;
        let text = String::from_utf8_lossy(delivery.body());
        println!("attempt {} at {text:?}", delivery.attempt());
        match text.parse::<u32>() {
            Ok(_) => delivery.ack()?.await?,
            Err(error) => {
                delivery
                    .nack_with(Nack::retry().reason(error.to_string()))?
                    .await?
            }
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Broker::builder().open()?;
    let config = QueueConfig::default()
        .max_attempts(3)
        .backoff(Backoff::steps([Duration::from_millis(20)]));
    let numbers = broker.queue_async("numbers", config).await?;

    let workers = [
        tokio::spawn(work(numbers.consumer()?)),
        tokio::spawn(work(numbers.consumer()?)),
    ];
    for text in ["1", "2", "three", "4"] {
        numbers.producer().publish_async(Message::new(text)).await?;
    }
    for worker in workers {
        worker.await??;
    }

    for letter in numbers
        .dead_letters_async(Cursor::default(), 10)
        .await?
        .messages
    {
        let dead = letter.dead_letter().ok_or("a dead letter says why")?;
        println!(
            "gave up on {:?} after {} attempts: {}",
            String::from_utf8_lossy(letter.body()),
            dead.attempts,
            dead.reason
        );
    }
    Ok(())
}
