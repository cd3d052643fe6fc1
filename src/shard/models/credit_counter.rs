//! A [`CreditCounter`] that several threads use near its ceiling.

use std::sync::Arc;

use super::checker::{check, spawn};
use crate::shard::budget::CreditCounter;

/// With two shards, credit is lent ten at a time.
const CEILING: usize = 640;

fn try_add(counter: &CreditCounter, shard: usize, amount: usize) -> bool {
    counter.try_add(shard, amount, |_| false)
}

/// No credit has been lost or made up if exactly the rest of the ceiling can still be taken.
fn assert_total(counter: &CreditCounter, total: usize) {
    assert_eq!(counter.total(), total);
    assert!(!try_add(counter, 0, CEILING - total + 1));
    assert!(try_add(counter, 1, CEILING - total));
}

#[test]
fn one_of_two_shards_gets_the_last_of_the_ceiling() {
    check(|| {
        let counter = Arc::new(CreditCounter::new(2, CEILING));
        let other = spawn(&counter, |counter| try_add(counter, 0, 400));
        let is_added = try_add(&counter, 1, 400);
        assert_ne!(is_added, other.join().unwrap());
        assert_total(&counter, 400);
    });
}

#[test]
fn unused_credit_is_spent_or_taken_back_but_not_both() {
    check(|| {
        let counter = Arc::new(CreditCounter::new(2, CEILING));
        counter.add(0, 100);
        let owner = spawn(&counter, |counter| try_add(counter, 0, 10));
        let is_taken_back = try_add(&counter, 1, CEILING - 100);
        let is_spent = owner.join().unwrap();
        assert!(!(is_spent && is_taken_back));
        let added = usize::from(is_spent) * 10 + usize::from(is_taken_back) * (CEILING - 100);
        assert_total(&counter, 100 + added);
    });
}

/// A library thread uses the account of the shard that it publishes to.
#[test]
fn two_threads_on_one_account_keep_the_total_exact() {
    check(|| {
        let counter = Arc::new(CreditCounter::new(2, CEILING));
        counter.add(0, 100);
        let other = spawn(&counter, |counter| {
            counter.subtract(0, 30);
            counter.add(0, 7);
        });
        counter.add(0, 8);
        counter.subtract(0, 40);
        other.join().unwrap();
        assert_total(&counter, 45);
    });
}

#[test]
fn total_stays_exact_while_it_crosses_the_ceiling() {
    check(|| {
        let counter = Arc::new(CreditCounter::new(2, CEILING));
        counter.add(0, 600);
        let other = spawn(&counter, |counter| {
            counter.add(1, 100);
            counter.subtract(1, 95);
        });
        counter.subtract(0, 25);
        counter.add(0, 5);
        other.join().unwrap();
        assert_total(&counter, 585);
    });
}
