//! The Rust client against the real server.

use std::time::{Duration, SystemTime};

use tolva::client::{Client, Queue};
use tolva::{
    Backoff, Cursor, DeliveryMode, ErrorKind, GroupConfig, LeaseOptions, Message, Nack, Overflow,
    Position, QueueConfig, Selection, TopicConfig,
};

use crate::support::{PATIENCE, Server, assert_mentions, eventually};

fn jobs(config: QueueConfig) -> (Server, Client, Queue) {
    let mut server = Server::start();
    let client = server.native().connect().unwrap();
    let queue = client.queue("jobs", config).unwrap();
    (server, client, queue)
}

fn publish_numbers(queue: &Queue, count: u32) {
    let producer = queue.producer();
    let confirms = Vec::from_iter(
        (0..count).map(|number| producer.send(Message::new(number.to_string())).unwrap()),
    );
    confirms
        .iter()
        .for_each(|confirm| assert!(!confirm.wait().unwrap().duplicate));
}

#[test]
fn every_part_of_a_message_arrives() {
    let (_server, _client, queue) = jobs(QueueConfig::default().partitions(4));
    let stamp = SystemTime::UNIX_EPOCH + Duration::from_secs(9);
    let full = Message::new([0, 255])
        .ordering_key([7])
        .header("a", 1)
        .header("a", "b")
        .tenant("t")
        .priority(3)
        .timestamp(stamp);
    for message in [
        full,
        Message::null(),
        Message::from_body_ref("s3://b/k"),
        Message::new(vec![1; 16 << 20]),
    ] {
        let published = queue.producer().publish(&message).unwrap();
        let delivery = queue.consumer().unwrap().recv().unwrap();
        assert!(delivery.to_message() == message);
        assert_eq!(
            (delivery.id(), delivery.partition(), delivery.attempt()),
            (published.id, published.partition, 1)
        );
        delivery.ack().unwrap().wait().unwrap();
    }
    assert_eq!(queue.stats().unwrap().acked, 4);
}

#[test]
fn pipelined_messages_keep_their_order_and_their_offsets() {
    let (_server, _client, queue) = jobs(QueueConfig::default());
    publish_numbers(&queue, 20_000);
    let consumer = queue.consumer().unwrap();
    for number in 0..20_000 {
        let delivery = consumer.recv().unwrap();
        assert_eq!(
            (delivery.body(), delivery.offset()),
            (number.to_string().as_bytes(), number)
        );
        delivery.ack().unwrap();
    }
    assert!(consumer.try_recv().unwrap().is_none());
}

#[test]
fn key_goes_to_the_partition_that_http_would_choose_also_after_more_are_added() {
    let (server, _client, queue) = jobs(QueueConfig::default().partitions(2));
    let over_http = server.queue(serde_json::json!({"partitions": 7}));
    let producer = queue.producer();
    let partitions = |key: &str| {
        let expected =
            over_http.publish(serde_json::json!({"body": "", "orderingKey": key}))["partition"]
                .as_u64();
        (
            expected.unwrap(),
            u64::from(
                producer
                    .publish(Message::null().ordering_key(key))
                    .unwrap()
                    .partition,
            ),
        )
    };
    partitions("the first tells it of the change");
    for key in ["a", "b", "c", "d", "e"] {
        let (expected, actual) = partitions(key);
        assert_eq!(actual, expected);
    }
}

#[test]
fn duplicates_within_a_batch_get_the_first_id_and_leave_the_rest_in_step() {
    let (_server, _client, queue) = jobs(QueueConfig::default());
    let message = |number: u32| Message::null().dedupe_key((number / 2).to_string());
    let confirms =
        Vec::from_iter((0..2000).map(|number| queue.producer().send(message(number)).unwrap()));
    for (number, confirm) in (0..).zip(confirms) {
        let published = confirm.wait().unwrap();
        assert_eq!(
            (published.offset, published.duplicate),
            (number / 2, number % 2 == 1)
        );
    }
}

#[test]
fn blocked_topic_confirms_as_it_makes_room_and_holds_up_no_ack_on_the_same_connection() {
    let (_server, _client, queue) = jobs(QueueConfig::default().max_messages(3));
    let producer = queue.producer();
    let consumer = queue.consumer().unwrap();
    let confirms =
        Vec::from_iter((0..100).map(|_| producer.send(Message::new(vec![0; 1000])).unwrap()));
    confirms[2].wait().unwrap();
    assert_eq!(
        confirms[3]
            .wait_timeout(Duration::from_millis(20))
            .unwrap_err()
            .kind(),
        ErrorKind::Timeout
    );
    for (offset, confirm) in (0..).zip(confirms) {
        assert_eq!(confirm.wait().unwrap().offset, offset);
        consumer.recv().unwrap().ack().unwrap();
    }
}

