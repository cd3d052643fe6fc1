//! Tests of faults that no real file can be made to give on demand.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::{Either, join, join_all, select};

use super::disk::SimDisk;
use super::executor::Sim;
use super::process::Process;
use super::simulation::HANG_TIMEOUT;
use crate::runtime::Host;
use crate::{
    Broker, ErrorKind, GroupConfig, LeaseOptions, Message, Overflow, QueueConfig, Result,
    TopicConfig,
};

const SCHEDULES: u64 = 20;
const MESSAGES: usize = 100;
/// Several times what any of these tests takes. A shard that spins soon gets there.
const MAX_POLLS: u64 = 100_000;

/// Runs `task` on a newly started broker, and then kills the process.
fn run(sim: &Sim, disk: &SimDisk, task: impl AsyncFnOnce(Broker) -> Result<()> + 'static) {
    let process = Process::spawn(sim, Some(disk), 16 << 20, 2);
    let starting = crate::broker::start(&process.shared, 1);
    let task = async move { task(starting.await?).await };
    let polls = Cell::new(0);
    let count = || {
        polls.update(|polls| polls + 1);
        assert!(polls.get() < MAX_POLLS, "the broker is spinning");
        false
    };
    let outcome = sim.block_on(task, HANG_TIMEOUT, count);
    outcome.expect("the test ends").expect("no call fails");
    sim.kill();
}

/// Runs `test` on brokers whose queue `jobs` has its messages only in segments.
fn check_with_segments(test: impl AsyncFn(&SimDisk, Broker) -> Result<()> + Copy + 'static) {
    for seed in 0..SCHEDULES {
        let sim = Sim::new(seed, false);
        let disk = SimDisk::new(&sim);
        run(&sim, &disk, async |broker| fill(&broker, MESSAGES).await);
        run(&sim, &disk, async |_| Ok(()));
        let test_disk = disk.clone();
        run(&sim, &disk, async move |broker| {
            test(&test_disk, broker).await
        });
    }
}

async fn fill(broker: &Broker, count: usize) -> Result<()> {
    let queue = broker.queue_async("jobs", QueueConfig::default()).await?;
    for _ in 0..count {
        let message = Message::new(vec![7; 1000]);
        queue.producer().publish_async(message).await?;
    }
    Ok(())
}

async fn drain(broker: &Broker, count: usize) -> Result<()> {
    let consumer = broker.open_queue("jobs")?.consumer()?;
    for _ in 0..count {
        consumer.recv_async().await?.ack()?.await?;
    }
    Ok(())
}

#[test]
fn a_brief_read_error_reaches_no_consumer() {
    check_with_segments(async |disk, broker| {
        disk.fail_segment_operations(2);
        drain(&broker, MESSAGES).await
    });
}

#[test]
fn consumers_recover_from_lasting_read_errors_with_no_restart() {
    check_with_segments(async |disk, broker| {
        disk.fail_segment_operations(15);
        assert_eq!(drain(&broker, 1).await.unwrap_err().kind(), ErrorKind::Io);
        let topic = broker.open_topic("jobs")?;
        while topic.stats_async().await?.fenced_partitions > 0 {
            broker.shared().sleep(Duration::from_millis(100)).await?;
        }
        drain(&broker, MESSAGES).await
    });
}

#[test]
fn checkpoints_outlast_write_errors() {
    check_with_segments(async |disk, broker| {
        disk.fail_segment_operations(12);
        fill(&broker, 10 * MESSAGES).await?;
        assert!(!disk.will_fail_segment_operations());
        Ok(())
    });
}

#[test]
fn a_brief_read_error_leaves_nothing_out_of_a_backup() {
    check_with_segments(async |disk, broker| {
        disk.fail_segment_operations(1);
        let mut backup = broker.backup_async().await?;
        while backup.chunk_async().await?.is_some() {}
        assert!(!disk.will_fail_segment_operations());
        assert_eq!(backup.omissions(), []);
        Ok(())
    });
}

#[test]
fn a_backup_does_not_take_lasting_read_errors_for_damage() {
    check_with_segments(async |disk, broker| {
        disk.fail_segment_operations(u32::MAX);
        let mut backup = broker.backup_async().await?;
        while backup.chunk_async().await?.is_some() {}
        assert_ne!(backup.omissions(), []);
        assert_eq!(drain(&broker, 1).await.unwrap_err().kind(), ErrorKind::Io);
        Ok(())
    });
}

