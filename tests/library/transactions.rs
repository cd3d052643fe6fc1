//! Transactions, atomic and prepared.

use std::time::Duration;

use tolva::{
    Broker, CheckBack, Durability, ErrorKind, GroupConfig, LeaseOptions, Message, Nack, Queue,
    QueueConfig, Receipt, TopicConfig, Transaction, TransactionState, TransactionStatus,
};

use crate::support::{Data, HOUR, MOMENT, PATIENCE, broker, numbered, publish};

fn pair(broker: &Broker, config: QueueConfig) -> (Queue, Queue) {
    (
        broker.queue("in", config).unwrap(),
        broker
            .queue("out", QueueConfig::default().partitions(2))
            .unwrap(),
    )
}

fn lease(queue: &Queue, message: Message) -> Receipt {
    queue.producer().publish(message).unwrap();
    queue
        .consumer()
        .unwrap()
        .recv_timeout(PATIENCE)
        .unwrap()
        .unwrap()
        .into_receipt()
}

fn step(receipt: Receipt) -> Transaction {
    Transaction::new()
        .ack("in", receipt)
        .publish("out", Message::new("a"))
        .publish("out", Message::new("b"))
}

fn lags(broker: &Broker) -> [u64; 2] {
    ["in", "out"].map(|name| broker.open_queue(name).unwrap().stats().unwrap().lag)
}

fn kind<T: std::fmt::Debug>(outcome: tolva::Result<T>) -> ErrorKind {
    outcome.unwrap_err().kind()
}

#[test]
fn acks_and_publishes_take_effect_together_and_results_keep_their_order() {
    let broker = broker();
    let (input, output) = pair(&broker, QueueConfig::default());
    let to = |partition, body| Message::new(body).partition(partition);
    let transaction = Transaction::new().ack("in", lease(&input, Message::null()));
    let transaction = transaction
        .publish("out", to(1, "a"))
        .publish("out", to(0, "b").dedupe_key("k"));
    let transaction = transaction
        .publish("out", to(0, "c").dedupe_key("k"))
        .publish("out", to(0, "d"));
    let status = broker.transact(transaction).unwrap();
    let places = Vec::from_iter(
        status
            .results
            .iter()
            .flatten()
            .map(|it| (it.partition, it.offset, it.duplicate)),
    );
    assert_eq!(
        places,
        [(1, 0, false), (0, 0, false), (0, 0, true), (0, 1, false)]
    );
    assert_eq!(
        (status.acks_on, status.publishes_to, lags(&broker)),
        (vec!["in".into()], vec!["out".into()], [0, 3])
    );
    assert_eq!(
        output
            .topic()
            .read(0, tolva::Position::Offset(1), 1)
            .unwrap()
            .messages[0]
            .body(),
        b"d"
    );
}

#[test]
fn stale_or_settled_receipt_changes_nothing() {
    let broker = broker();
    let (input, _) = pair(&broker, QueueConfig::default());
    let consumer = input.consumer().unwrap();
    let stale = lease(&input, Message::null());
    let good = lease(&input, Message::null());
    consumer.release(stale).unwrap().wait().unwrap();
    let again = consumer.recv().unwrap().into_receipt();
    assert_eq!(
        (
            kind(broker.transact(step(good).ack("in", stale))),
            lags(&broker)
        ),
        (ErrorKind::Stale, [2, 0])
    );
    broker.transact(step(good).ack("in", again)).unwrap();
    assert_eq!(
        (kind(broker.transact(step(good))), lags(&broker)),
        (ErrorKind::Stale, [0, 2])
    );
}

#[test]
fn receipt_is_good_after_its_lease_has_ended_until_the_message_is_leased_again() {
    let broker = broker();
    let (input, _) = pair(&broker, QueueConfig::default());
    let receipt = lease(&input, Message::new("first").ordering_key("k"));
    publish(
        &input.producer(),
        [Message::new("second").ordering_key("k")],
    );
    input
        .consumer()
        .unwrap()
        .nack_with(receipt, Nack::retry().delay(HOUR))
        .unwrap()
        .wait()
        .unwrap();
    broker.transact(step(receipt)).unwrap();
    assert_eq!(
        input
            .consumer()
            .unwrap()
            .recv_timeout(PATIENCE)
            .unwrap()
            .unwrap()
            .body(),
        b"second"
    );
}

