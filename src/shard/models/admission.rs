//! A producer on a library thread that begins to wait just as a shard makes room for it.

use std::sync::Arc;

use shuttle::future::block_on;

use super::checker::{check, spawn};
use super::{MEMORY_BYTES, shared_state, topic};
use crate::TopicConfig;
use crate::shard::ingress::loan::Loan;
use crate::shard::{Credit, Load, Refusal, Reservation, RoomWaiter, TopicAdmission, Wait};

fn messages(messages: u64) -> Credit {
    Credit {
        messages,
        ..Credit::default()
    }
}

/// Retries `attempt` as a publish does. Returns whether it succeeded.
fn admit(
    topic: &Arc<TopicAdmission>,
    config: &TopicConfig,
    wait: Wait,
    mut attempt: impl FnMut() -> Result<(), Refusal>,
) -> bool {
    let mut waiter = RoomWaiter::new(topic, wait);
    while let Err(refusal) = attempt() {
        if block_on(waiter.before_retry(refusal, config)).is_err() {
            return false;
        }
    }
    true
}

fn limited_config() -> TopicConfig {
    TopicConfig::default().max_messages(9)
}

fn take_room(topic: &Arc<TopicAdmission>, count: u64, wait: Wait) -> bool {
    let config = limited_config();
    let attempt = || topic.reserve(&config, messages(count)).map(drop);
    admit(topic, &config, wait, attempt)
}

/// The memory is released when the reservation is dropped.
fn take_memory(topic: &Arc<TopicAdmission>, bytes: usize) -> Reservation {
    let config = TopicConfig::default();
    let mut reservation = Reservation::new(topic);
    let attempt = || reservation.add(&config, Credit::default(), bytes);
    assert!(admit(topic, &config, Wait::ForRoom, attempt));
    reservation
}

#[test]
fn blocked_producer_is_woken_when_a_message_leaves() {
    check(|| {
        let topic = topic(&shared_state());
        assert!(take_room(&topic, 9, Wait::Never));
        let producer = spawn(&topic, |topic| take_room(topic, 1, Wait::ForRoom));
        topic.replace_load(messages(1).load(), Load::default());
        assert!(producer.join().unwrap());
    });
}

#[test]
fn blocked_producer_is_woken_when_the_topic_is_deleted() {
    check(|| {
        let topic = topic(&shared_state());
        assert!(take_room(&topic, 9, Wait::Never));
        let producer = spawn(&topic, |topic| take_room(topic, 1, Wait::ForRoom));
        topic.close();
        assert!(!producer.join().unwrap());
    });
}

#[test]
fn producer_is_not_refused_for_a_surplus_that_is_being_repaid() {
    check(|| {
        let topic = topic(&shared_state());
        let loan = topic.lend(&limited_config(), messages(1)).unwrap();
        assert!(loan.has_surplus);
        let producer = spawn(&topic, |topic| take_room(topic, 8, Wait::Never));
        let credit = loan.credit.checked_sub(messages(1)).unwrap();
        topic.accept_repayment(Loan { credit, ..loan });
        assert!(producer.join().unwrap());
    });
}

#[test]
fn producer_is_woken_when_another_topic_frees_memory() {
    check(|| {
        let shared = shared_state();
        shared.budget.charge(1, MEMORY_BYTES);
        let producer = spawn(&topic(&shared), |topic| take_memory(topic, 100));
        shared.budget.release(1, MEMORY_BYTES);
        producer.join().unwrap();
    });
}

/// The first release wakes the producer and is not enough for it, so it must ask again.
#[test]
fn producer_is_woken_again_if_the_first_memory_was_too_little() {
    check(|| {
        let shared = shared_state();
        shared.budget.charge(1, MEMORY_BYTES);
        let producer = spawn(&topic(&shared), |topic| take_memory(topic, 1000));
        shared.budget.release(1, 500);
        shared.budget.release(1, 500);
        producer.join().unwrap();
    });
}
