//! Runs a worker on a queue through a client, and shows retries, a permanent failure and a graceful
//! stop. The example starts its own server.
//!
//! Run it with `cargo run --example worker`. An embedded queue has the same `worker` method.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tolva::client::Client;
use tolva::server::{FrontEnd, Listener, Server};
use tolva::{Backoff, Broker, Failure, Job, Message, QueueConfig};

fn resize(job: &Job) -> Result<(), Failure> {
    let photo: u32 = str::from_utf8(job.body())?
        .parse()
        .map_err(Failure::permanent)?;
    if photo == 2 && job.attempt() == 1 {
        return Err(Failure::transient("the photo store is busy"));
    }
    println!("resized photo {photo} at attempt {}", job.attempt());
    Ok(())
}

fn main() -> tolva::Result<()> {
    let broker = Broker::builder().open()?;
    let listener = Listener::bind(FrontEnd::Native, "127.0.0.1:0")?;
    let url = listener.url();
    let _server = Server::start(&broker, vec![listener])?;

    let config = QueueConfig::default().backoff(Backoff::steps([Duration::from_millis(50)]));
    let photos = Client::connect(&url)?.queue("photos", config)?;
    for body in ["one", "2", "3", "4"] {
        photos.producer().publish(Message::new(body))?;
    }

    let worker = photos.worker().concurrency(2);
    let resized = AtomicUsize::new(0);
    worker.run(|job| {
        resize(&job)?;
        // A real service would stop the worker on SIGTERM.
        if resized.fetch_add(1, Ordering::Relaxed) == 2 {
            worker.stop();
        }
        Ok(())
    })?;

    let stats = photos.stats()?;
    println!(
        "{} acked, {} retried, {} dead-lettered",
        stats.acked, stats.retries, stats.dead_letters
    );
    Ok(())
}