#[test]
fn full_topic_fails_at_once_and_the_room_comes_back() {
    let broker = broker();
    let small = broker
        .queue("small", QueueConfig::default().max_messages(3))
        .unwrap();
    let of = |count| {
        numbered(count).fold(Transaction::new(), |it, message| {
            it.publish("small", message)
        })
    };
    assert_eq!(kind(broker.transact(of(4))), ErrorKind::Full);
    broker
        .prepare(of(3).id("holds"), CheckBack::default())
        .unwrap();
    assert_eq!(
        kind(small.producer().try_publish(Message::null())),
        ErrorKind::Full
    );
    broker.rollback("holds").unwrap();
    assert_eq!(broker.transact(of(3)).unwrap().results.len(), 3);
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let broker = broker();
    let (input, _) = pair(&broker, QueueConfig::default());
    let receipt = lease(&input, Message::null());
    for (transaction, expected, cause) in [
        (
            step(receipt).publish("nowhere", Message::null()),
            ErrorKind::NotFound,
            "nowhere",
        ),
        (
            step(receipt).ack("out", receipt),
            ErrorKind::Invalid,
            "not issued",
        ),
        (
            step(receipt).publish("out", Message::null().sequence(1, 1)),
            ErrorKind::Invalid,
            "sequence",
        ),
        (step(receipt).id(""), ErrorKind::Invalid, "empty"),
        (
            numbered(999).fold(step(receipt), |it, message| it.publish("out", message)),
            ErrorKind::Invalid,
            "1000",
        ),
    ] {
        let error = broker.transact(transaction).unwrap_err();
        assert!(
            error.kind() == expected && error.to_string().contains(cause),
            "{error}"
        );
    }
    assert_eq!(
        kind(broker.prepare(step(receipt), CheckBack::default())),
        ErrorKind::Invalid
    );
    assert_eq!(lags(&broker), [1, 0]);
    assert_eq!(broker.topics("", 10).len(), 2);
}

#[test]
fn repeated_id_gets_the_first_outcome_across_a_restart_and_only_in_its_name_space() {
    let data = Data::new();
    let broker = data.open();
    let transaction = step(lease(
        &pair(&broker, QueueConfig::default()).0,
        Message::null(),
    ))
    .id("once");
    let first = broker.transact(transaction.clone()).unwrap();
    let broker = data.restart(data.restart(broker));
    let again = broker.transact(transaction).unwrap();
    assert_eq!(
        (
            first.duplicate,
            again.duplicate,
            again.results,
            lags(&broker)
        ),
        (false, true, first.results, [0, 2])
    );
    assert_eq!(
        kind(
            broker
                .namespace("other")
                .unwrap()
                .transaction_status("once")
        ),
        ErrorKind::NotFound
    );
}

#[test]
fn prepared_transaction_is_unseen_through_restarts_and_its_lease_does_not_run_out() {
    let data = Data::new();
    let broker = data.open();
    let (input, _) = pair(&broker, QueueConfig::default().lease(MOMENT));
    let receipt = lease(&input, Message::null());
    assert_eq!(
        broker
            .prepare(step(receipt).id("p"), CheckBack::default())
            .unwrap()
            .state,
        TransactionState::Prepared
    );
    let broker = data.restart(data.restart(broker));
    let consumer = broker.open_queue("in").unwrap().consumer().unwrap();
    assert!(consumer.recv_timeout(MOMENT * 2).unwrap().is_none());
    assert_eq!(
        kind(consumer.ack(receipt).unwrap().wait()),
        ErrorKind::Stale
    );
    assert!(
        broker
            .prepare(step(receipt).id("p"), CheckBack::default())
            .unwrap()
            .duplicate
    );
    assert_eq!(
        (
            broker.prepared_transactions("", 9).unwrap().len(),
            lags(&broker)
        ),
        (1, [1, 0])
    );

    let first = broker.commit("p").unwrap();
    let again = broker.commit("p").unwrap();
    assert_eq!(
        (
            first.duplicate,
            again.duplicate,
            first.results,
            lags(&broker)
        ),
        (false, true, again.results, [0, 2])
    );
    assert_eq!(kind(broker.rollback("p")), ErrorKind::Conflict);
    assert!(broker.prepared_transactions("", 9).unwrap().is_empty());
}

#[test]
fn rollback_frees_the_lease_and_bars_a_late_prepare() {
    let broker = broker();
    let (input, _) = pair(&broker, QueueConfig::default().lease(MOMENT));
    broker
        .prepare(
            step(lease(&input, Message::null())).id("p"),
            CheckBack::default(),
        )
        .unwrap();
    assert!(
        input
            .consumer()
            .unwrap()
            .recv_timeout(MOMENT * 2)
            .unwrap()
            .is_none()
    );
    assert!(!broker.rollback("p").unwrap().duplicate && broker.rollback("p").unwrap().duplicate);
    assert_eq!(
        input
            .consumer()
            .unwrap()
            .recv_timeout(PATIENCE)
            .unwrap()
            .unwrap()
            .attempt(),
        2
    );
    assert_eq!(
        (kind(broker.commit("p")), kind(broker.commit("never"))),
        (ErrorKind::Conflict, ErrorKind::NotFound)
    );
    broker.rollback("late").unwrap();
    let late = Transaction::new()
        .id("late")
        .publish("out", Message::null());
    assert_eq!(
        (
            kind(broker.prepare(late, CheckBack::default())),
            lags(&broker)[1]
        ),
        (ErrorKind::Conflict, 0)
    );
}

