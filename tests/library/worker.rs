//! The worker on an embedded queue.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tolva::{Backoff, ErrorKind, Failure, Job, Message, QueueConfig, Worker};

use crate::support::*;

/// Runs the worker until `watch` returns, and stops it also if that panics.
fn while_running(
    worker: &Worker,
    handler: impl Fn(Job) -> Result<(), Failure> + Send + Sync,
    watch: impl FnOnce(),
) {
    struct Stopper<'a>(&'a Worker);
    impl Drop for Stopper<'_> {
        fn drop(&mut self) {
            self.0.stop();
        }
    }
    thread::scope(|scope| {
        let _stopper = Stopper(worker);
        scope.spawn(|| worker.run(handler).unwrap());
        watch();
    });
}

#[test]
fn failures_are_told_apart_and_a_panic_is_a_transient_one() {
    let (queue, producer, _) = jobs(
        QueueConfig::default()
            .max_attempts(2)
            .backoff(Backoff::none()),
    );
    publish(
        &producer,
        ["fine", "flaky", "bad", "panic", "NaN"].map(Message::new),
    );
    let handler = |job: Job| match (job.body(), job.attempt()) {
        (b"flaky", 1) => Err(Failure::retry_after(MOMENT, "busy")),
        (b"bad", _) => Err(Failure::permanent("no such user")),
        (b"panic", _) => panic!("out of {}", text(&job)),
        (b"NaN", _) => Ok(text(&job).parse::<u8>().map(drop)?),
        _ => Ok(()),
    };
    while_running(&queue.worker(), handler, || {
        eventually(|| queue.stats().unwrap().lag == 0)
    });
    let dead = dead_letters(&queue)
        .into_iter()
        .map(|it| it.dead_letter().unwrap());
    assert_eq!(
        Vec::from_iter(dead.map(|it| format!("{} {}", it.attempts, it.reason))),
        [
            "1 no such user",
            "2 the handler panicked: out of panic",
            "2 invalid digit found in string"
        ]
    );
    assert_eq!(queue.stats().unwrap().acked, 2);
}

#[test]
fn stop_waits_for_the_running_handlers_and_takes_no_more() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    publish(&producer, numbered(5));
    let worker = queue.worker().concurrency(4);
    let together = Barrier::new(4);
    let handler = |_| {
        together.wait();
        worker.stop();
        Ok(())
    };
    worker.run(handler).unwrap();
    assert_eq!(
        (queue.stats().unwrap().acked, next(&consumer).attempt()),
        (4, 1)
    );
}

#[test]
fn lease_is_kept_for_as_long_as_the_handler_runs() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().lease(MOMENT));
    publish(&producer, numbered(1));
    let worker = queue.worker();
    let was_taken = AtomicBool::new(false);
    let handler = |_| {
        worker.stop();
        was_taken.store(
            consumer
                .recv_timeout(Duration::from_millis(1300))?
                .is_some(),
            SeqCst,
        );
        Ok(())
    };
    worker.run(handler).unwrap();
    assert_eq!(
        (was_taken.into_inner(), queue.stats().unwrap().acked),
        (false, 1)
    );
}

#[test]
fn breaker_pauses_between_probes_until_one_succeeds() {
    let (queue, producer, _) = jobs(QueueConfig::default().backoff(Backoff::none()));
    publish(&producer, numbered(10));
    let calls = Mutex::new(Vec::new());
    let pause = Duration::from_millis(150);
    let handler = |_| {
        let mut calls = calls.lock().unwrap();
        calls.push(Instant::now());
        if calls.len() <= 3 {
            Err("the database is down".into())
        } else {
            Ok(())
        }
    };
    while_running(&queue.worker().breaker(2, pause), handler, || {
        eventually(|| queue.stats().unwrap().acked == 10)
    });
    let calls = calls.into_inner().unwrap();
    assert!(calls[2] - calls[1] >= pause && calls[3] - calls[2] >= pause);
}

#[test]
fn open_breaker_calls_off_the_handlers_that_were_waiting() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().backoff(Backoff::steps([HOUR])));
    let calls = AtomicUsize::new(0);
    let handler = |_| Err(Failure::transient(calls.fetch_add(1, SeqCst)));
    while_running(
        &queue.worker().concurrency(4).breaker(1, HOUR),
        handler,
        || {
            publish(&producer, numbered(1));
            eventually(|| queue.stats().unwrap().delayed == 1);
            publish(&producer, numbered(3));
            (0..3).for_each(|_| ack(next(&consumer)));
        },
    );
    assert_eq!(calls.into_inner(), 1);
}

#[test]
fn run_fails_on_a_deleted_queue_and_on_settings_that_cannot_work() {
    let (queue, producer, _) = jobs(QueueConfig::default());
    assert_fails(
        queue.worker().concurrency(0).run(|_| Ok(())),
        ErrorKind::Invalid,
        "concurrency",
    );
    assert_fails(
        queue.worker().breaker(0, HOUR).run(|_| Ok(())),
        ErrorKind::Invalid,
        "breaker",
    );
    publish(&producer, numbered(1));
    assert_fails(
        queue.worker().concurrency(3).run(|_| Ok(queue.delete()?)),
        ErrorKind::NotFound,
        "deleted",
    );
}

#[tokio::test]
async fn async_handlers_run_side_by_side_and_cancelling_them_is_a_nack() {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let (queue, producer, consumer) =
        jobs(QueueConfig::default().lease(HOUR).backoff(Backoff::none()));
    publish(&producer, numbered(3));
    let handler = async |_| {
        STARTED.fetch_add(1, SeqCst);
        std::future::pending().await
    };
    let worker = queue.worker().concurrency(3);
    let running = tokio::spawn(async move { worker.run_async(handler).await });
    while STARTED.load(SeqCst) < 3 {
        tokio::task::yield_now().await;
    }
    running.abort();
    assert!(running.await.unwrap_err().is_cancelled());
    assert_eq!(
        [(); 3].map(|()| next(&consumer)).map(|it| it.attempt()),
        [2; 3]
    );
}
