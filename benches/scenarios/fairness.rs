//! What one queue's load does to another on the same shard.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tolva::{
    Binding, Broker, Durability, ExchangeConfig, ExchangeKind, Message, Queue, QueueConfig, Result,
};

use crate::measure::{
    alongside, body, consuming, flooding, pipeline, probe, probe_publishes, scratch_dir,
};

const SPAN: Duration = Duration::from_secs(4);

/// Runs `scenario` for each durability, on two queues of a broker with one shard.
///
/// The clients get another core, so that the figures show the shard's scheduling and not the
/// kernel's.
fn on_one_shard(
    scenario: impl Fn(&Broker, Durability, Queue, Queue) -> Result<()> + Sync,
) -> Result<()> {
    for durability in [Durability::Memory, Durability::Write, Durability::Fsync] {
        let dir = scratch_dir();
        let config = QueueConfig::default().durability(durability);
        let cores = core_affinity::get_core_ids().expect("Linux says which cores there are");
        let broker = Broker::builder()
            .data_dir(dir.path())
            .cores([cores[0].id])
            .open()?;
        let quiet = broker.queue("quiet", config.clone())?;
        let busy = broker.queue("busy", config)?;
        let clients = || {
            core_affinity::set_for_current(cores[cores.len() - 1]);
            scenario(&broker, durability, quiet, busy)
        };
        std::thread::scope(|scope| {
            scope
                .spawn(clients)
                .join()
                .expect("the scenario does not panic")
        })?;
    }
    Ok(())
}

pub fn neighbour() -> Result<()> {
    on_one_shard(|_, durability, quiet, busy| {
        println!(
            "  {durability:?}, alone: {}",
            probe_publishes(&quiet, SPAN)?
        );
        let beside = alongside(&[&flooding(&busy), &consuming(&busy)?], || {
            probe_publishes(&quiet, SPAN)
        })?;
        let rate = busy.stats()?.topic.published / SPAN.as_secs();
        println!("  {durability:?}, beside a flood of {rate} msg/s: {beside}");
        Ok(())
    })
}

/// Eight messages of 64 KiB go to a fanout of 1,000 queues, and then the same bytes to one queue.
pub fn fanout() -> Result<()> {
    const QUEUES: usize = 1000;
    on_one_shard(|broker, durability, quiet, busy| {
        // The copies would not fit in memory.
        if durability == Durability::Memory {
            return Ok(());
        }
        let exchange = broker.exchange("fanout", ExchangeConfig::new(ExchangeKind::Fanout))?;
        for index in 0..QUEUES {
            let config = QueueConfig::default().durability(durability);
            let queue = broker.queue(&format!("copy-{index}"), config)?;
            exchange.bind(Binding::topic(queue.name()))?;
        }
        let message = body(64 << 10);
        let fan_out = || {
            let confirms = (0..8).map(|_| exchange.send("", message.clone()));
            let confirms = confirms.collect::<Result<Vec<_>>>()?;
            confirms.iter().try_for_each(|it| it.wait().map(drop))
        };
        let flood = || pipeline(&busy, std::iter::repeat_n(&message, 8 * QUEUES));
        let loads: [(_, &(dyn Fn() -> Result<()> + Sync)); 2] =
            [("one queue", &flood), ("a fanout", &fan_out)];
        for (name, load) in loads {
            let producer = quiet.producer();
            let ping = body(100);
            producer.publish(&ping)?;
            let started = Instant::now();
            let latencies = std::thread::scope(|scope| {
                let loading = scope.spawn(load);
                let publish = || producer.publish(&ping).map(drop);
                let latencies = probe(|| !loading.is_finished(), publish);
                loading.join().expect("it does not panic").and(latencies)
            })?;
            let took_ms = started.elapsed().as_millis();
            println!("  {durability:?}, beside 500 MiB to {name} in {took_ms} ms: {latencies}");
        }
        Ok(())
    })
}

/// Publish latency in a queue that also takes about 100,000 msg/s, with its consumers and without.
pub fn no_consumers() -> Result<()> {
    on_one_shard(|_, durability, queue, _| {
        let send = flooding(&queue);
        let consume = consuming(&queue)?;
        let steady = || {
            std::thread::sleep(Duration::from_millis(1));
            (0..100).try_for_each(|_| send())
        };
        let with = alongside(&[&steady, &consume, &consume], || {
            probe_publishes(&queue, SPAN)
        })?;
        println!("  {durability:?}, with consumers: {with}");
        println!(
            "  {durability:?}, with none: {}",
            alongside(&[&steady], || probe_publishes(&queue, SPAN))?
        );
        Ok(())
    })
}

/// A million messages fall due within one second, in no order.
pub fn due_at_once() -> Result<()> {
    const MESSAGES: u64 = 1_000_000;
    on_one_shard(|_, durability, quiet, busy| {
        let now_us = || {
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .expect("it is after 1970")
                .as_micros() as u64
        };
        let first_due_us = now_us() + 4_000_000;
        let mut rng = fastrand::Rng::with_seed(1);
        let producer = busy.producer();
        for _ in 0..MESSAGES {
            let due_us = first_due_us + rng.u64(..1_000_000);
            let body = [&due_us.to_le_bytes()[..], &[0; 92]].concat();
            producer
                .send(Message::new(body).deliver_at(UNIX_EPOCH + Duration::from_micros(due_us)))?;
        }
        let consumer = busy.consumer()?;
        let received = AtomicU64::new(0);
        let early = AtomicU64::new(0);
        let consume = || {
            let Some(delivery) = consumer.recv_timeout(Duration::from_millis(50))? else {
                return Ok(());
            };
            let due_us = u64::from_le_bytes(
                *delivery
                    .body()
                    .first_chunk()
                    .expect("the body starts with its time"),
            );
            early.fetch_add(u64::from(now_us() < due_us), Relaxed);
            received.fetch_add(1, Relaxed);
            delivery.ack().map(drop)
        };
        let neighbour = quiet.producer();
        let ping = Message::new("ping");
        let latencies = alongside(&[&consume], || {
            std::thread::sleep(Duration::from_micros(first_due_us.saturating_sub(now_us())));
            probe(
                || received.load(Relaxed) < MESSAGES,
                || neighbour.publish(&ping).map(drop),
            )
        })?;
        let took_ms = (now_us() - first_due_us) / 1000;
        let early = early.load(Relaxed);
        println!(
            "  {durability:?}: all delivered {took_ms} ms after the first was due, {early} early; the neighbour: {latencies}"
        );
        Ok(())
    })
}
