//! Runs the crate's property tests. They use proptest, so a failure is shrunk to a small input.
//!
//! The seed is fixed and nothing is written to disk, so every run tries the same cases.

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// Runs `test` on `cases` values. If it panics, this panics with the smallest value found to fail.
#[track_caller]
pub fn check<S: Strategy>(cases: u32, values: S, test: impl Fn(S::Value)) {
    let config = Config {
        cases,
        failure_persistence: None,
        max_shrink_iters: 20_000,
        max_shrink_time: 60_000,
        ..Config::default()
    };
    let rng = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let outcome = TestRunner::new_with_rng(config, rng).run(&values, |value| {
        test(value);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// Like [`check`], and returns the number of values for which `test` returned true. A caller uses
/// that to assert that the values reach the code under test.
#[cfg(any(
    feature = "client",
    feature = "cluster",
    feature = "schemas",
    feature = "server"
))]
#[track_caller]
pub fn count<S: Strategy>(cases: u32, values: S, test: impl Fn(S::Value) -> bool) -> usize {
    let count = std::cell::Cell::new(0);
    check(cases, values, |value| {
        count.set(count.get() + usize::from(test(value)));
    });
    count.get()
}

/// Copies of `input` in which from one to `max` bytes are overwritten with values of `byte`.
#[cfg(any(
    feature = "client",
    feature = "cluster",
    feature = "schemas",
    feature = "server"
))]
pub fn mutated(
    input: Vec<u8>,
    max: usize,
    byte: impl Strategy<Value = u8>,
) -> impl Strategy<Value = Vec<u8>> {
    proptest::collection::vec((0..input.len(), byte), 1..=max).prop_map(move |changes| {
        let mut copy = input.clone();
        for (at, byte) in changes {
            copy[at] = byte;
        }
        copy
    })
}
