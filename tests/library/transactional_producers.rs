//! Transactions that last over many calls.

use std::io::Read;
use std::time::Duration;

use tolva::{Durability, ErrorKind, Message, QueueConfig};

use crate::support::{
    Data, MOMENT, ack, assert_nothing_goes_out, broker, builder, dead_letters, drain, eventually,
    jobs_in, next, text, texts,
};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn group_sees_nothing_from_an_open_transaction_on_and_never_what_is_aborted() {
    let broker = broker();
    let (queue, plain, consumer) = jobs_in(&broker, QueueConfig::default());
    let mut producer = broker.transactional_producer("p", MINUTE).unwrap();
    for (commits, expected) in [(false, &["after"][..]), (true, &["inside", "after"])] {
        producer.send("jobs", Message::new("inside")).unwrap();
        plain.publish(Message::new("after")).unwrap();
        assert_nothing_goes_out(&consumer);
        match commits {
            true => producer.commit().unwrap(),
            false => producer.abort().unwrap(),
        }
        assert_eq!(drain(&consumer), expected);
    }
    assert_eq!(queue.topic().stats().unwrap().messages, 0);
}

#[test]
fn newer_producer_fences_off_the_older_and_aborts_its_transaction() {
    let broker = broker();
    let (_, _, consumer) = jobs_in(&broker, QueueConfig::default());
    let mut old = broker.transactional_producer("p", MINUTE).unwrap();
    old.send("jobs", Message::new("old")).unwrap();
    let mut new = broker.transactional_producer("p", MINUTE).unwrap();
    new.send("jobs", Message::new("new")).unwrap();
    old.send("jobs", Message::new("late")).unwrap();
    assert_eq!(old.commit().unwrap_err().kind(), ErrorKind::Stale);
    new.commit().unwrap();
    assert_eq!(drain(&consumer), ["new"]);
}

#[test]
fn transaction_that_is_left_open_times_out_also_across_a_restart() {
    let data = Data::new();
    let broker = data.open();
    let (_, plain, _) = jobs_in(&broker, QueueConfig::default());
    let mut producer = broker.transactional_producer("p", 10 * MOMENT).unwrap();
    producer.send("jobs", Message::new("abandoned")).unwrap();
    plain.publish(Message::new("after")).unwrap();
    let (_, _, consumer) = jobs_in(&data.restart(broker), QueueConfig::default());
    let delivery = next(&consumer);
    assert_eq!(text(&delivery), "after");
    ack(delivery);
    assert_nothing_goes_out(&consumer);
}

#[test]
fn restart_aborts_a_transaction_whose_messages_were_not_synced() {
    let data = Data::new();
    let broker = data.open();
    let config = QueueConfig::default().durability(Durability::Write);
    let (_, plain, _) = jobs_in(&broker, config.clone());
    let mut producer = broker.transactional_producer("p", 15 * MINUTE).unwrap();
    producer.send("jobs", Message::new("committed")).unwrap();
    producer.commit().unwrap();
    producer.send("jobs", Message::new("open")).unwrap();
    plain.publish(Message::new("after")).unwrap();
    let (_, _, consumer) = jobs_in(&data.restart(broker), config);
    let received = [next(&consumer), next(&consumer)];
    assert_eq!(
        received.each_ref().map(|it| text(it)),
        ["committed", "after"]
    );
}

#[test]
fn restore_aborts_a_transaction_that_the_backup_has_only_part_of() {
    let data = Data::new();
    let broker = data.open();
    let (_, plain, _) = jobs_in(&broker, QueueConfig::default());
    let mut producer = broker.transactional_producer("p", 15 * MINUTE).unwrap();
    producer.send("jobs", Message::new("open")).unwrap();
    plain.publish(Message::new("after")).unwrap();
    let mut archive = Vec::new();
    broker.backup().unwrap().read_to_end(&mut archive).unwrap();

    let directory = tempfile::TempDir::new().unwrap();
    tolva::restore(&archive[..], directory.path(), |_| {}).unwrap();
    let restoring = builder().data_dir(directory.path());
    let restored = restoring.journal_bytes(256 << 10).open().unwrap();
    let (_, _, consumer) = jobs_in(&restored, QueueConfig::default());
    assert_eq!(text(&next(&consumer)), "after");
}

#[test]
fn purge_leaves_an_open_transaction_whole() {
    let broker = broker();
    let (queue, plain, _) = jobs_in(&broker, QueueConfig::default());
    let mut producer = broker.transactional_producer("p", MINUTE).unwrap();
    plain.publish(Message::new("before")).unwrap();
    producer.send("jobs", Message::new("first")).unwrap();
    plain.publish(Message::new("between")).unwrap();
    assert_eq!(queue.purge().unwrap(), 1);
    assert_eq!(queue.topic().purge().unwrap(), 0);
    producer.send("jobs", Message::new("second")).unwrap();
    producer.commit().unwrap();
    let (_, _, consumer) = jobs_in(&broker, QueueConfig::default());
    assert_eq!(drain(&consumer), ["first", "between", "second"]);
}

#[test]
fn undecided_message_that_expires_is_no_dead_letter() {
    let broker = broker();
    let config = QueueConfig::default()
        .max_age(MOMENT)
        .dead_letter_expired(true);
    let (queue, plain, _) = jobs_in(&broker, config);
    let mut producer = broker.transactional_producer("p", MINUTE).unwrap();
    producer.send("jobs", Message::new("aborted")).unwrap();
    plain.publish(Message::new("expired")).unwrap();
    std::thread::sleep(3 * MOMENT);
    producer.abort().unwrap();
    eventually(|| !dead_letters(&queue).is_empty());
    assert_eq!(texts(&dead_letters(&queue)), ["expired"]);
}

#[test]
fn bad_id_timeout_or_message_is_refused() {
    let broker = broker();
    jobs_in(&broker, QueueConfig::default());
    for (id, timeout) in [("", MINUTE), ("p", Duration::ZERO), ("p", 16 * MINUTE)] {
        let refusal = broker.transactional_producer(id, timeout).err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::Invalid);
    }
    let mut producer = broker.transactional_producer("p", MINUTE).unwrap();
    let refusal = producer.send("jobs", Message::new("a").dedupe_key("k"));
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Invalid);
}
