//! A topic's [`Capacity`], which library threads use at the same time as its home shard.

use std::sync::Arc;

use super::checker::{check, spawn};
use crate::TopicConfig;
use crate::model::time::Time;
use crate::shard::ingress::capacity::{Capacity, Credit, Load};

const MAX_MESSAGES: u64 = 8;
const MAX_BYTES: u64 = 80;

fn config() -> TopicConfig {
    TopicConfig::default()
        .max_messages(MAX_MESSAGES)
        .max_bytes(MAX_BYTES)
}

fn room(messages: u64, bytes: u64) -> Credit {
    Credit {
        messages,
        bytes,
        tokens: 0,
    }
}

fn take(capacity: &Capacity, need: Credit) -> bool {
    capacity.take(&config(), need, || Time::ZERO).is_ok()
}

/// Checks that `taken` is within the limits, and that exactly the rest is free.
fn assert_taken(capacity: &Capacity, taken: Credit) {
    let free = room(MAX_MESSAGES, MAX_BYTES).checked_sub(taken);
    assert!(take(capacity, free.expect("a limit was passed")));
    assert!(!take(capacity, room(1, 0)));
    assert!(!take(capacity, room(0, 1)));
}

#[test]
fn one_of_two_producers_gets_the_last_room() {
    for need in [room(5, 10), room(1, 50)] {
        check(move || {
            let capacity = Arc::new(Capacity::default());
            let other = spawn(&capacity, move |capacity| take(capacity, need));
            assert_ne!(take(&capacity, need), other.join().unwrap());
            assert_taken(&capacity, need);
        });
    }
}

#[test]
fn surplus_of_a_loan_never_passes_the_limit() {
    check(|| {
        let capacity = Arc::new(Capacity::default());
        let need = room(6, 60);
        let producer = spawn(&capacity, move |capacity| take(capacity, need));
        let mut taken = capacity.take_surplus(&config(), room(1, 1), 2, Time::ZERO);
        if producer.join().unwrap() {
            taken += need;
        }
        assert_taken(&capacity, taken);
    });
}

#[test]
fn room_that_a_partition_frees_during_a_publish_is_not_lost() {
    check(|| {
        let capacity = Arc::new(Capacity::default());
        let held = room(MAX_MESSAGES, MAX_BYTES);
        assert!(take(&capacity, held));
        let need = room(1, 10);
        let producer = spawn(&capacity, move |capacity| take(capacity, need));
        capacity.replace(held.load(), Load::default());
        let is_taken = producer.join().unwrap();
        assert_taken(&capacity, if is_taken { need } else { room(0, 0) });
    });
}

#[test]
fn producer_that_finds_no_room_gives_its_token_back() {
    check(|| {
        let capacity = Arc::new(Capacity::default());
        capacity.set_rate(Some(2.0));
        let need = Credit {
            tokens: 1,
            ..room(1, 50)
        };
        let other = spawn(&capacity, move |capacity| take(capacity, need));
        assert_ne!(take(&capacity, need), other.join().unwrap());
        assert!(take(&capacity, Credit::TOKEN));
        assert!(!take(&capacity, Credit::TOKEN));
    });
}