#[test]
fn full_window_holds_the_producer_back() {
    let (_server, client, queue) = jobs(QueueConfig::default().max_messages(1));
    let producer = queue.producer();
    let message = Message::new(vec![0; 100_000]);
    let refusal = (0..100)
        .find_map(|_| producer.try_send(&message).err())
        .unwrap();
    assert_eq!(refusal.kind(), ErrorKind::Full);
    client
        .queue("other", QueueConfig::default())
        .unwrap()
        .producer()
        .publish(&message)
        .unwrap();
    queue
        .configure(queue.config().unwrap().max_messages(None))
        .unwrap();
    producer.publish(&message).unwrap();
}

#[test]
fn rejecting_topic_refuses_only_what_does_not_fit() {
    let (_server, _client, queue) = jobs(
        QueueConfig::default()
            .max_messages(40)
            .overflow(Overflow::Reject),
    );
    let confirms = Vec::from_iter((0..60).map(|_| queue.producer().send(Message::null()).unwrap()));
    let kinds = Vec::from_iter(
        confirms
            .iter()
            .map(|confirm| confirm.wait().err().map(|error| error.kind())),
    );
    assert_eq!(
        kinds,
        [[None; 40].as_slice(), &[Some(ErrorKind::Full); 20]].concat()
    );
}

#[test]
fn message_too_large_for_the_budget_is_refused_and_the_channel_goes_on() {
    let mut server = Server::start_with(&["--memory", "4MiB"]);
    let producer = server
        .native()
        .connect()
        .unwrap()
        .queue("jobs", QueueConfig::default())
        .unwrap()
        .producer();
    assert_eq!(
        producer
            .publish(Message::new(vec![0; 8 << 20]))
            .unwrap_err()
            .kind(),
        ErrorKind::TooLarge
    );
    let confirms =
        Vec::from_iter((0..200).map(|_| producer.send(Message::new(vec![0; 200_000])).unwrap()));
    assert!(
        confirms
            .iter()
            .map(|confirm| confirm.wait().unwrap().offset)
            .eq(0..200)
    );
}

#[test]
fn settlements_behave_as_they_do_embedded() {
    let (_server, _client, queue) = jobs(QueueConfig::default().backoff(Backoff::none()));
    publish_numbers(&queue, 1);
    let consumer = queue.consumer().unwrap();
    let first = consumer.recv().unwrap();
    let old_receipt = first.receipt();
    first
        .extend(Duration::from_secs(60))
        .unwrap()
        .wait()
        .unwrap();
    first.release().unwrap();
    drop(consumer.recv().unwrap());
    let last = consumer.recv().unwrap();
    assert_eq!(last.attempt(), 2);
    assert_eq!(
        consumer
            .ack(old_receipt)
            .unwrap()
            .wait()
            .unwrap_err()
            .kind(),
        ErrorKind::Stale
    );
    last.nack_with(Nack::permanent().reason("no"))
        .unwrap()
        .wait()
        .unwrap();

    let letters = eventually("the move", || {
        queue
            .dead_letters(Cursor::default(), 10)
            .unwrap()
            .messages
            .pop()
    });
    assert_eq!(letters.dead_letter().unwrap().reason, "no");
    assert_eq!(queue.replay(Selection::ids([letters.id()])).unwrap(), 1);
    assert_eq!(consumer.recv().unwrap().id(), letters.id());
}

#[test]
fn lease_brings_a_run_of_one_key_and_waits_when_there_is_none() {
    let (_server, _client, queue) = jobs(QueueConfig::default());
    let consumer = queue.consumer().unwrap();
    let options = LeaseOptions::new(10).per_key(3);
    assert!(
        consumer
            .lease_timeout(options, Duration::from_millis(20))
            .unwrap()
            .is_empty()
    );
    (0..5).for_each(|_| {
        _ = queue
            .producer()
            .publish(Message::null().ordering_key("k"))
            .unwrap()
    });
    assert_eq!(
        Vec::from_iter(
            consumer
                .lease(options)
                .unwrap()
                .iter()
                .map(|it| it.offset())
        ),
        [0, 1, 2]
    );
}

#[test]
fn messages_fetched_ahead_go_back_with_no_attempt_used_when_their_consumer_stops_or_closes() {
    for closes in [false, true] {
        let (mut server, client, queue) = jobs(QueueConfig::default());
        publish_numbers(&queue, 1000);
        let consumer = queue.consumer().unwrap();
        (0..500).for_each(|_| drop(consumer.recv().unwrap().ack().unwrap()));
        if closes {
            client.close().unwrap();
            assert_eq!(consumer.recv().unwrap_err().kind(), ErrorKind::Closed);
        }
        let other = server
            .native()
            .connect()
            .unwrap()
            .open_queue("jobs")
            .unwrap()
            .consumer()
            .unwrap();
        for _ in 0..500 {
            let delivery = other.recv_timeout(PATIENCE / 3).unwrap().unwrap();
            assert_eq!(delivery.attempt(), 1);
            delivery.ack().unwrap();
        }
    }
}

