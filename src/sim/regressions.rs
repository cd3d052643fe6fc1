//! Small tests for faults that the simulator has found, and that depend on the order of tasks.
//!
//! Each tries many schedules of a broker with no disk, so none depends on one seed.

use std::time::Duration;

use futures_util::future::join_all;

use super::executor::Sim;
use super::process::Process;
use super::simulation::HANG_TIMEOUT;
use crate::runtime::Host;
use crate::{Broker, Message, Overflow, QueueConfig, Result};

const SCHEDULES: u64 = 200;
const SHARDS: usize = 3;

pub fn check_many_schedules(test: impl AsyncFn(&Sim, Broker) -> Result<()> + Copy + 'static) {
    for seed in 0..SCHEDULES {
        let sim = Sim::new(seed, false);
        let process = Process::spawn(&sim, None, 16 << 20, SHARDS);
        let starting = crate::broker::start(&process.shared, seed);
        let task_sim = sim.clone();
        let task = async move { test(&task_sim, starting.await?).await };
        let outcome = sim.block_on(task, HANG_TIMEOUT, || false);
        outcome.expect("the test ends").expect("no call fails");
        sim.kill();
    }
}

/// A partition can get an order to drop messages and new messages in the same poll.
#[test]
fn drop_oldest_spares_a_quiet_partition_while_a_busy_one_is_over_its_share() {
    check_many_schedules(async |sim, broker| {
        let config = QueueConfig::default()
            .partitions(2)
            .max_messages(10)
            .overflow(Overflow::DropOldest);
        let queue = broker.queue_async("queue", config).await?;
        let producer = queue.producer();
        let publish = async |partition| {
            sim.sleep_up_to(100).await;
            let message = Message::new("message").partition(partition);
            producer.publish_async(message).await
        };
        for partitions in [&[0; 5][..], &[1; 12]] {
            for outcome in join_all(partitions.iter().copied().map(publish)).await {
                outcome?;
            }
        }
        sim.sleep(Duration::from_millis(10)).await;
        let offsets = queue.offsets_async().await?;
        assert_eq!(Vec::from_iter(offsets.iter().map(|it| it.lag)), [5, 5]);
        Ok(())
    });
}

/// The transaction renews the lease that had run out, and then fails on its other receipt.
#[cfg(feature = "server")]
#[test]
fn a_failed_transaction_gives_an_overdue_message_back_at_once() {
    use crate::broker::TopicReading;
    use crate::{LeaseOptions, Transaction};

    check_many_schedules(async |sim, broker| {
        let config = QueueConfig::default().lease(Duration::from_millis(10));
        let overdue = broker.queue_async("overdue", config).await?;
        let settled = broker
            .queue_async("settled", QueueConfig::default())
            .await?;
        let mut transaction = Transaction::new();
        for queue in [&overdue, &settled] {
            queue.producer().publish_async(Message::new("m")).await?;
            let consumer = queue.consumer()?;
            let leased = consumer.lease_async(LeaseOptions::new(1)).await?.remove(0);
            transaction = transaction.ack(queue.name(), leased.receipt());
            match queue.name() {
                "settled" => leased.ack()?.await?,
                _ => drop(leased.into_receipt()),
            }
        }
        sim.sleep(Duration::from_millis(20)).await;
        broker.transact_async(transaction).await.unwrap_err();
        sim.sleep(Duration::from_millis(20)).await;
        // It reads the partition without a poll, which would end the lease by itself.
        let mut in_flight = 0;
        let count = |topic: TopicReading| {
            in_flight += topic
                .groups
                .iter()
                .map(|it| it.stats.in_flight)
                .sum::<u64>();
        };
        let scope = crate::broker::StatsScope {
            has_topic: &|_, name| name == "overdue",
            needs_ages: true,
        };
        crate::broker::collect_stats(&broker, sim, scope, count).await?;
        assert_eq!(in_flight, 0);
        Ok(())
    });
}

/// While one producer waits for unused credit to come back, another shard asks for a new loan.
#[test]
fn a_queue_refuses_nothing_while_a_loan_has_room_to_spare() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    const LIMIT: u64 = 40;
    check_many_schedules(async |sim, broker| {
        let config = QueueConfig::default().max_messages(LIMIT);
        let queue = broker.queue_async("queue", config).await?;
        let attempts = Arc::new(AtomicU64::new(0));
        let produce = async |shard: usize| -> Result<()> {
            loop {
                sim.sleep_up_to(sim.pick(&[10, 10, 10, 4000])).await;
                attempts.fetch_add(1, Relaxed);
                let producer = queue.producer();
                let send = async move |_| Ok(producer.try_send_async(Message::new("m")).await);
                if broker.shared().run(shard % SHARDS, send).await?.is_err() {
                    let others = attempts.fetch_sub(1, Relaxed) - 1;
                    assert!(others >= LIMIT, "refused with {others} messages at most");
                    return Ok(());
                }
            }
        };
        join_all((0..2 * SHARDS).map(produce))
            .await
            .into_iter()
            .collect()
    });
}
