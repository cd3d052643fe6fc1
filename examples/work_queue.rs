//! A durable work queue with one producer and four workers. Messages with the same ordering key are
//! processed in order.
//!
//! Run it with `cargo run --example work_queue`.

use std::thread;
use std::time::Duration;

use tolva::{Broker, Message, QueueConfig};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let data = tempfile::tempdir()?;
    let broker = Broker::builder().data_dir(data.path()).open()?;
    let jobs = broker.queue("jobs", QueueConfig::default())?;

    // Sends are pipelined, so these messages share one write and one sync.
    let producer = jobs.producer();
    let job = |number: u32| {
        Message::new(format!("job {number}")).ordering_key(format!("user-{}", number % 3))
    };
    let confirms = (0..12)
        .map(|number| producer.send(job(number)))
        .collect::<Result<Vec<_>, _>>()?;
    for confirm in confirms {
        confirm.wait()?;
    }

    let consumer = jobs.consumer()?;
    let work = |worker: u32| -> tolva::Result<()> {
        while let Some(delivery) = consumer.recv_timeout(Duration::from_millis(200))? {
            println!(
                "worker {worker} does {}",
                String::from_utf8_lossy(delivery.body())
            );
            delivery.ack()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..4)
            .map(|worker| scope.spawn(move || work(worker)))
            .collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().expect("no worker panics"))
    })?;

    println!("acked: {}", jobs.stats()?.acked);
    Ok(broker.close()?)
}