#[test]
fn held_lease_returns_when_its_connection_closes_and_uses_no_attempt() {
    let (mut server, client, queue) = jobs(QueueConfig::default().lease(Duration::from_secs(3600)));
    publish_numbers(&queue, 1);
    queue.consumer().unwrap().recv().unwrap().into_receipt();
    client.close().unwrap();
    let other = server
        .native()
        .connect()
        .unwrap()
        .open_queue("jobs")
        .unwrap()
        .consumer()
        .unwrap();
    assert_eq!(other.recv_timeout(PATIENCE).unwrap().unwrap().attempt(), 1);
}

#[test]
fn consumer_that_keeps_dying_dead_letters_only_its_oldest_message() {
    let (mut server, _client, queue) =
        jobs(QueueConfig::default().lease(Duration::from_secs(3600)));
    publish_numbers(&queue, 200);
    for _ in 0..5 {
        let client = server.native().connect().unwrap();
        let dying = std::thread::spawn(move || {
            let consumer = client.open_queue("jobs").unwrap().consumer().unwrap();
            (0..200).for_each(|_| {
                _ = consumer
                    .recv_timeout(PATIENCE)
                    .unwrap()
                    .unwrap()
                    .into_receipt()
            });
            std::panic::resume_unwind(Box::new("the first message kills its consumer"));
        });
        assert!(dying.join().unwrap_err().is::<&str>());
        eventually("the leases to return", || {
            (queue.stats().unwrap().in_flight == 0).then_some(())
        });
    }
    let stats = queue.stats().unwrap();
    assert_eq!(
        (stats.dead_lettered, stats.retries, stats.visible),
        (1, 4, 199)
    );
}

#[test]
fn nothing_is_fetched_ahead_from_a_group_that_delivers_at_most_once() {
    let (_server, _client, queue) = jobs(QueueConfig::default().delivery(DeliveryMode::AtMostOnce));
    publish_numbers(&queue, 100);
    let consumer = queue.consumer().unwrap();
    (0..50).for_each(|_| assert!(consumer.recv().unwrap().is_settled()));
    // One more may have been asked for in the moment that the last was taken.
    assert!((49..=50).contains(&queue.stats().unwrap().lag));
}

#[test]
fn deleting_a_queue_ends_waits_on_it_and_its_name_can_be_used_again() {
    let (_server, client, queue) = jobs(QueueConfig::default());
    let producer = queue.producer();
    let consumer = queue.consumer().unwrap();
    publish_numbers(&queue, 1);
    consumer.recv().unwrap().ack().unwrap().wait().unwrap();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| consumer.recv().unwrap_err().kind());
        queue.delete().unwrap();
        assert_eq!(waiting.join().unwrap(), ErrorKind::NotFound);
    });
    assert_eq!(
        producer.publish(Message::null()).unwrap_err().kind(),
        ErrorKind::NotFound
    );
    client.queue("jobs", QueueConfig::default()).unwrap();
    let id = producer.publish(Message::null()).unwrap().id;
    assert_eq!(consumer.recv().unwrap().id(), id);
}

#[test]
fn streams_groups_and_lists_work_with_any_name() {
    let (_server, client, queue) = jobs(QueueConfig::default().max_attempts(9));
    assert_eq!(
        client
            .queue("jobs", QueueConfig::default())
            .unwrap()
            .config()
            .unwrap()
            .group
            .max_attempts,
        Some(9)
    );
    let topic = client.topic("a/b ?é", TopicConfig::stream()).unwrap();
    let group = topic.group("c/d", GroupConfig::default()).unwrap();
    assert!(
        topic
            .tail_timeout(0, Position::Latest, 5, Duration::from_millis(10))
            .unwrap()
            .messages
            .is_empty()
    );
    (0..3).for_each(|_| _ = topic.producer().publish(Message::null()).unwrap());
    assert_eq!(
        topic.read(0, Position::Offset(1), 10).unwrap().next_offset,
        3
    );
    group.seek(Position::Offset(2)).unwrap();
    assert_eq!(
        (
            group.offsets().unwrap()[0].lag,
            group.peek(Cursor::default(), 9).unwrap().messages.len()
        ),
        (1, 1)
    );
    assert_eq!(
        (
            group.purge().unwrap(),
            group.stats().unwrap().topic.messages
        ),
        (1, 3)
    );
    assert_eq!(topic.groups().unwrap()[0].name(), "c/d");
    assert_eq!(
        (
            client.topics("", 9).unwrap().len(),
            client.queues("", 9).unwrap()[0].name()
        ),
        (2, queue.name())
    );
}

