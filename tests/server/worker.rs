//! The worker over a connection, where a quick handler has its messages fetched ahead.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use tolva::client::{Client, Queue};
use tolva::{Backoff, Failure, Message, QueueConfig};

use crate::support::{PATIENCE, Server, eventually};

const MESSAGES: usize = 3000;
/// By this message, the worker has seen that its handler is quick.
const TURNING_POINT: usize = 1000;

fn filled() -> (Server, Queue, Queue) {
    filled_with(QueueConfig::default().backoff(Backoff::none()))
}

/// A full queue, and the same queue through another connection.
fn filled_with(config: QueueConfig) -> (Server, Queue, Queue) {
    let mut server = Server::start();
    let mut connect = || -> Client { server.native().connect().unwrap() };
    let queue = connect().queue("jobs", config).unwrap();
    let other = connect().open_queue("jobs").unwrap();
    let producer = queue.producer();
    let send = |number: usize| producer.send(Message::new(number.to_string())).unwrap();
    let confirms = Vec::from_iter((0..MESSAGES).map(send));
    confirms.last().unwrap().wait().unwrap();
    (server, queue, other)
}

/// Receives and acks `count` messages, and returns their attempts.
fn attempts_of_next(queue: &Queue, count: usize) -> Vec<u32> {
    let consumer = queue.consumer().unwrap();
    let take = |_| {
        let delivery = consumer.recv_timeout(PATIENCE).unwrap().expect("it comes");
        let attempt = delivery.attempt();
        delivery.ack().unwrap();
        attempt
    };
    (0..count).map(take).collect()
}

#[test]
fn stopped_worker_holds_no_message_and_has_used_no_attempt_of_the_rest() {
    let (_server, queue, other) = filled();
    let worker = queue.worker();
    let handled = AtomicUsize::new(0);
    let handler = |_| {
        if handled.fetch_add(1, SeqCst) + 1 == TURNING_POINT {
            worker.stop();
        }
        Ok(())
    };
    worker.run(handler).unwrap();
    let left = MESSAGES - TURNING_POINT;
    let stats = other.stats().unwrap();
    assert_eq!((stats.in_flight, stats.lag), (0, left as u64));
    assert_eq!(attempts_of_next(&other, left), vec![1; left]);
}

#[test]
fn messages_behind_a_slow_one_go_to_another_consumer() {
    let (_server, queue, other) = filled();
    let worker = queue.worker();
    let handled = AtomicUsize::new(0);
    let (resume, resumed) = mpsc::channel::<()>();
    let resumed = Mutex::new(resumed);
    let handler = |_| {
        if handled.fetch_add(1, SeqCst) + 1 == TURNING_POINT {
            resumed.lock().unwrap().recv().ok();
            worker.stop();
        }
        Ok(())
    };
    thread::scope(|scope| {
        let _resume_on_drop = resume;
        scope.spawn(|| worker.run(handler).unwrap());
        eventually("the slow message", || {
            (handled.load(SeqCst) == TURNING_POINT).then_some(())
        });
        let left = MESSAGES - TURNING_POINT;
        assert_eq!(attempts_of_next(&other, left), vec![1; left]);
    });
}

#[test]
fn open_breaker_holds_no_message() {
    let (_server, queue, other) = filled();
    let worker = queue.worker().breaker(1, Duration::from_secs(3600));
    let handled = AtomicUsize::new(0);
    let handler = |_| match handled.fetch_add(1, SeqCst) {
        TURNING_POINT => Err(Failure::transient("the database is down")),
        _ => Ok(()),
    };
    let attempts = thread::scope(|scope| {
        scope.spawn(|| worker.run(handler).unwrap());
        let taking = scope.spawn(|| {
            eventually("the failure", || {
                (handled.load(SeqCst) > TURNING_POINT).then_some(())
            });
            attempts_of_next(&other, MESSAGES - TURNING_POINT)
        });
        let attempts = taking.join();
        worker.stop();
        attempts.unwrap()
    });
    assert_eq!(attempts.iter().filter(|it| **it != 1).count(), 1);
    assert_eq!(handled.load(SeqCst), TURNING_POINT + 1);
}

#[test]
fn worker_does_not_fetch_ahead_where_a_crash_would_use_a_last_attempt() {
    let (_server, queue, other) = filled_with(QueueConfig::default().max_attempts(1));
    let worker = queue.worker();
    let handled = AtomicUsize::new(0);
    let handler = |_| {
        if handled.fetch_add(1, SeqCst) + 1 == TURNING_POINT {
            assert_eq!(other.stats().unwrap().in_flight, 1);
        } else if handled.load(SeqCst) > TURNING_POINT {
            worker.stop();
        }
        Ok(())
    };
    worker.run(handler).unwrap();
    assert_eq!(other.stats().unwrap().acked, TURNING_POINT as u64 + 1);
}
