//! Handles each kind of failure differently. A message that cannot succeed moves to the dead-letter
//! queue with the reason for its failure. After the cause is fixed, the message is replayed.
//!
//! Run it with `cargo run --example retries`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tolva::{Backoff, Broker, Cursor, Failure, Job, Message, QueueConfig, Selection};

const MAX_ATTEMPTS: u32 = 3;

/// The ways in which a payment gateway can decline a payment.
enum Decline {
    Timeout,
    SlowDown(Duration),
    NoSuchCard,
}

fn charge(customer: &str, attempt: u32) -> Result<(), Decline> {
    match (customer, attempt) {
        ("unlucky", 1) | ("unreachable", _) => Err(Decline::Timeout),
        ("hasty", 1) => Err(Decline::SlowDown(Duration::from_millis(100))),
        ("mistyped", _) => Err(Decline::NoSuchCard),
        _ => Ok(()),
    }
}

fn handle(job: &Job) -> Result<(), Failure> {
    let customer = str::from_utf8(job.body()).map_err(Failure::permanent)?;
    println!("charging {customer}, attempt {}", job.attempt());
    charge(customer, job.attempt()).map_err(|decline| match decline {
        // The failure may be temporary. Retry after the queue's backoff until no attempts remain.
        Decline::Timeout => Failure::transient("the gateway timed out"),
        // The gateway has specified when to retry.
        Decline::SlowDown(delay) => Failure::retry_after(delay, "the gateway is rate limiting"),
        // A retry cannot succeed.
        Decline::NoSuchCard => Failure::permanent("there is no such card"),
    })
}

fn main() -> tolva::Result<()> {
    let broker = Broker::builder().open()?;
    let backoff = Backoff::exponential(Duration::from_millis(10), Duration::from_secs(1));
    let payments = broker.queue(
        "payments",
        QueueConfig::default()
            .max_attempts(MAX_ATTEMPTS)
            .backoff(backoff),
    )?;
    for customer in ["punctual", "unlucky", "hasty", "mistyped", "unreachable"] {
        payments.producer().publish(Message::new(customer))?;
    }

    // A real service would run until SIGTERM. These five messages take nine attempts in total.
    let worker = payments.worker();
    let attempts = AtomicUsize::new(0);
    worker.run(|job| {
        if attempts.fetch_add(1, Ordering::Relaxed) + 1 == 9 {
            worker.stop();
        }
        handle(&job)
    })?;
    while payments.stats()?.moving > 0 {
        std::thread::yield_now();
    }

    let letters = payments.dead_letters(Cursor::default(), 10)?.messages;
    let mut worth_replaying = Vec::new();
    for letter in &letters {
        let death = letter
            .dead_letter()
            .expect("it is in the dead-letter queue");
        println!(
            "dead: {}, at attempt {}: {}",
            String::from_utf8_lossy(letter.body()),
            death.attempts,
            death.reason
        );
        if death.attempts == MAX_ATTEMPTS {
            worth_replaying.push(letter.id());
        }
    }
    assert_eq!((payments.stats()?.acked, letters.len()), (3, 2));

    // The gateway is available again, so replay the messages that only ran out of attempts.
    let replayed = payments.replay(Selection::ids(worth_replaying))?;
    println!("replayed {replayed}");
    assert_eq!(replayed, 1);
    broker.close()
}