#[test]
fn name_spaces_do_not_meet() {
    let (mut server, _client, _queue) = jobs(QueueConfig::default());
    let other = server.native().namespace("other").connect().unwrap();
    assert_eq!(
        other.open_queue("jobs").unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert_eq!(
        other
            .queue("jobs", QueueConfig::default())
            .unwrap()
            .producer()
            .publish(Message::null())
            .unwrap()
            .offset,
        0
    );
}

#[test]
fn unix_socket_serves_and_is_taken_over_after_a_kill() {
    let mut server = Server::start_with(&["--unix", "t.sock"]);
    let url = format!(
        "unix:{}",
        server.data_dir().with_file_name("t.sock").display()
    );
    let queue = Client::connect(&url)
        .unwrap()
        .queue("jobs", QueueConfig::default())
        .unwrap();
    publish_numbers(&queue, 1);
    server.crash_and_restart();
    assert_eq!(queue.consumer().unwrap().recv().unwrap().body(), b"0");
}

#[test]
fn wrong_addresses_say_what_is_wrong() {
    let mut server = Server::start();
    let refusal = |outcome: tolva::Result<Client>| outcome.unwrap_err().to_string();
    assert_mentions(
        &refusal(Client::connect(&server.address())),
        &["does not speak", "7681"],
    );
    assert_mentions(
        &refusal(server.native().shard(4000).connect()),
        &["the shard is 4000"],
    );
    let missing = format!("unix:{}", server.data_dir().join("missing").display());
    assert_mentions(
        &refusal(Client::connect(&missing)),
        &["cannot reach", "tolva serve"],
    );
}

#[tokio::test]
async fn async_calls_work_under_tokio_and_lose_nothing_when_cancelled() {
    let (_server, _client, queue) = jobs(QueueConfig::default());
    let producer = queue.producer();
    let consumer = queue.consumer().unwrap();
    let publishing = tokio::spawn(async move {
        for _ in 0..200 {
            producer.publish_async(Message::null()).await.unwrap();
        }
    });
    let mut received = 0;
    let mut rng = fastrand::Rng::with_seed(1);
    while received < 200 {
        let receive = async {
            if rng.bool() {
                vec![consumer.recv_async().await.unwrap()]
            } else {
                consumer.lease_async(LeaseOptions::new(3)).await.unwrap()
            }
        };
        for delivery in tokio::time::timeout(Duration::from_millis(1 + received % 20), receive)
            .await
            .unwrap_or_default()
        {
            assert_eq!(delivery.attempt(), 1);
            delivery.ack().unwrap().await.unwrap();
            received += 1;
        }
    }
    publishing.await.unwrap();
    assert_eq!(queue.stats_async().await.unwrap().lag, 0);
}

#[test]
fn list_is_as_long_as_asked_though_the_server_pages_it() {
    let (_server, client, _queue) = jobs(QueueConfig::default());
    let exchange = client.exchange("x", Default::default()).unwrap();
    let binding = |number: u32| tolva::Binding::topic("jobs").key(format!("{number:04}"));
    let binds = (0..1100).map(|number| exchange.bind_async(binding(number)));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    assert!(
        runtime
            .block_on(futures_util::future::join_all(binds))
            .into_iter()
            .all(|is_new| is_new.unwrap())
    );
    assert_eq!(
        exchange.bindings(None, 1050).unwrap(),
        Vec::from_iter((0..1050).map(binding))
    );
    assert_eq!(
        exchange.bindings(Some(&binding(1097)), usize::MAX).unwrap(),
        [1098, 1099].map(binding)
    );
}

#[test]
fn setting_that_json_cannot_carry_is_refused_and_a_deleted_queue_is_not_made_again() {
    let (_server, client, queue) = jobs(QueueConfig::default());
    let error = queue
        .configure(QueueConfig::default().backoff(Backoff::default().jitter(f64::NAN)))
        .unwrap_err();
    assert_mentions(&error.to_string(), &["jitter", "not finite"]);
    client.open_queue("jobs").unwrap().delete().unwrap();
    assert_eq!(
        queue.configure(QueueConfig::default()).unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert!(client.open_queue("jobs").is_err());
}

#[test]
fn server_keeps_its_broker_open() {
    use tolva::server::{FrontEnd, Listener, Server};
    let listener = Listener::bind(FrontEnd::Native, "127.0.0.1:0").unwrap();
    let url = listener.url();
    let _server = Server::start(&tolva::Broker::builder().open().unwrap(), vec![listener]).unwrap();
    let queue = Client::connect(&url)
        .unwrap()
        .queue("jobs", QueueConfig::default())
        .unwrap();
    assert_eq!(
        queue.producer().publish(Message::new("m")).unwrap().offset,
        0
    );
}