#[test]
fn a_first_start_survives_a_kill_and_then_a_power_loss_at_any_step() {
    for seed in 0..SCHEDULES * 20 {
        let sim = Sim::new(seed, false);
        let disk = SimDisk::new(&sim);
        for operations in [seed % 10, seed % 11] {
            let process = Process::spawn(&sim, Some(&disk), 16 << 20, 1);
            disk.crash_after(Some(operations + 1));
            let starting = crate::broker::start(&process.shared, 1);
            sim.block_on(starting, HANG_TIMEOUT, || disk.is_crash_due());
            sim.kill();
        }
        disk.crash_after(None);
        disk.lose_power();
        run(&sim, &disk, async |_| Ok(()));
    }
}

/// The topic `events` has two partitions, and its one message is only in a segment.
fn store_a_message_for_three_groups(sim: &Sim) -> SimDisk {
    let disk = SimDisk::new(sim);
    run(sim, &disk, async |broker| {
        let config = TopicConfig::default().partitions(2);
        let topic = broker.topic_async("events", config).await?;
        for name in ["a", "b", "c"] {
            topic.group_async(name, GroupConfig::default()).await?;
        }
        let message = Message::new(vec![7; 10_000]).partition(0);
        topic.producer().publish_async(message).await.map(drop)
    });
    run(sim, &disk, async |_| Ok(()));
    disk
}

#[test]
fn consumers_that_wait_beside_a_fenced_partition_keep_no_shard_busy() {
    for seed in 0..SCHEDULES / 4 {
        let sim = Sim::new(seed, false);
        let disk = store_a_message_for_three_groups(&sim);
        disk.lose_a_segment().expect("the message is in a segment");
        let task_sim = sim.clone();
        run(&sim, &disk, async move |broker| {
            let groups = broker.open_topic("events")?.groups();
            let leases = join_all(groups.iter().map(async |group| {
                task_sim.sleep_up_to(100).await;
                group.consumer()?.lease_async(LeaseOptions::new(1)).await
            }));
            let outcome = select(leases, task_sim.sleep(Duration::from_secs(1))).await;
            assert!(matches!(outcome, Either::Right(_)), "they did not wait");
            Ok(())
        });
    }
}

#[test]
fn groups_that_wait_for_a_slow_read_keep_no_shard_busy() {
    for seed in 0..SCHEDULES / 4 {
        let sim = Sim::new(seed, false);
        let disk = store_a_message_for_three_groups(&sim);
        let slow_disk = disk.clone();
        let task_sim = sim.clone();
        run(&sim, &disk, async move |broker| {
            slow_disk.set_extra_latency_us(2_000_000);
            let groups = broker.open_topic("events")?.groups();
            // The groups must not all ask in the same poll.
            let leases = groups.iter().map(async |group| {
                task_sim.sleep_up_to(100).await;
                group.consumer()?.lease_async(LeaseOptions::new(1)).await
            });
            for leased in join_all(leases).await {
                assert_eq!(leased?.len(), 1);
            }
            Ok(())
        });
    }
}

#[test]
fn a_full_queue_drops_nothing_while_a_consumer_waits_for_a_slow_read() {
    for seed in 0..SCHEDULES / 4 {
        let sim = Sim::new(seed, false);
        let disk = SimDisk::new(&sim);
        run(&sim, &disk, async |broker| {
            let config = QueueConfig::default()
                .max_messages(MESSAGES as u64)
                .counts_leased(false)
                .overflow(Overflow::DropOldest);
            broker.queue_async("jobs", config).await?;
            fill(&broker, MESSAGES).await
        });
        run(&sim, &disk, async |_| Ok(()));
        let slow_disk = disk.clone();
        let task_sim = sim.clone();
        run(&sim, &disk, async move |broker| {
            let queue = broker.open_queue("jobs")?;
            let consumer = queue.consumer()?;
            slow_disk.set_extra_latency_us(200_000);
            let overfill = async {
                task_sim.sleep(Duration::from_millis(1)).await;
                slow_disk.set_extra_latency_us(0);
                fill(&broker, 1).await
            };
            let (leased, filled) = join(consumer.lease_async(LeaseOptions::new(1)), overfill).await;
            filled?;
            assert_eq!(leased?[0].offset(), 0);
            Ok(())
        });
    }
}