#[test]
fn transaction_in_doubt_is_asked_about_once_also_after_a_restart() {
    let data = Data::new();
    let broker = data.open();
    pair(&broker, QueueConfig::default());
    let prepare = |id: &str, timeout: Duration| {
        let transaction = Transaction::new().id(id).publish("out", Message::null());
        broker
            .prepare(
                transaction,
                CheckBack::default().queue("ask").timeout(timeout),
            )
            .unwrap();
    };
    prepare("patient", HOUR);
    prepare("forgotten", MOMENT);
    let broker = data.restart(broker);
    let ask = broker.open_queue("ask").unwrap();
    let question = ask
        .consumer()
        .unwrap()
        .recv_timeout(PATIENCE)
        .unwrap()
        .unwrap();
    let asked: TransactionStatus = serde_json::from_slice(question.body()).unwrap();
    broker.commit(&asked.id.unwrap()).unwrap();
    assert_eq!(
        broker.transaction_status("forgotten").unwrap().state,
        TransactionState::Committed
    );
    assert_eq!(
        (ask.stats().unwrap().topic.published, lags(&broker)[1]),
        (1, 1)
    );
}

#[test]
fn commit_goes_on_without_topics_that_have_gone_or_forgotten() {
    let data = Data::new();
    let broker = data.open();
    let (input, output) = pair(&broker, QueueConfig::default());
    broker
        .queue(
            "fleeting",
            QueueConfig::default().durability(Durability::Memory),
        )
        .unwrap();
    let to = |transaction: Transaction, topic| transaction.publish(topic, Message::null());
    let transaction = Transaction::new()
        .id("p")
        .ack("in", lease(&input, Message::null()));
    broker
        .prepare(
            ["fleeting", "out", "in"].into_iter().fold(transaction, to),
            CheckBack::default(),
        )
        .unwrap();
    input.purge().unwrap();
    output.delete().unwrap();
    let broker = data.restart(broker);
    pair(&broker, QueueConfig::default());
    assert_eq!(
        Vec::from_iter(
            broker
                .commit("p")
                .unwrap()
                .results
                .iter()
                .map(Option::is_some)
        ),
        [false, false, true]
    );
    assert_eq!(lags(&broker), [1, 0]);
}

#[test]
fn run_of_one_key_is_acked_in_a_group_and_large_messages_arrive_whole() {
    let data = Data::new();
    let broker = data.open();
    let topic = broker.topic("events", TopicConfig::default()).unwrap();
    let group = topic.group("g", GroupConfig::default()).unwrap();
    pair(&broker, QueueConfig::default());
    publish(
        &topic.producer(),
        numbered(4).map(|message| message.ordering_key("k")),
    );
    let run = group
        .consumer()
        .unwrap()
        .lease(LeaseOptions::new(3).per_key(3))
        .unwrap();
    let transaction = run.into_iter().rfold(Transaction::new(), |it, delivery| {
        let copy = Message::new(delivery.body().repeat(50_000)).partition(0);
        it.ack("events", delivery.into_receipt())
            .publish("out", copy)
    });
    broker.transact(transaction).unwrap();
    assert_eq!(
        group
            .consumer()
            .unwrap()
            .recv_timeout(PATIENCE)
            .unwrap()
            .unwrap()
            .body(),
        b"3"
    );
    let stored = data
        .restart(broker)
        .open_queue("out")
        .unwrap()
        .peek(Default::default(), 9)
        .unwrap()
        .messages;
    assert!(
        stored
            .iter()
            .map(|it| it.body().to_vec())
            .eq([b"2", b"1", b"0"].map(|body| body.repeat(50_000)))
    );
}

#[tokio::test]
async fn every_prepared_transaction_is_listed_however_many_there_are() {
    let data = Data::new();
    let broker = data.open();
    // Each of the eight coordinators gets more than it lists at a time.
    let ids = Vec::from_iter((0..2400).map(|number| format!("order-{number:04}")));
    let prepare =
        |id: &String| broker.prepare_async(Transaction::new().id(id), CheckBack::default());
    futures_util::future::try_join_all(ids.iter().map(prepare))
        .await
        .unwrap();
    let listed = |after, limit| {
        let statuses = broker.prepared_transactions(after, limit).unwrap();
        Vec::from_iter(statuses.into_iter().map(|status| status.id.unwrap()))
    };
    assert_eq!(listed("", usize::MAX), ids);
    assert_eq!(listed("order-0009", 3), ids[10..13]);
}
